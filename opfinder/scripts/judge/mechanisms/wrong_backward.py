"""A custom `autograd.Function` whose backward is not the derivative of its forward."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.scripts.judge.findings import Finding, Gravity, site_of
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.log import Differentiated

_WRONG = 0.02  # relative; an iterative forward has only an approximate backward
_WRONG_EPSILONS = 32


def wrong_backwards(process: ProcessLog) -> Iterator[Finding]:
    """Each Function whose gradient is far from autograd's, unless it is a stand-in by design."""
    for record in process.all(Differentiated):
        if record.error <= max(_WRONG, _WRONG_EPSILONS * record.epsilon) or _is_meant(record):
            continue
        how = (
            f"is {record.ratio:.3g} times"
            if record.ratio is not None
            else f"differs by {record.error:.0%} from"
        )
        text = (
            f"The gradient that {record.function}.backward gave for its "
            f"tensor number {record.argument + 1} {how} "
            f"what autograd makes of the calls in {record.function}.forward, "
            "for the same inputs and upstream gradient."
        )
        said = {"kind": "gradient", "charge": "is not the derivative of its forward", "text": text}
        yield Finding(
            site_of(record.site, process, **said, error=record.error), Gravity.WRONG, is_arithmetic=True
        )


def _is_meant(record: Differentiated) -> bool:
    """Whether it reverses or scales a gradient, or estimates one for a forward that has none worth having."""
    is_straight_through = record.passes_through and record.has_kinks
    return record.is_identity or record.is_flat or record.quantises or is_straight_through
