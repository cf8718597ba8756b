"""A saved script run: a zip of `script.json` and a line for each call. See `docs/run-saved.md`."""

from __future__ import annotations

import hashlib
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec

from opfinder import __version__
from opfinder.kernels.results import SAVED_PREFIX, TargetReport
from opfinder.kernels.storage.archive import SCRIPT_MANIFEST, ZIP_ERRORS, SavedArchive
from opfinder.kernels.storage.manifest import TargetRecord
from opfinder.kernels.storage.output_file import replacing
from opfinder.scripts.fingerprints import (
    MOST_SAVED_CALLS,
    SAVED_FORMAT,
    SKETCH_LENGTH,
    Fingerprint,
    OwnCall,
    OwnResult,
    Summary,
)
from opfinder.scripts.job import Job
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.judge.saved_run import SavedComparison
from opfinder.scripts.log import Remark, encode
from opfinder.scripts.request import ProbeRequest

_FORMAT: Final = "opfinder script run"
_CALLS = "calls.jsonl"
_LONGEST_LINE = 2**12
_FIRST_KEY = re.compile(r"(.*) (\d+|None) (\S+ \[[\d, ]*\])", re.DOTALL)  # format 1 has the line in the key


class _Manifest(msgspec.Struct, kw_only=True):
    format: Literal["opfinder script run"]
    version: int
    opfinder: str
    script: str
    arguments: tuple[str, ...]  # with their values in format 1 only
    target: TargetRecord
    salt: str = ""
    arguments_digest: str = ""


class _FirstFormatCall(msgspec.Struct):
    step: int
    key: str
    inputs: int
    output: int
    norm: float | None  # JSON has no infinity
    sketch: Annotated[list[float], msgspec.Meta(min_length=SKETCH_LENGTH, max_length=SKETCH_LENGTH)]

    def migrated(self) -> Fingerprint:
        match = _FIRST_KEY.fullmatch(self.key)
        if not match:
            raise ValueError(self.key)
        summary = Summary(norm=self.norm or 0.0, sketch=tuple(self.sketch))
        key, line = f"{match[1]} {match[3]}", None if match[2] == "None" else int(match[2])
        return Fingerprint(
            step=self.step, key=key, line=line, inputs=self.inputs, output=self.output, summary=summary
        )


def save_script_run(
    path: Path, job: Job, target: TargetReport, request: ProbeRequest, processes: Sequence[ProcessLog]
) -> None:
    """Packs the fingerprints that the processes wrote."""
    assert target.environment
    salt = os.urandom(16).hex()
    manifest = _Manifest(
        format=_FORMAT,
        version=SAVED_FORMAT,
        opfinder=__version__,
        script=Path(job.name).name,
        arguments=job.shown_arguments,
        target=TargetRecord(name=target.name, device=target.device, environment=target.environment),
        salt=salt,
        arguments_digest=_digest(job.arguments, salt),
    )
    with replacing(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(SCRIPT_MANIFEST, json.dumps(msgspec.to_builtins(manifest), indent=1))
        with archive.open(_CALLS, "w", force_zip64=True) as member:
            for label, (_, file) in _labelled(request, processes).items():
                for line in _own_lines(file):
                    if isinstance(line, OwnCall):
                        member.write(
                            json.dumps(encode(replace(line.fingerprint, process=label))).encode() + b"\n"
                        )


class SavedScript:
    """A saved script run, checked as it is opened. Its target is named `saved:cpu` or the like."""

    def __init__(self, path: Path) -> None:
        self._file = SavedArchive(path)
        self._manifest = self._file.manifest(SCRIPT_MANIFEST, _Manifest, SAVED_FORMAT)
        saved = self._manifest.target
        self.version = self._manifest.version
        self.target = TargetReport(SAVED_PREFIX + saved.name, saved.device, saved.environment, saved=True)
        self._labels = {fingerprint.process for fingerprint in self._calls()}

    def has_arguments(self, arguments: Sequence[str]) -> bool:
        """Whether the saved run's script got these arguments."""
        if self.version == 1:
            return self._manifest.arguments == tuple(arguments)
        return self._manifest.arguments_digest == _digest(arguments, self._manifest.salt)

    def compare(self, request: ProbeRequest, processes: Sequence[ProcessLog]) -> None:
        """Adds the comparison of each process's fingerprints to its log."""
        own = _labelled(request, processes)
        is_filtered = bool(request.options.modules or request.options.steps)
        for label, (process, file) in own.items():
            comparison = SavedComparison(partial(_own_lines, file), partial(self._calls, label), is_filtered)
            process.records += comparison.records(process.counts)
        if processes and (missing := self._labels - own.keys()):
            text = f"{len(missing)} of the saved run's {len(self._labels)} processes have no counterpart here"
            processes[0].records.append(Remark(kind="gap", text=text))

    def _calls(self, process: str | None = None) -> Iterator[Fingerprint]:
        """The fingerprints of one process, or of all."""
        counts: Counter[str] = Counter()
        with self._file.opened() as archive:
            try:
                with archive.open(_CALLS) as member:
                    for line in iter(partial(member.readline, _LONGEST_LINE), b""):
                        if self.version == 1:
                            fingerprint = msgspec.json.decode(line, type=_FirstFormatCall).migrated()
                        else:
                            fingerprint = msgspec.json.decode(line, type=Fingerprint)
                        counts[fingerprint.process] += 1
                        if counts[fingerprint.process] > MOST_SAVED_CALLS:
                            raise self._file.damaged(f"a process has more than {MOST_SAVED_CALLS:,} calls")
                        if process in (None, fingerprint.process):
                            yield fingerprint
            except (KeyError, msgspec.DecodeError, *ZIP_ERRORS):
                raise self._file.damaged(f"{_CALLS} cannot be read") from None


def _labelled(request: ProbeRequest, processes: Sequence[ProcessLog]) -> dict[str, tuple[ProcessLog, Path]]:
    """The processes that wrote fingerprints, by their rank and their order within it, each with its file."""
    labelled = {}
    counts: Counter[int] = Counter()
    for process in processes:
        if (file := request.fingerprint_file(process.path)).exists():
            rank = process.rank or 0
            labelled[f"{rank}/{counts[rank]}"] = process, file
            counts[rank] += 1
    return labelled


def _own_lines(file: Path) -> Iterator[OwnCall | OwnResult]:
    with file.open("rb") as lines:
        for line in lines:
            if line.endswith(b"\n"):  # a crash may cut the last
                fields = json.loads(line)
                yield (
                    msgspec.convert(fields, OwnCall)
                    if "site" in fields
                    else msgspec.convert(fields, OwnResult)
                )


def _digest(arguments: Sequence[str], salt: str) -> str:
    """A hash that is salted and slow, since an argument may be a password."""
    text = json.dumps(list(arguments)).encode()
    return hashlib.pbkdf2_hmac("sha256", text, salt.encode(errors="replace"), 200_000).hex()
