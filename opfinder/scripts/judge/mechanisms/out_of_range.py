"""Overflow and underflow: a true result that is too large or too small for its dtype."""

from __future__ import annotations

import math

from opfinder.kernels.results import Cause
from opfinder.runtime.places import CallSite, describe
from opfinder.scripts.log import Spot

IN_KERNEL = "overflow in the kernel"
# By dtype: the largest number, and the smallest normal one.
_RANGES = {
    "float16": (65504.0, 2.0**-14),
    "bfloat16": (3.3895e38, 2.0**-126),
    "float32": (3.4028e38, 2.0**-126),
    "complex64": (3.4028e38, 2.0**-126),
    "float64": (1.7976e308, 2.0**-1022),
}
# They have no pole, so an infinity from finite inputs can only be an overflow.
_ONLY_GROW = (
    "exp",
    "exp2",
    "expm1",
    "cosh",
    "sinh",
    "mul",
    "add",
    "sub",
    "sum",
    "prod",
    "mm",
    "bmm",
    "addmm",
)


def overflow(spot: Spot) -> Cause | None:
    """The cause of an infinity whose true value is beyond its dtype's largest number."""
    site, exact = spot.site, spot.exact
    if site.dtype not in _RANGES or exact is None or math.isfinite(spot.value):
        return None
    largest = _RANGES[site.dtype][0]
    given = f" for an input of {max(spot.operands, key=abs):.4g}" if spot.operands else ""
    if math.isfinite(exact) and abs(exact) > largest:
        text = f"the true result{given} is {exact:.4g}, and the largest {site.dtype} is {largest:.5g}"
    elif math.isinf(exact) and base_name(site) in _ONLY_GROW:
        text = f"the true result{given} is too large for {site.dtype}, and for float64"
    elif math.isfinite(exact) and math.isinf(spot.value):
        text = (
            f"The true result, {exact:.4g}, fits {site.dtype}, and float64 "
            "gives it. A value on the way does not fit."
        )
        return Cause("overflow", IN_KERNEL, f"Overflow in {site.dtype}, within the kernel. {text}")
    else:
        return None
    return Cause("overflow", "overflow", f"Overflow in {site.dtype}: {text}.")


def underflow(spot: Spot, beside: CallSite) -> Cause | None:
    """The cause of a result that has lost its digits below its dtype's smallest normal number."""
    site, exact = spot.site, spot.exact
    if (
        site.dtype not in _RANGES
        or not exact
        or not max(abs(exact), abs(spot.value)) < _RANGES[site.dtype][1]
    ):
        return None
    subject = "it" if site.identity == beside.identity else describe(site, beside)
    text = (
        f"Underflow in {site.dtype}: {subject} gives {spot.value:.3g} where the true result is {exact:.3g}."
    )
    return Cause("underflow", "underflow", text)


def underflow_of_all(site: CallSite, scale: float) -> Cause | None:
    """The cause of an error in a result whose largest true value, `scale`, is already subnormal."""
    if site.dtype not in _RANGES or scale >= (smallest := _RANGES[site.dtype][1]):
        return None
    text = f"all true results are below {scale:.1e}, and {site.dtype} loses digits below {smallest:.1e}"
    return Cause("underflow", "underflow", f"Underflow in {site.dtype}: {text}.")


def base_name(site: CallSite) -> str:
    """`add` for `aten::add_.Tensor`."""
    return site.op.partition("::")[2].partition(".")[0].strip("_")
