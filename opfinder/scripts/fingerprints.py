"""The fingerprint of a call, from which a judge compares two runs. `docs/run-saved.md` has the formats."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Final

from opfinder.runtime.places import CallSite

SAVED_FORMAT: Final = 2
MOST_SAVED_CALLS: Final = 500_000
SKETCH_LENGTH: Final = 32
FEWEST_SKETCHED: Final = 128  # elements; a sketch of fewer would give their values away
# A phase is the logarithm of a norm modulo one of these. It shows a small change, and not the norm.
PERIODS: Final = (0.05, 0.0617, 0.0809, 0.0971)


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A tensor in a few numbers: `norm` and `sketch` if it is large, and else `phases`."""

    norm: float = 0.0
    sketch: tuple[float, ...] = ()
    phases: tuple[float, ...] = ()
    low_phases: tuple[float, ...] = ()  # of the elements as low as a mask's, which would drown the others


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    """One call, as a saved run holds it."""

    process: str = "0/0"  # its rank, and its place among that rank's processes
    step: int
    key: str  # its phase, module, operator and shape
    line: int | None = None
    code: int | None = None  # a checksum of that line's text
    arguments: int | None = None  # a checksum of those that are no tensors
    inputs: int  # a checksum, as is `output`
    output: int
    summary: Summary = field(default_factory=Summary)


@dataclass(frozen=True, kw_only=True)
class OwnCall:
    """A call of this run. Only `fingerprint` is ever saved."""

    fingerprint: Fingerprint
    site: CallSite
    size: int
    reads: tuple[int, ...] = ()  # the numbers of the calls that made its inputs
    draws: bool = False
    own_error: float | None = None  # against float64
    first_format: Summary | None = None  # as format 1 sums it up, to compare with a run of that format


@dataclass(frozen=True, kw_only=True)
class OwnResult:
    """The output of a call has become a result of this run."""

    call: int
    what: str
    is_exact: bool = False
    is_summary: bool = False
    is_gradient: bool = False
