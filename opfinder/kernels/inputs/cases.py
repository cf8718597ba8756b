"""A case is one program with one set of inputs; a twin is another way to compute the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opfinder.kernels.arrays import shape_text
from opfinder.kernels.results import Axis
from opfinder.runtime.pool import Inputs, Outcome


@dataclass(frozen=True)
class Case:
    code: str
    inputs: Inputs
    dtype: str
    values: str  # what the inputs hold, in a few words
    ordinary: bool = True
    elementwise: bool = False
    twins: bool = True
    one_result: bool = True  # a tensor, and not a tuple of them
    # By target: outcomes that need no run, because they were saved or because the worker was lost on them.
    known: Mapping[str, Outcome] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(array.size for array in self.inputs.values())

    @property
    def label(self) -> str:
        shapes = [shape_text(array.shape) for array in self.inputs.values()]
        sizes = " and ".join(shapes[:1] if len(set(shapes)) == 1 else shapes)
        return f"{self.values}, {sizes}" if sizes else self.values


@dataclass(frozen=True)
class Twin:
    axis: Axis
    kind: str  # twins of one kind make one finding
    a: str  # what to call the case beside this twin
    b: str
    code: str
    setup: tuple[str, ...] = ()
    first_row: bool = False  # it computes only the first row of the case's result
