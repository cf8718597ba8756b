"""What every experiment works with: the trial that differs, and a test of whether a change cures it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.execution.bench import Bench, Inputs
from opfinder.kernels.inputs.cases import Case
from opfinder.kernels.results import Comparison

# So few differing elements can vanish by chance, and an experiment is repeated on other inputs.
FEW = 16
REPEATS = 8


@dataclass(frozen=True)
class Lab:
    case: Case
    trial: Trial
    found: Comparison
    bench: Bench

    def vanishes(self, changed: Trial) -> bool:
        difference = changed.difference()
        if difference is None or difference.differing:
            return False
        if self.found.differing >= FEW:
            return True
        if not changed.is_live:
            return False
        repeats = (replace(changed, inputs=inputs).difference() for inputs in _shuffles(changed.inputs))
        differing = [repeat.differing for repeat in repeats if repeat]
        return bool(differing) and not any(differing)


def _shuffles(inputs: Inputs) -> Iterator[Inputs]:
    for seed in range(REPEATS):
        # One order for all operands of a size keeps an elementwise operator's pairs together.
        orders = {
            array.size: np.random.default_rng(seed).permutation(array.size) for array in inputs.values()
        }
        yield {
            name: array.holding(array.data.reshape(-1)[orders[array.size]].reshape(array.shape))
            for name, array in inputs.items()
        }
