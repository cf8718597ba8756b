"""Measures a call's own error: against float64 on the same inputs, beside what rounding them can do."""

from __future__ import annotations

import re
from functools import cached_property

import torch

from opfinder.runtime.settings import TF32
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.tensors import is_inexact
from opfinder.scripts.limits import SUSPECT
from opfinder.scripts.replay.gaps import Gap, epsilon, gap_between
from opfinder.scripts.replay.recorder import UncheckedError
from opfinder.scripts.replay.replaying import Replayer, Widened

FLOAT64 = Widened(torch.float64)
# Factorisations whose vectors or pivots are one valid choice among several.
_NOT_UNIQUE = re.compile(r"_?(?:linalg_)?(?:svd|eigh?|qr|geqrf|lu\w*|ldl_factor\w*|lstsq)")
_MAY_USE_TF32 = re.compile(r"\w*(?:mm|convolution|rnn|dot_product)\w*")


def has_one_right_result(call: Call) -> bool:
    """Whether two correct kernels must agree on a call, up to rounding."""
    return not _NOT_UNIQUE.fullmatch(call.traits.base)


class Reference:
    """A call's outputs in float64, and how far rounding its inputs alone would move them."""

    def __init__(self, call: Call) -> None:
        """Raises UncheckedError."""
        self._call = call
        self.outputs = FLOAT64.replay(call)

    def score(self, position: int, dtype: torch.dtype, gap: Gap) -> float:
        """An output's largest error, in units of what rounding explains."""
        # Kernels may flush subnormals to zero. In float16 that loses gradients, and is worth a finding.
        flushed = 0.0 if dtype == torch.float16 else torch.finfo(dtype).smallest_normal
        explained = epsilon(dtype) * gap.scale + flushed
        if gap.largest > SUSPECT * explained:
            explained += self._sensitivities[position]
        return gap.largest / explained if explained else 0.0

    @cached_property
    def _sensitivities(self) -> list[float]:
        """Moves each input element by half a rounding step, up or down at random, and then the other way."""
        moves = [0.0] * len(self.outputs)
        for direction in (1, -1):
            try:
                outputs = FLOAT64.replay(_nudged(self._call, direction))
            except UncheckedError:  # such as a probability that left its range
                continue
            gaps = map(gap_between, outputs, self.outputs)
            moves = [max(move, gap.largest) for move, gap in zip(moves, gaps, strict=True)]
        return moves


def _nudged(call: Call, direction: int) -> Call:
    generator = torch.Generator().manual_seed(0)  # the job's own numbers must not move

    def nudged(tensor: torch.Tensor) -> torch.Tensor:
        if not is_inexact(tensor):
            return tensor
        wide = FLOAT64.wide_copy(tensor)
        signs = torch.randint(2, tensor.shape, generator=generator, dtype=torch.int8, device="cpu") * 2 - 1
        return torch.addcmul(wide, wide, signs.to(wide.device), value=direction * epsilon(tensor.dtype) / 2)

    return call.with_tensors(nudged)


def may_use_tf32(call: Call, device_types: set[str]) -> bool:
    """Whether a call on one of these devices may round its float32 operands to TF32."""
    is_single = any(tensor.dtype == torch.float32 for tensor in call.tensors)
    return "cuda" in device_types and is_single and bool(_MAY_USE_TF32.fullmatch(call.traits.base))


def without_tf32(call: Call, replayer: Replayer) -> list[torch.Tensor]:
    """A call's outputs with TF32 off. Raises UncheckedError."""
    with TF32.apply(False):
        return replayer.replay(call)
