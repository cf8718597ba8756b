"""Looks for the cause of a difference by experiment. What no experiment supports is not said."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.kernels.explaining import arithmetic, circumstances
from opfinder.kernels.explaining.experiment import Lab
from opfinder.kernels.results import Cause

# The first that holds in each group is stated. These explain a difference on their own:
_COMPLETE = (
    circumstances.unsteady,
    arithmetic.rounded_scalar,  # first, because in float16 a reciprocal can undo the rounding by chance
    arithmetic.reciprocal,
    arithmetic.rounded_reciprocal,
)
# and these say which code is at work, and how its arithmetic differs.
_WHERE = (circumstances.settings, circumstances.scalar_loop, circumstances.level, circumstances.build)
_HOW = (arithmetic.single_rounding, arithmetic.partial_results)


def mechanisms(lab: Lab) -> Iterator[Cause]:
    if lab.found.mismatch:
        return
    for group in (_COMPLETE, _WHERE, (circumstances.library_share,), _HOW):
        if cause := next((cause for experiment in group if (cause := experiment(lab))), None):
            yield cause
            if group is _COMPLETE or cause.kind == "tf32":  # TF32 says how, too
                return
