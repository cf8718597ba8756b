"""Judges a call's own error: against float64 on the same inputs, with room for what rounding them can do."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import Final

import torch

from opfinder.scripts.results import Site, SiteKind
from opfinder.scripts.worker.calls import Call, UncheckedError, is_inexact
from opfinder.scripts.worker.gaps import Gap, epsilon, gap_between
from opfinder.scripts.worker.replaying import Widened

# Scores, in units of what rounding explains. docs/run-scripts.md has the measurements behind them.
SUSPECT: Final = 16
WRONG: Final = 64
# Factorisations whose vectors or pivots are one valid choice among several.
_NOT_UNIQUE = re.compile(r"_?(?:linalg_)?(?:svd|eigh?|qr|geqrf|lu\w*|ldl_factor\w*|lstsq)")


class Reference:
    """A call's outputs in float64, and how far rounding its inputs alone would move them."""

    def __init__(self, call: Call, widened: Widened) -> None:
        """Raises UncheckedError."""
        if _NOT_UNIQUE.fullmatch(call.traits.schema.name.base):
            raise UncheckedError("has more than one right result")
        self._call = call
        self._widened = widened
        self.outputs = widened.replay(call)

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
                outputs = self._widened.replay(_nudged(self._call, direction))
            except UncheckedError:  # such as a probability that left its range
                continue
            gaps = map(gap_between, outputs, self.outputs)
            moves = [max(move, gap.largest) for move, gap in zip(moves, gaps, strict=True)]
        return moves


def _nudged(call: Call, direction: int) -> Call:
    generator = torch.Generator().manual_seed(0)  # the script's own numbers must not move

    def nudged(tensor: torch.Tensor) -> torch.Tensor:
        if not is_inexact(tensor):
            return tensor
        signs = torch.randint(2, tensor.shape, generator=generator, dtype=torch.float64, device="cpu") * 2 - 1
        moved = tensor.cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)
        moved = moved * (1 + direction * signs * epsilon(tensor.dtype) / 2)
        return moved if tensor.device.type == "mps" else moved.to(tensor.device)

    return call.with_tensors(nudged)


def with_error(site: Site, kind: SiteKind, subject: str, gap: Gap, score: float) -> Site:
    """The site as a finding. `subject` says what is off, as in "cuda is off float64"."""
    text = (
        f"On the same inputs, {subject} by up to {gap.largest:.1e}, in values up to {gap.scale:.1e}. "
        f"That is {score:,.0f} times what rounding explains."
    )
    return replace(site, kind=kind, text=text, error=gap.largest / max(gap.scale, gap.largest))
