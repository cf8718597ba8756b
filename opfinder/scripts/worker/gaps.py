"""Sizes the difference between two tensors, in few passes over their memory."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import torch

from opfinder.scripts.worker.calls import is_inexact

# Masks are filled with -1e4, -1e9 or the dtype's lowest value, and would drown the other elements.
MASK_LEVEL = -9e3
_SAFE_SCALES = (1e-12, 1e15)  # between them, a sum of squares neither overflows nor vanishes in float32


class Gap(NamedTuple):
    """How far a tensor is from another, in the elements that are finite in both."""

    largest: float = 0.0
    scale: float = 0.0  # the largest magnitude in the other
    relative: float = 0.0  # the ratio of their norms; for integers, the root of the share that differs
    nonfinite: int = 0  # the elements that are finite in only one of them

    @property
    def differs(self) -> bool:
        return bool(self.largest or self.nonfinite)


NO_GAP = Gap()
_OTHER_SHAPE = Gap(largest=math.inf, scale=1.0, relative=1.0)


@cache
def epsilon(dtype: torch.dtype) -> float:
    """The distance from 1 to the next number; that of float32 for a dtype that does not round."""
    return float(torch.finfo(dtype if dtype.is_floating_point or dtype.is_complex else torch.float32).eps)


def gap_between(tensor: torch.Tensor, other: torch.Tensor) -> Gap:
    if tensor.shape != other.shape:
        return _OTHER_SHAPE
    if not tensor.numel():
        return NO_GAP
    tensor = tensor.to(other.device)
    if not is_inexact(other):
        share = int((tensor != other).sum()) / other.numel()
        return _OTHER_SHAPE._replace(relative=math.sqrt(share)) if share else NO_GAP
    tensor, other = _as_real(tensor), _as_real(other)
    lowest, highest = map(float, torch.aminmax(other))
    scale = max(-lowest, highest)
    if lowest > MASK_LEVEL and _SAFE_SCALES[0] < scale < _SAFE_SCALES[1]:
        gap = _finite_gap(tensor, other, scale)
        if math.isfinite(gap.relative):
            return gap
    return _careful_gap(tensor.cpu().double(), other.cpu().double())


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def _finite_gap(tensor: torch.Tensor, other: torch.Tensor, scale: float) -> Gap:
    # Converting first and subtracting in place is quicker than a subtraction of mixed dtypes.
    difference = tensor.to(torch.promote_types(tensor.dtype, other.dtype), copy=True).sub_(other)
    lowest, highest = map(float, torch.aminmax(difference))
    if lowest == highest == 0:
        return NO_GAP
    size, norm = _norm(difference), _norm(other)
    return Gap(max(-lowest, highest), scale, size / max(norm, size) if size else 0.0)


def _norm(tensor: torch.Tensor) -> float:
    flat = tensor.reshape(-1)
    return math.sqrt(float(torch.dot(flat, flat)))


def _careful_gap(tensor: torch.Tensor, other: torch.Tensor) -> Gap:
    masked = (tensor <= MASK_LEVEL) & (other <= MASK_LEVEL)
    nonfinite = int(((tensor.isfinite() != other.isfinite()) & ~masked).sum())
    kept = tensor.isfinite() & other.isfinite()
    if (kept & ~masked).any():  # else they are values, and no mask
        kept &= ~masked
    tensor, other = tensor[kept], other[kept]
    unit = float(torch.maximum(tensor.abs(), other.abs()).max()) if other.numel() else 0.0
    if not unit:
        return Gap(nonfinite=nonfinite)
    gap = _finite_gap(tensor / unit, other / unit, scale=1.0)
    return Gap(gap.largest * unit, float(other.abs().max()), gap.relative, nonfinite)
