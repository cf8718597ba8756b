"""The file of a saved run: a zip of `run.json` and raw little-endian tensors. See `docs/run-saved.md`."""

from __future__ import annotations

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from opfinder import __version__
from opfinder.kernels.arrays import Array, Arrays
from opfinder.kernels.cases import Case, JobOutcome
from opfinder.kernels.results import SAVED_PREFIX, TargetReport
from opfinder.kernels.storage.archive import OPERATOR_MANIFEST, SavedArchive
from opfinder.kernels.storage.manifest import (
    FORMAT,
    VERSION,
    CaseRecord,
    OutcomeRecord,
    RunManifest,
    TargetRecord,
    TensorRecord,
)
from opfinder.kernels.storage.output_file import replacing
from opfinder.runtime.protocol import RawTensor


@dataclass(frozen=True, kw_only=True)
class RunHeading:
    """What was asked of a run, and where it ran."""

    op: str
    seed: int
    backward: bool
    dtypes: tuple[str, ...]
    targets: tuple[TargetReport, ...]


class RunWriter:
    """Writes each case's tensors as they come, and the manifest at the end."""

    def __init__(self, archive: zipfile.ZipFile, heading: RunHeading) -> None:
        self._archive = archive
        self._heading = heading
        self._cases: list[CaseRecord] = []
        self._stored: set[str] = set()

    def add(self, case: Case, outcomes: Mapping[str, JobOutcome]) -> None:
        """Stores a case, with the outcomes of the heading's targets."""
        own = {target.name for target in self._heading.targets}
        record = CaseRecord(
            code=case.code,
            dtype=case.dtype,
            values=case.values,
            ordinary=case.ordinary,
            elementwise=case.elementwise,
            inputs=self._store(case.inputs),
            outcomes={
                name: self._store_outcome(outcome) for name, outcome in outcomes.items() if name in own
            },
        )
        self._cases.append(record)

    def finish(self) -> None:
        """Writes the manifest."""
        heading = self._heading
        manifest = RunManifest(
            format=FORMAT,
            version=VERSION,
            opfinder=__version__,
            op=heading.op,
            seed=heading.seed,
            backward=heading.backward,
            dtypes=heading.dtypes,
            targets=[
                TargetRecord(name=target.name, device=target.device, environment=target.environment)
                for target in heading.targets
                if target.environment
            ],
            cases=self._cases,
        )
        text = json.dumps(msgspec.to_builtins(manifest), indent=1)
        self._archive.writestr(OPERATOR_MANIFEST, text, zipfile.ZIP_DEFLATED)

    def _store_outcome(self, outcome: JobOutcome) -> OutcomeRecord:
        return OutcomeRecord(
            outputs=self._store(outcome.outputs),
            failure=outcome.failure,
            message=outcome.message,
            random=outcome.random,
            uninitialised=outcome.uninitialised,
        )

    def _store(self, arrays: Arrays) -> dict[str, TensorRecord]:
        """Writes the bytes that are not there yet. Targets mostly agree, so many are."""
        records = {}
        for name, array in arrays.items():
            member = f"tensors/{hashlib.sha256(array.bytes).hexdigest()[:16]}"
            if member not in self._stored:
                self._stored.add(member)
                self._archive.writestr(member, array.bytes)
            records[name] = TensorRecord(dtype=array.dtype, shape=list(array.shape), file=member)
        return records


@contextmanager
def saving(path: Path, heading: RunHeading) -> Iterator[RunWriter]:
    """Yields a writer whose file replaces `path` if the block succeeds."""
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        writer = RunWriter(archive, heading)
        yield writer
        writer.finish()


class SavedRun:
    """A saved run, checked whole as it is opened. Its targets are named `saved:cpu`, `saved:cuda`, ..."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = SavedArchive(path)
        manifest = self._file.manifest(OPERATOR_MANIFEST, RunManifest, VERSION)
        self._records = manifest.cases
        self.heading = RunHeading(
            op=manifest.op,
            seed=manifest.seed,
            backward=manifest.backward,
            dtypes=manifest.dtypes,
            targets=tuple(
                TargetReport(SAVED_PREFIX + target.name, target.device, target.environment, saved=True)
                for target in manifest.targets
            ),
        )
        self.codes = list(dict.fromkeys(case.code for case in self.cases()))

    def cases(self) -> Iterator[Case]:
        """Reads one case at a time, each with the saved targets' outcomes."""
        with self._file.opened() as archive:
            for record in self._records:
                yield self._case(archive, record)

    def _case(self, archive: zipfile.ZipFile, record: CaseRecord) -> Case:
        known = {
            SAVED_PREFIX + target: JobOutcome(
                outputs={name: self._array(archive, tensor) for name, tensor in outcome.outputs.items()},
                failure=outcome.failure,
                message=outcome.message,
                random=outcome.random,
                uninitialised=outcome.uninitialised,
            )
            for target, outcome in record.outcomes.items()
        }
        return Case(
            code=record.code,
            inputs={name: self._array(archive, tensor) for name, tensor in record.inputs.items()},
            dtype=record.dtype,
            values=record.values,
            ordinary=record.ordinary,
            elementwise=record.elementwise,
            with_variants=False,
            known=known,
        )

    def _array(self, archive: zipfile.ZipFile, tensor: TensorRecord) -> Array:
        try:
            size = archive.getinfo(tensor.file).file_size
        except KeyError:
            raise self._file.damaged("a tensor is missing") from None
        # Tensors are stored uncompressed, so a small file cannot unpack into a huge one.
        if size > self.path.stat().st_size:
            raise self._file.damaged("a tensor is larger than the file")
        member = f"zipfile.ZipFile({str(self.path)!r}).read({tensor.file!r})"
        recipe = f"torch.frombuffer(bytearray({member}), dtype=torch.{tensor.dtype})"
        raw = RawTensor(tensor.dtype, tuple(tensor.shape), memoryview(self._file.read(archive, tensor.file)))
        try:
            return Array.from_raw(raw, f"{recipe}.reshape({tensor.shape}).clone()")
        except ValueError:
            raise self._file.damaged("a tensor's bytes do not fill its shape") from None
