"""Finds integer results that leave the range of their dtype, and follows them to the job's results."""

from __future__ import annotations

import re
import weakref
from typing import Any, Final

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.tensors import fills_storage, is_inexact
from opfinder.scripts.log import Spot, Study, Trial, Wrapped
from opfinder.scripts.replay.recorder import Recorder, SeenCall

_MAY_WRAP = re.compile(
    r"(?:add|r?sub|mul|pow|neg|abs|sum|cumsum|prod|cumprod|b?mm|dot|(?:index|scatter)_add)_?"
)
_CASTS = ("_to_copy", "copy_")
_MIXES_BITS = re.compile(r"_*(?:bitwise_\w+|i?[lr]shift|i?xor|i?and|i?or)_*")
_REDUCES = re.compile(r"(?:remainder|fmod)_?")
_HASH_FACTOR = 2**20  # a hash multiplies by a large odd constant
_BITS: Final = object()  # marks a tensor whose elements are patterns of bits, and no quantities


class WrapTracker:
    """Wrapping is meant in hashing: where the bits are mixed or masked, or a remainder is taken."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._marks: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()

    def check(self, seen: SeenCall) -> None:
        """Checks an integer call against float64, and passes the marks of its inputs on."""
        output, base = seen.outputs[0], seen.call.traits.base
        is_integer = not is_inexact(output) and output.dtype != torch.bool
        if not is_integer and not self._marks:
            return
        marks = [mark for tensor in seen.call.reads if (mark := self._marks.get(tensor.untyped_storage()))]
        mark = next((one for one in marks if one is not _BITS), None)
        if is_integer and (_MIXES_BITS.fullmatch(base) or _BITS in marks or _hashes(seen.call, bool(mark))):
            mark = _BITS
        elif _REDUCES.fullmatch(base):
            mark = None
        elif is_integer and not mark and seen.before and (_MAY_WRAP.fullmatch(base) or base in _CASTS):
            mark = _study(seen, seen.before)
        for tensor in seen.outputs:
            if mark:
                self._marks[tensor.untyped_storage()] = mark
            elif fills_storage(tensor):
                self._marks.pop(tensor.untyped_storage(), None)

    def reaches(self, tensor: torch.Tensor, what: str) -> None:
        """Logs that a result comes from a value that wrapped around."""
        study = self._marks.get(tensor.untyped_storage())
        if (
            isinstance(study, Study)
            and study.spot
            and self._recorder.is_new(Wrapped, study.spot.site.identity)
        ):
            self._recorder.append(Wrapped(study=study, what=what))


def _hashes(call: Call, has_wrapped: bool) -> bool:
    """Whether a call multiplies by an odd constant that is large, or does so again after a wrap."""
    factor = call.args[-1] if call.traits.base in ("mul", "mul_") else None
    return isinstance(factor, int) and factor % 2 == 1 and abs(factor) > (1 if has_wrapped else _HASH_FACTOR)


def _study(seen: SeenCall, call: Call) -> Study | None:
    output = seen.outputs[0]
    limits = torch.iinfo(output.dtype)
    if not output.numel() or (call.traits.base in _CASTS and not _narrows(call, limits)):
        return None
    exact = _in_dtype(call, torch.float64).expand(output.shape)
    wrapped = exact.isfinite() & ((exact >= limits.max + 1.0) | (exact < limits.min - 0.999))
    if not wrapped.any():
        return None
    position, count = int(wrapped.reshape(-1).byte().argmax()), int(wrapped.sum())
    value, wanted = (one.reshape(-1)[position].item() for one in (output, exact))
    spot = Spot(site=seen.stamp.site_of(output), value=value, exact=wanted, count=count, size=output.numel())
    if output.dtype == torch.int64 or call.traits.base in _CASTS:
        return Study(spot=spot)
    wide = _in_dtype(call, torch.int64)
    trial = Trial(
        change="compute it in int64",
        before=f"{value:,}, and {count:,} elements out of range",
        after=f"{wide.reshape(-1)[position].item():,}, and none",
        worked=torch.allclose(wide.double(), exact),
    )
    return Study(spot=spot, trials=(trial,))


def _narrows(cast: Call, limits: Any) -> bool:
    """Whether a cast may lose values. Between integers of one size it only reads the bits in another way."""
    source = cast.reads[-1]
    return source.is_floating_point() or (not source.is_complex() and source.element_size() * 8 > limits.bits)


def _in_dtype(call: Call, dtype: torch.dtype) -> torch.Tensor:
    """A call's result with its values in `dtype`, on the CPU."""
    if call.traits.base in _CASTS:
        return call.reads[-1].cpu().to(dtype)
    index = call.arguments.get("index")
    wide = call.with_tensors(
        lambda tensor: tensor.cpu() if tensor is index else tensor.cpu().to(dtype, copy=True)
    )
    return wide.mapped(lambda value: dtype if isinstance(value, torch.dtype) else value).run()[0]
