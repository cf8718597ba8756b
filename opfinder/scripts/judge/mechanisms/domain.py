"""An argument outside the domain: the function has no finite value there, in any precision."""

from __future__ import annotations

import math

from opfinder.kernels.results import Cause
from opfinder.scripts.judge.mechanisms.out_of_range import base_name
from opfinder.scripts.log import Spot


def domain(spot: Spot) -> Cause | None:
    """The cause of a NaN or an infinity that float64 gives too. Ask `overflow` first."""
    if spot.exact is None or math.isfinite(spot.exact):
        return None
    name, operands = base_name(spot.site), [f"{value:.4g}" for value in spot.operands]
    if name in ("div", "addcdiv") and len(operands) >= 2:
        what = " / ".join(operands[-2:])
    elif operands:
        what = f"{name}({', '.join(operands)})"
    elif math.isnan(spot.exact):
        what = f"{name} of these inputs"
    else:
        return None  # it may as well be an overflow of float64
    if name == "pow" and math.isinf(spot.exact) and spot.operands[0]:
        return None
    text = f"An argument outside the domain: {what} is {spot.exact}, in float64 too."
    return Cause("domain", "outside the domain", text)
