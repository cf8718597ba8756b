"""Checks and parses what the user asks of a run, before any worker starts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

from opfinder.errors import UsageError
from opfinder.kernels.arrays import shape_text
from opfinder.kernels.axes import AXES
from opfinder.kernels.comparing.compare import Tolerance
from opfinder.kernels.protocol import Conditions
from opfinder.kernels.results import Axis
from opfinder.runtime.options import (
    OPERAND_DTYPES,
    NamedShape,
    Names,
    Shapes,
    parse_dtypes,
    parse_shapes,
    split_names,
)
from opfinder.support.processes import usable_memory

Files = Mapping[str, str | PathLike[str]]

LARGEST_SEED = 2**31 - 1
_MOST_ELEMENTS = 2**31
_BYTES_PER_ELEMENT = 24  # at least: it is made in float64, and has a reference and a result beside it
_MOST_DIMENSIONS = 32
_LONGEST_TIMEOUT = 10**6
_THOROUGH_DTYPES = ("float32", "bfloat16", "float16", "int64", "uint8")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What to try, and how to judge it."""

    dtypes: tuple[str, ...]  # none: the first that the operator takes
    shapes: tuple[NamedShape, ...]  # each for a named operand, or in their order
    files: Files
    axes: tuple[Axis, ...]
    judged: tuple[Axis, ...]  # the axes that decide the verdict
    tolerance: Tolerance
    conditions: Conditions
    opinfo: bool  # add OpInfo samples even for an elementwise operator
    ordinary: bool  # leave out special and extreme values
    explain_all: bool  # look into every finding, not only the gravest
    thorough: bool = False
    schema_only: bool = False  # OpInfo is known to have no samples
    brief: bool = False  # fewer cases, for a sweep
    # What the user named one by one, so that `--check` fails without it.
    named_dtypes: tuple[str, ...] = ()
    named_axes: tuple[Axis, ...] = ()

    @property
    def named_operands(self) -> list[str]:
        """The operands that `--input` and `--shape` name."""
        return [*self.files, *(given.name for given in self.shapes if given.name)]


def parse_options(
    *,
    dtypes: Names = (),
    shapes: Shapes = (),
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
    thorough: bool = False,
) -> RunOptions:
    """Takes the arguments of `opfinder.run`. Raises UsageError."""
    for name, value in (("rtol", rtol), ("atol", atol), ("ulp", ulp)):
        if value is not None and not 0 <= value < 2**63:
            raise UsageError(f"--{name} {value} is out of range; give a finite number, 0 or more")
    if not 0 <= seed <= LARGEST_SEED:
        raise UsageError(f"--seed {seed} is out of range; give a number from 0 to {LARGEST_SEED}")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise UsageError(f"--timeout {timeout:g} is out of range; give seconds, such as --timeout 60")
    named_axes, run_dtypes = _parse_axes(axes), _run_dtypes(dtypes)
    return RunOptions(
        dtypes=run_dtypes or (_THOROUGH_DTYPES if thorough and not inputs else ()),
        named_dtypes=() if set(run_dtypes) == set(OPERAND_DTYPES) else run_dtypes,
        named_axes=named_axes,
        shapes=tuple(map(_within_limits, parse_shapes(shapes))),
        files=dict(inputs or {}),
        axes=named_axes or tuple(AXES),
        judged=named_axes or tuple(name for name, axis in AXES.items() if axis.judged),
        tolerance=Tolerance(rtol=rtol, atol=atol, ulp=ulp),
        conditions=Conditions(
            seed=seed,
            backward=backward or thorough,
            backward_if_any=thorough and not backward,
            timeout=timeout,
        ),
        opinfo=opinfo or thorough,
        thorough=thorough,
        ordinary=ordinary,
        explain_all=explain_all,
    )


def _run_dtypes(names: Names) -> tuple[str, ...]:
    parsed = parse_dtypes(names)
    for operand, dtype in parsed:
        if operand:
            raise UsageError(
                f"--dtype {operand}={dtype} names an operand, but a run gives all its operands one dtype; "
                f"write {operand}.to(torch.{dtype}) in the expression"
            )
    return tuple(dict.fromkeys(given.dtype for given in parsed))


def _parse_axes(names: Names) -> tuple[Axis, ...]:
    wanted = [name.lower() for name in split_names(names)]
    for name in wanted:
        if name not in AXES:
            raise UsageError(f"{name!r} is not an axis; use any of {', '.join(AXES)}")
    return tuple(axis for axis in AXES if axis in wanted)


def _within_limits(given: NamedShape) -> NamedShape:
    if math.prod(size or 1 for size in given.shape) > _MOST_ELEMENTS or len(given.shape) > _MOST_DIMENSIONS:
        raise UsageError(
            f"--shape {shape_text(given.shape)!r} is too large; "
            f"keep to {_MOST_ELEMENTS:,} elements and {_MOST_DIMENSIONS} dimensions"
        )
    needed, memory = math.prod(given.shape) * _BYTES_PER_ELEMENT, usable_memory()
    if memory and needed > memory:
        raise UsageError(
            f"--shape {shape_text(given.shape)!r} needs {needed / 2**30:.0f} GiB of memory, "
            f"and there are {memory / 2**30:.0f}; try a smaller one"
        )
    return given
