"""A saved script run: a zip of `script.json` and a line for each call. See `docs/run-saved.md`."""

from __future__ import annotations

import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec

from opfinder import __version__
from opfinder.kernels.results import SAVED_PREFIX, TargetReport
from opfinder.kernels.storage.archive import SCRIPT_MANIFEST, ZIP_ERRORS, SavedArchive
from opfinder.kernels.storage.manifest import TargetRecord
from opfinder.kernels.storage.output_file import replacing
from opfinder.scripts.protocol import MOST_SAVED_CALLS, SKETCH_LENGTH, ScriptRequest

_FORMAT: Final = "opfinder script run"
_VERSION = 1
_CALLS = "calls.jsonl"
_LONGEST_LINE = 2**12


class _Manifest(msgspec.Struct, kw_only=True):
    format: Literal["opfinder script run"]
    version: int
    opfinder: str
    script: str
    arguments: tuple[str, ...]
    target: TargetRecord


class CallRecord(msgspec.Struct):
    """The fingerprint of one call."""

    step: int
    key: str  # its phase, module, line, operator and shape
    inputs: int  # a checksum, as is `output`
    output: int
    norm: float
    sketch: Annotated[list[float], msgspec.Meta(min_length=SKETCH_LENGTH, max_length=SKETCH_LENGTH)]


def save_script_run(path: Path, request: ScriptRequest, target: TargetReport, calls: Path) -> None:
    """Packs the fingerprints that the worker wrote to `calls`."""
    assert target.environment
    manifest = _Manifest(
        format=_FORMAT,
        version=_VERSION,
        opfinder=__version__,
        script=Path(request.script).name,
        arguments=request.arguments,
        target=TargetRecord(name=target.name, device=target.device, environment=target.environment),
    )
    with replacing(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(SCRIPT_MANIFEST, json.dumps(msgspec.to_builtins(manifest), indent=1))
        with calls.open("rb") as lines, archive.open(_CALLS, "w", force_zip64=True) as member:
            member.writelines(line for line in lines if line.endswith(b"\n"))  # a crash may cut the last


class SavedScript:
    """A saved script run. Its target is named `saved:cpu` or the like."""

    def __init__(self, path: Path) -> None:
        self._file = SavedArchive(path)
        saved = self._file.manifest(SCRIPT_MANIFEST, _Manifest, _VERSION).target
        self.target = TargetReport(SAVED_PREFIX + saved.name, saved.device, saved.environment, saved=True)

    def unpack(self, destination: Path) -> None:
        """Checks each call's record, and writes them all where a worker can read them."""
        decoder = msgspec.json.Decoder(CallRecord)
        with self._file.opened() as archive, destination.open("wb") as copy:
            try:
                with archive.open(_CALLS) as member:
                    for count, line in enumerate(iter(partial(member.readline, _LONGEST_LINE), b"")):
                        if count >= MOST_SAVED_CALLS:
                            raise self._file.damaged(f"it holds more than {MOST_SAVED_CALLS:,} calls")
                        copy.write(msgspec.json.encode(decoder.decode(line)) + b"\n")
            except (KeyError, msgspec.DecodeError, *ZIP_ERRORS):
                raise self._file.damaged(f"{_CALLS} cannot be read") from None
