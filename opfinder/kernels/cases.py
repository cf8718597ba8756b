"""A case is one program with one set of inputs. A variant is another way to compute the same result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opfinder.kernels.arrays import Arrays, shape_text
from opfinder.kernels.protocol import RecordedCall
from opfinder.kernels.results import LOST, FailureKind


@dataclass(frozen=True, kw_only=True)
class JobOutcome:
    """What one program gave on one target: its outputs, or why there are none."""

    outputs: Arrays = field(default_factory=dict)  # by the Python suffix that picks each from the result
    random: bool = False  # the outputs depend on the seed
    uninitialised: tuple[str, ...] = ()  # the outputs that hold memory which nothing wrote
    operators: tuple[str, ...] = ()  # those that ran, if the job asked
    calls: tuple[RecordedCall, ...] = ()  # likewise
    failure: FailureKind | None = None
    message: str = ""
    lacks_kernel: bool = False  # the dispatcher has no kernel for these tensors
    spoiled: bool = False  # the error left the worker's device unusable

    @property
    def lost(self) -> bool:
        """Whether the failure ended the worker."""
        return self.failure in LOST


@dataclass(frozen=True, kw_only=True)
class Case:
    """A program and its inputs."""

    code: str
    inputs: Arrays
    dtype: str
    values: str  # what the inputs hold, in a few words
    ordinary: bool = True  # the inputs hold no special or extreme values
    elementwise: bool = False
    with_variants: bool = True
    thorough: bool = False  # it gets the variants that only `--thorough` tries
    eager_only: bool = False  # one of many like it, which is not worth a compilation
    one_result: bool = True  # a tensor, and not a tuple of them
    # By target: outcomes that need no run, because they were saved or because the worker was lost on them.
    known: Mapping[str, JobOutcome] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of elements in all inputs."""
        return sum(array.size for array in self.inputs.values())

    @property
    def label(self) -> str:
        """The values and shapes of the inputs, in words."""
        shapes = [shape_text(array.shape) for array in self.inputs.values()]
        sizes = " and ".join(shapes[:1] if len(set(shapes)) == 1 else shapes)
        return f"{self.values}, {sizes}" if sizes else self.values


@dataclass(frozen=True, kw_only=True)
class Variant:
    """A change to a case's code or inputs that should leave its result as it is."""

    kind: str  # an axis's variants of one kind make one finding
    name: str
    original: str  # what to call the case beside this variant
    code: str
    setup: tuple[str, ...] = ()
    first_row: bool = False  # it computes only the first row of the case's result
    avoids_vector_loop: bool = False  # a CPU kernel takes its elements one at a time
