"""The records of a saved run's `run.json`, which msgspec validates. See `docs/run-saved.md`."""

from __future__ import annotations

import keyword
from typing import Annotated, Final

from msgspec import Meta, Struct

from opfinder.kernels.options import LARGEST_SEED
from opfinder.kernels.results import FailureKind
from opfinder.runtime.options import OPERAND_DTYPES
from opfinder.runtime.protocol import Environment
from opfinder.runtime.targets import DEVICES

FORMAT: Final = "opfinder-run"
VERSION: Final = 1
# No operand may hide these. The list belongs to the format: a file may have an operand named `pi`.
_RESERVED_NAMES = frozenset({"torch", "F", "nn", "math", "inf", "nan", "device"})


class TensorRecord(Struct, kw_only=True):
    """A tensor, and the member of the archive that holds its bytes."""

    dtype: str
    shape: list[Annotated[int, Meta(ge=0)]]
    file: str

    def __post_init__(self) -> None:
        _check_dtype(self.dtype)


class OutcomeRecord(Struct, kw_only=True):
    """What a case gave on one target."""

    outputs: dict[str, TensorRecord]
    failure: FailureKind | None
    message: str
    random: bool
    uninitialised: tuple[str, ...]


class CaseRecord(Struct, kw_only=True):
    """A program, its inputs, and its outcomes by target."""

    code: str
    dtype: str
    values: str
    ordinary: bool
    elementwise: bool
    inputs: dict[str, TensorRecord]
    outcomes: dict[str, OutcomeRecord]

    def __post_init__(self) -> None:
        for name in self.inputs:  # these become part of programs
            if not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED_NAMES:
                raise ValueError("Expected the name of an operand")


class TargetRecord(Struct, kw_only=True):
    """A target that was available."""

    name: str
    device: str
    environment: Environment

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise ValueError("Expected a device")


class FormatRecord(Struct, kw_only=True):
    """The fields that the manifests of all versions have."""

    format: str
    version: int

    def __post_init__(self) -> None:
        if self.format != FORMAT:
            raise ValueError(f"Expected the format `{FORMAT}`")


class RunManifest(FormatRecord, kw_only=True):
    """The whole of `run.json`."""

    opfinder: str = ""
    op: str
    seed: Annotated[int, Meta(ge=0, le=LARGEST_SEED)]
    backward: bool
    dtypes: tuple[str, ...]
    targets: list[TargetRecord]
    cases: list[CaseRecord]

    def __post_init__(self) -> None:
        for dtype in self.dtypes:
            _check_dtype(dtype)


def _check_dtype(dtype: str) -> None:
    if dtype not in OPERAND_DTYPES:
        raise ValueError("Expected a dtype")
