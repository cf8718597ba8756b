"""Checks and parses what the user asks of a run, before any worker starts."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike

from opfinder.aten.dtypes import find_dtype
from opfinder.errors import UsageError
from opfinder.kernels.arrays import DTYPES, Shape
from opfinder.kernels.comparing.compare import Tolerance
from opfinder.kernels.results import AXES, Axis
from opfinder.runtime.pool import Conditions

Names = str | Sequence[str]
Files = Mapping[str, str | PathLike[str]]

_ALL_DTYPES = ("float32", "float64", "float16", "bfloat16", "complex64", "int64", "int32", "uint8", "bool")
_LARGEST_SEED = 2**31 - 1
_MOST_ELEMENTS = 2**31
_LONGEST_TIMEOUT = 10**6


@dataclass(frozen=True)
class Options:
    dtypes: tuple[str, ...] = ()  # none: the first that the operator takes
    shapes: tuple[tuple[str | None, Shape], ...] = ()  # each for a named operand, or in their order
    files: Files = field(default_factory=dict)
    axes: tuple[Axis, ...] = AXES
    judged: tuple[Axis, ...] = AXES[:-1]  # the axes that decide the verdict
    tolerance: Tolerance = field(default_factory=Tolerance)
    conditions: Conditions = field(default_factory=Conditions)
    opinfo: bool = False  # add OpInfo samples even for an elementwise operator
    ordinary: bool = False  # leave out special and extreme values
    explain_all: bool = False  # look into every finding, not only the gravest
    schema_only: bool = False  # OpInfo is known to have no samples
    brief: bool = False  # fewer cases, for a sweep


def parse_options(
    *,
    dtypes: Names = (),
    shapes: Sequence[str | Sequence[int]] = (),
    inputs: Files | None = None,
    axes: Names = (),
    seed: int = 0,
    backward: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    ulp: int | None = None,
    timeout: float = 60,
    opinfo: bool = False,
    ordinary: bool = False,
    explain_all: bool = False,
) -> Options:
    for name, value in (("rtol", rtol), ("atol", atol), ("ulp", ulp)):
        if value is not None and not 0 <= value < 2**63:
            raise UsageError(f"--{name} {value} is out of range; give a finite number, 0 or more")
    if not 0 <= seed <= _LARGEST_SEED:
        raise UsageError(f"--seed {seed} is out of range; give a number from 0 to {_LARGEST_SEED}")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise UsageError(f"--timeout {timeout:g} is out of range; give seconds, such as --timeout 60")
    named_axes = _parse_axes(axes)
    return Options(
        dtypes=parse_dtypes(dtypes),
        shapes=tuple(map(parse_shape, [shapes] if isinstance(shapes, str) else shapes)),
        files=dict(inputs or {}),
        axes=named_axes or Options.axes,
        judged=named_axes or Options.judged,
        tolerance=Tolerance(rtol, atol, ulp),
        conditions=Conditions(seed, backward, timeout),
        opinfo=opinfo,
        ordinary=ordinary,
        explain_all=explain_all,
    )


def _split(names: Names) -> list[str]:
    listed = names.split(",") if isinstance(names, str) else map(str, names)
    return [name.strip().lower() for name in listed if name.strip()]


def parse_dtypes(names: Names) -> tuple[str, ...]:
    dtypes: list[str] = []
    for name in _split(names):
        dtype = known.name if (known := find_dtype(name)) else name
        if dtype not in (*DTYPES, "all"):
            raise UsageError(f"{name!r} is not a dtype; use all, or any of {', '.join(DTYPES)}")
        dtypes += _ALL_DTYPES if dtype == "all" else [dtype]
    return tuple(dict.fromkeys(dtypes))


def _parse_axes(names: Names) -> tuple[Axis, ...]:
    wanted = _split(names)
    for name in wanted:
        if name not in AXES:
            raise UsageError(f"{name!r} is not an axis; use any of {', '.join(AXES)}")
    return tuple(axis for axis in AXES if axis in wanted)


def parse_shape(given: str | Sequence[int]) -> tuple[str | None, Shape]:
    """`64x1024`, `(64, 1024)` or `y=1024,64`; `()` is a 0-d tensor."""
    text = given if isinstance(given, str) else str(tuple(given))
    name, _, sizes = (part.strip() for part in text.rpartition("="))
    bare = sizes[1:-1] if sizes[:1] + sizes[-1:] in ("()", "[]") else sizes
    parts = re.split(r"\s*[,xX\u00d7]\s*", bare.strip().removesuffix(",")) if bare.strip() else []
    if not sizes or not all(re.fullmatch(r"[0-9]{1,12}", part) for part in parts):
        raise UsageError(f"--shape {text!r} is not a shape; write 4096, 64x1024 or y=1024x64")
    shape = tuple(map(int, parts))
    if math.prod(size or 1 for size in shape) > _MOST_ELEMENTS or len(shape) > 32:
        raise UsageError(
            f"--shape {text!r} is too large; keep to {_MOST_ELEMENTS:,} elements and 32 dimensions"
        )
    return name or None, shape
