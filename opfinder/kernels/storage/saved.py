"""The file of a saved run: a zip of `run.json` and raw little-endian tensors. See `docs/run-saved.md`."""

from __future__ import annotations

import hashlib
import json
import keyword
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from opfinder import __version__
from opfinder.errors import UsageError
from opfinder.kernels.arrays import DTYPES, Array
from opfinder.kernels.inputs.cases import Case
from opfinder.kernels.programs.syntax import PROVIDED
from opfinder.kernels.results import SAVED_PREFIX, Environment, FailureKind, TargetReport
from opfinder.kernels.storage.output_file import replacing
from opfinder.runtime.pool import Outcome
from opfinder.runtime.targets import DEVICES

FORMAT, VERSION = "opfinder-run", 1
_MANIFEST = "run.json"
_ENVIRONMENT: dict[str, type[Any]] = {
    **dict.fromkeys(("torch", "python", "platform", "hardware", "level"), str),
    "threads": int,
    "mkldnn": bool,
}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Heading:
    op: str
    seed: int
    backward: bool
    dtypes: tuple[str, ...]
    targets: tuple[TargetReport, ...]


class Recorder:
    def __init__(self, archive: zipfile.ZipFile, heading: Heading) -> None:
        self._archive, self._heading = archive, heading
        self._cases: list[dict[str, Any]] = []
        self._stored: set[str] = set()

    def add(self, case: Case, outcomes: Mapping[str, Outcome]) -> None:
        own = {target.name for target in self._heading.targets}
        self._cases.append(
            {
                "code": case.code,
                "dtype": case.dtype,
                "values": case.values,
                "ordinary": case.ordinary,
                "elementwise": case.elementwise,
                "inputs": self._store(case.inputs),
                "outcomes": {
                    name: {
                        "outputs": self._store(outcome.outputs),
                        "failure": outcome.failure,
                        "message": outcome.message,
                        "random": outcome.random,
                        "uninitialised": list(outcome.uninitialised),
                    }
                    for name, outcome in outcomes.items()
                    if name in own
                },
            }
        )

    def finish(self) -> None:
        heading = self._heading
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "opfinder": __version__,
            "op": heading.op,
            "seed": heading.seed,
            "backward": heading.backward,
            "dtypes": heading.dtypes,
            "targets": [
                {"name": target.name, "device": target.device, "environment": asdict(target.environment)}
                for target in heading.targets
                if target.environment
            ],
            "cases": self._cases,
        }
        self._archive.writestr(_MANIFEST, json.dumps(manifest, indent=1), zipfile.ZIP_DEFLATED)

    def _store(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        """Equal bytes are stored once: targets mostly agree."""
        specs = {}
        for name, array in arrays.items():
            member = f"tensors/{hashlib.sha256(array.bytes).hexdigest()[:16]}"
            if member not in self._stored:
                self._stored.add(member)
                self._archive.writestr(member, array.bytes)
            specs[name] = {**array.spec, "file": member}
        return specs


@contextmanager
def recording(path: Path, heading: Heading) -> Iterator[Recorder]:
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        recorder = Recorder(archive, heading)
        yield recorder
        recorder.finish()


class SavedRun:
    """Opening checks the whole file. Its targets are named `saved:cpu`, `saved:cuda`, ..."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._archive() as archive:
            if _MANIFEST not in archive.namelist():
                raise UsageError(f"{path} is not a saved run; make one with `opfinder run OP --save FILE`")
            manifest = json.loads(archive.read(_MANIFEST))
            _require(manifest["format"] == FORMAT)
            if _typed(manifest["version"], int) > VERSION:
                raise UsageError(
                    f"{path} is in format {manifest['version']}, and opfinder {__version__} reads up to "
                    f"{VERSION}; upgrade opfinder"
                )
            self.heading = _heading(manifest)
            self._entries = _typed(manifest["cases"], list)
        self.codes = list(dict.fromkeys(case.code for case in self.cases()))

    def cases(self) -> Iterator[Case]:
        with self._archive() as archive:
            for entry in self._entries:
                yield self._case(archive, entry)

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            stream = self.path.open("rb")
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}; check --against") from None
        try:
            with stream, zipfile.ZipFile(stream) as archive:
                yield archive
        except (*_DAMAGE, OSError):
            raise UsageError(
                f"{self.path} is damaged or is not a saved run; copy it or save it again"
            ) from None

    def _case(self, archive: zipfile.ZipFile, entry: Mapping[str, Any]) -> Case:
        inputs = self._arrays(archive, entry["inputs"])
        # These names become part of programs.
        _require(all(n.isidentifier() and not keyword.iskeyword(n) and n not in PROVIDED for n in inputs))
        known = {}
        for name, outcome in entry["outcomes"].items():
            _require(outcome["failure"] in (None, *get_args(FailureKind)))
            known[SAVED_PREFIX + name] = Outcome(
                self._arrays(archive, outcome["outputs"]),
                outcome["failure"],
                _typed(outcome["message"], str),
                _typed(outcome["random"], bool),
                [_typed(output, str) for output in outcome["uninitialised"]],
            )
        code, dtype, values = (_typed(entry[key], str) for key in ("code", "dtype", "values"))
        ordinary, elementwise = (_typed(entry[key], bool) for key in ("ordinary", "elementwise"))
        return Case(code, inputs, dtype, values, ordinary, elementwise, twins=False, known=known)

    def _arrays(self, archive: zipfile.ZipFile, specs: Mapping[str, Any]) -> dict[str, Array]:
        arrays = {}
        for name, spec in specs.items():
            _require(spec["dtype"] in DTYPES and all(_typed(size, int) >= 0 for size in spec["shape"]))
            # Tensors are stored uncompressed, so a small file cannot unpack into a huge one.
            _require(archive.getinfo(spec["file"]).file_size <= self.path.stat().st_size)
            member = f"zipfile.ZipFile({str(self.path)!r}).read({spec['file']!r})"
            recipe = f"torch.frombuffer(bytearray({member}), dtype=torch.{spec['dtype']})"
            recipe += f".reshape({spec['shape']}).clone()"
            arrays[name] = Array.from_bytes(spec, archive.read(spec["file"]), recipe)
        return arrays


def _heading(manifest: Mapping[str, Any]) -> Heading:
    targets = []
    for target in manifest["targets"]:
        fields = target["environment"]
        environment = Environment(**{key: _typed(fields[key], kind) for key, kind in _ENVIRONMENT.items()})
        device = target["device"]
        _require(device in DEVICES)
        targets.append(TargetReport(SAVED_PREFIX + target["name"], device, environment, saved=True))
    dtypes: Sequence[str] = manifest["dtypes"]
    _require(set(dtypes) <= set(DTYPES) and 0 <= _typed(manifest["seed"], int) < 2**31)
    op, backward = _typed(manifest["op"], str), _typed(manifest["backward"], bool)
    return Heading(op, manifest["seed"], backward, tuple(dtypes), tuple(targets))


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(kind)
    return value


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
