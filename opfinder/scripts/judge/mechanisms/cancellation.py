"""Cancellation: a subtraction of nearly equal numbers, which leaves only their rounding errors."""

from __future__ import annotations

from opfinder.kernels.results import Cause
from opfinder.scripts.judge.mechanisms.out_of_range import base_name
from opfinder.scripts.log import Spot

_NEARLY_EQUAL = 0.05  # the true difference, relative to the operands


def cancellation(spot: Spot) -> Cause | None:
    """The cause of a wrong element of a sum or difference whose operands cancel."""
    if base_name(spot.site) not in ("sub", "rsub", "add") or len(spot.operands) < 2 or spot.exact is None:
        return None
    first, second = map(abs, spot.operands[:2])
    if not abs(spot.exact) <= _NEARLY_EQUAL * min(first, second) or spot.value == spot.exact:
        return None
    text = (
        f"Cancellation in {spot.site.dtype}: {first:.9g} and {second:.9g} are nearly equal, so their "
        f"rounding errors decide. The difference comes out as {spot.value:.4g}, "
        f"and is {spot.exact:.4g} in float64."
    )
    return Cause("cancellation", "cancellation", text)
