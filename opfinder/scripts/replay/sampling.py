"""Cuts a large call down to evenly spaced elements of its result, which cost little to compute again."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch

from opfinder.runtime.worker.observe.calls import Call

_MOST_ROWS = 128  # of a matrix product, and as many columns


class Sample(NamedTuple):
    """A smaller call on copies of the inputs. `pick` takes the matching part of an output of the whole."""

    call: Call
    pick: Callable[[torch.Tensor], torch.Tensor]


def sample_of(call: Call, count: int) -> Sample | None:
    """About `count` elements of each result; None if the call cannot be cut, or is small enough."""
    sizes = [tensor.numel() for tensor in call.tensors]
    if call.name == "aten::mm":
        sizes.append(math.prod(_product_shape(call)))
    if call.traits.schema.outs or max(sizes, default=0) <= count:
        return None
    if call.name == "aten::mm":
        rows, columns = (slice(None, None, _stride(size, _MOST_ROWS)) for size in _product_shape(call))
        left, right = call.args
        return Sample(
            Call(call.op, (left[rows].clone(), right[:, columns].clone()), {}), lambda t: t[rows, columns]
        )
    if call.traits.is_foreach and call.written:
        return Sample(call.with_tensors(lambda t: spaced(t, count)), lambda t: spaced(t, count))
    if call.traits.is_pointwise:
        shape = max((tensor.shape for tensor in call.tensors), key=torch.Size.numel)
        if all(tensor.shape == shape or not tensor.dim() for tensor in call.tensors):
            return Sample(call.with_tensors(lambda t: spaced(t, count)), lambda t: spaced(t, count))
    return None


def spaced(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """A copy of up to `count` evenly spaced elements, the last among them."""
    if tensor.numel() <= count:
        return tensor.clone()
    return tensor.take(_positions(tensor.numel(), count, tensor.device))


@lru_cache(maxsize=64)
def _positions(total: int, count: int, device: torch.device) -> torch.Tensor:
    return torch.arange(total - 1, -1, -_stride(total, count), device=device)


def _stride(total: int, count: int) -> int:
    """An odd one, since an even one would stay in a few columns of a matrix."""
    return -(-total // count) | 1


def _product_shape(call: Call) -> tuple[int, int]:
    left, right = call.args
    return left.shape[0], right.shape[1]
