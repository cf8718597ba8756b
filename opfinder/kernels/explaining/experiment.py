"""What every experiment works with: the trial that differs, and a test of whether a change cures it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from opfinder.kernels.arrays import WIDER, Array, Arrays
from opfinder.kernels.cases import Case
from opfinder.kernels.comparing.trial import Side, Trial, reference_flaw
from opfinder.kernels.pool import RunPool
from opfinder.kernels.results import Comparison

# So few differing elements can vanish by chance, and an experiment is repeated on other inputs.
FEW = 16
REPEATS = 8
_LARGEST_PERMUTED = 2**14  # longer inputs are rotated, which is much faster


@dataclass(frozen=True, kw_only=True)
class Investigation:
    """A difference that is to be explained, and the workers to experiment on."""

    case: Case
    trial: Trial
    found: Comparison
    pool: RunPool

    def vanishes(self, changed: Trial) -> bool:
        """Whether the sides of a changed trial agree because of the change: without it, they differ again."""
        if not self._agrees(changed):
            return False
        control = self.trial.difference()
        return bool(control and control.differing)

    def _agrees(self, changed: Trial) -> bool:
        """Whether the sides of a trial agree, and not by chance."""
        difference = changed.difference()
        if difference is None or difference.differing:
            return False
        if self.found.differing >= FEW:
            return True
        if not changed.is_live:
            return False
        ran = False
        for inputs in _shuffles(changed.inputs):
            if repeat := replace(changed, inputs=inputs).difference():
                if repeat.differing:
                    return False
                ran = True
        return ran

    def reference_for(self, side: Side) -> Side | None:
        """The side's program in the highest precision; None if widening its inputs does not give that."""
        inputs = self.trial.inputs
        reference = side.in_highest_precision(inputs, self.pool.primary)
        calls = reference.calls(inputs, self.trial.conditions)
        is_wide = any(call.dtype in WIDER.values() for call in calls)
        return reference if is_wide and not reference_flaw(calls) else None


def _shuffles(inputs: Arrays) -> Iterator[Arrays]:
    def shuffled(array: Array, seed: int) -> Array:
        # One order for all operands of a size keeps an elementwise operator's pairs together.
        flat, rng = array.data.reshape(-1), np.random.default_rng(seed)
        is_long = array.size > _LARGEST_PERMUTED
        moved = np.roll(flat, rng.integers(array.size)) if is_long else flat[rng.permutation(array.size)]
        return Array(array.dtype, moved.reshape(array.shape))

    for seed in range(REPEATS):
        yield {name: shuffled(array, seed) for name, array in inputs.items()}
