"""Proves an optimizer's elementwise results finite from the bounds of their inputs, which spares their scans.

A scan is one more pass over memory, and an optimizer's step is little else than such passes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.scripts.probe.notes import Extremes, Notes

_WORTH_PROVING = 2**15  # elements; a smaller scan is quicker than a proof
_ROUNDING = 1.02  # room for that of any dtype


def _plus(a: Extremes, b: Extremes) -> Extremes:
    return Extremes(a.lowest + b.lowest, a.highest + b.highest)


def _times(a: Extremes, b: Extremes) -> Extremes:
    products = [x * y for x in a for y in b]
    return Extremes(0.0 if a is b else min(products), max(products))  # one tensor twice is a square


def _over(a: Extremes, b: Extremes) -> Extremes:
    if b.lowest <= 0:
        raise ValueError("the divisor may be zero")
    return _times(a, Extremes(1 / b.highest, 1 / b.lowest))


def _between(a: Extremes, b: Extremes, weight: Extremes) -> Extremes:
    if not 0 <= weight.lowest <= 1:
        raise ValueError("it extrapolates")
    return Extremes(min(a.lowest, b.lowest), max(a.highest, b.highest))


_ONE = Extremes(1.0, 1.0)
_RULES: dict[str, Callable[..., Extremes]] = {
    "aten::mul_.Tensor": _times,
    "aten::mul.Tensor": _times,
    "aten::add_.Tensor": lambda a, b, alpha=_ONE: _plus(a, _times(alpha, b)),
    "aten::add.Tensor": lambda a, b, alpha=_ONE: _plus(a, _times(alpha, b)),
    "aten::div.Tensor": _over,
    "aten::sqrt": lambda a: Extremes(math.sqrt(a.lowest), math.sqrt(a.highest)),
    "aten::lerp_.Scalar": _between,
    "aten::addcmul_": lambda a, b, c, value=_ONE: _plus(a, _times(value, _times(b, c))),
    "aten::addcdiv_": lambda a, b, c, value=_ONE: _plus(a, _times(value, _over(b, c))),
}


def proved_bounds(call: Call, notes: Notes, fewest: int = _WORTH_PROVING) -> Extremes | None:
    """Finite bounds on the result of a call that is about to run; None if they cannot be proved."""
    rule = _RULES.get(call.name)
    if not rule or not call.tensors or not call.tensors[0].is_cpu or call.tensors[0].numel() < fewest:
        return None
    if (dtype := call.tensors[0].dtype) not in (torch.float32, torch.float64, torch.bfloat16):
        return None

    def bounds(value: Any) -> Extremes:
        if not isinstance(value, torch.Tensor):
            return Extremes(float(value), float(value))
        known = notes.of(value).bounds
        if known is None or value.dtype != dtype:
            raise ValueError("it has not been scanned")
        return known

    try:
        operands = list(map(bounds, call.args))
        if _shares_storage(call):
            return None
        lowest, highest = rule(*operands, **{name: bounds(value) for name, value in call.kwargs.items()})
    except (ValueError, TypeError, OverflowError):
        return None
    limits = torch.finfo(dtype)
    safe = math.sqrt(limits.max)  # no product within the call can overflow either
    if not all(one.magnitude < safe for one in (*operands, Extremes(lowest, highest))):
        return None
    lowest = lowest / _ROUNDING if lowest > limits.tiny else min(lowest * _ROUNDING, 0.0)
    return Extremes(lowest, highest * _ROUNDING if highest > 0 else 0.0)


def _shares_storage(call: Call) -> bool:
    """Whether two different views of one storage are among the operands, which are then no square."""
    return len({id(tensor) for tensor in call.tensors}) > len(
        {t.untyped_storage()._cdata for t in call.tensors}
    )
