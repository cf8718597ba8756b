"""Sizes the difference between two tensors on their device, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import torch

from opfinder.runtime.worker.observe.tensors import is_inexact, span_of

# Masks are filled with -1e4, -1e9 or the dtype's lowest value, and would drown the other elements.
MASK_LEVEL = -9e3
_SAME_MASK = 0.01  # two masks differ by less, in any dtype
_LOWEST_MASK = -1e30
_SAFE_SCALES = (1e-12, 1e15)  # between them, a sum of squares neither overflows nor vanishes in float32
_CPU_BLOCK, _GPU_BLOCK = 2**17, 2**24  # elements; on a CPU a block stays in the cache


class Gap(NamedTuple):
    """How far a tensor is from another, in the elements that are finite in both."""

    largest: float = 0.0
    scale: float = 0.0  # the largest magnitude in the other
    relative: float = 0.0  # the ratio of their norms; for integers, the root of the share that differs
    nonfinite: int = 0  # the elements that are finite in only one of them

    @property
    def differs(self) -> bool:
        """Whether any element differs."""
        return bool(self.largest or self.nonfinite)


class _Block(NamedTuple):
    largest: float
    scale: float
    distance: float
    norm: float


NO_GAP = Gap()
_OTHER_SHAPE = Gap(largest=math.inf, scale=1.0, relative=1.0)


@cache
def epsilon(dtype: torch.dtype) -> float:
    """The distance from 1 to the next number; that of float32 for a dtype that does not round."""
    return float(torch.finfo(dtype if dtype.is_floating_point or dtype.is_complex else torch.float32).eps)


def gap_between(tensor: torch.Tensor, other: torch.Tensor) -> Gap:
    """The gap from `tensor` to `other`. Masks that both have are left out, unless there is nothing else."""
    if tensor.shape != other.shape:
        return _OTHER_SHAPE
    if not tensor.numel():
        return NO_GAP
    if not is_inexact(other):
        share = int((tensor.to(other.device) != other).sum()) / other.numel()
        return _OTHER_SHAPE._replace(relative=math.sqrt(share)) if share else NO_GAP
    values: list[_Block] = []
    masks: list[_Block] = []
    nonfinite = 0
    for ours, theirs in _blocks(tensor, other):
        block, lowest = _measured(ours, theirs)
        is_safe = _SAFE_SCALES[0] < block.scale < _SAFE_SCALES[1] or block.scale == block.largest == 0
        if lowest > MASK_LEVEL and is_safe and math.isfinite(block.distance):
            values.append(block)
        else:
            nonfinite += _measure_carefully(ours, theirs, values, masks)
    return _total(values or masks)._replace(nonfinite=nonfinite)


def _blocks(tensor: torch.Tensor, other: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Both as vectors of real numbers, on the other's device and in at least float32."""
    ours, theirs = (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in (tensor, other))
    has_same_order = ours.stride() == theirs.stride() and span_of(ours) == ours.numel()
    ours, theirs = (
        t.as_strided((t.numel(),), (1,)) if has_same_order else t.reshape(-1) for t in (ours, theirs)
    )
    size = _CPU_BLOCK if other.is_cpu else _GPU_BLOCK
    is_double = torch.float64 in (ours.dtype, theirs.dtype) and other.device.type != "mps"
    dtype = torch.float64 if is_double else torch.float32
    for start in range(0, len(ours), size):
        part = slice(start, start + size)
        yield ours[part].to(other.device).to(dtype), theirs[part].to(dtype)


def _measured(ours: torch.Tensor, theirs: torch.Tensor) -> tuple[_Block, float]:
    """A block's sizes and its lowest value, with one wait for the device."""
    difference = ours - theirs
    sizes = (
        *torch.aminmax(theirs),
        *torch.aminmax(difference),
        difference.dot(difference),
        theirs.dot(theirs),
    )
    lowest, highest, below, above, distance, norm = torch.stack(sizes).tolist()
    return _Block(max(-below, above), max(-lowest, highest), math.sqrt(distance), math.sqrt(norm)), lowest


def _measure_carefully(
    ours: torch.Tensor, theirs: torch.Tensor, values: list[_Block], masks: list[_Block]
) -> int:
    """Adds a block that has masks, extremes or NaN. Returns how many elements are finite on one side only."""
    are_close = (ours - theirs).abs() <= _SAME_MASK * theirs.abs()
    is_lowest = torch.minimum(ours, theirs) < _LOWEST_MASK
    masked = (ours <= MASK_LEVEL) & (theirs <= MASK_LEVEL) & (are_close | is_lowest)
    finite = ours.isfinite() & theirs.isfinite()
    for blocks, kept in ((values, finite & ~masked), (masks, finite & masked)):
        if kept.any():
            a, b = ours[kept], theirs[kept]
            # A power of two, so that dividing by it rounds nothing.
            unit = 2.0 ** (math.frexp(float(torch.maximum(a.abs(), b.abs()).max()))[1] - 1)
            blocks.append(_Block(*(size * unit for size in _measured(a / unit, b / unit)[0])))
    return int(((ours.isfinite() != theirs.isfinite()) & ~masked).sum())


def _total(blocks: Sequence[_Block]) -> Gap:
    if not blocks:
        return NO_GAP
    largest, scales, distances, norms = zip(*blocks, strict=True)
    distance, norm = math.hypot(*distances), math.hypot(*norms)
    relative = 1.0 if distance >= norm else distance / norm
    return Gap(max(largest), max(scales), relative if distance else 0.0)
