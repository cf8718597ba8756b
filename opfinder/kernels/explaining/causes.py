"""Looks for the cause of a difference by experiment. What no experiment supports is not said."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from opfinder.kernels.explaining import arithmetic, circumstances
from opfinder.kernels.explaining.experiment import Investigation
from opfinder.kernels.results import Cause
from opfinder.runtime.settings import SETTINGS

Experiment = Callable[[Investigation], Cause | None]

# The first that holds in each group is stated. These explain a difference on their own:
_COMPLETE = (
    circumstances.unsteady,
    arithmetic.rounded_scalar,  # first, because in float16 a reciprocal can undo the rounding by chance
    arithmetic.reciprocal,
    arithmetic.rounded_reciprocal,
)
# and these say which code is at work, and how its arithmetic differs.
_WHERE = (
    circumstances.compiler,
    circumstances.settings,
    circumstances.scalar_loop,
    circumstances.level,
    circumstances.build,
)
_HOW = (arithmetic.single_rounding, arithmetic.partial_results)


def mechanisms(investigation: Investigation) -> Iterator[Cause]:
    """The causes that lie in the code that ran, and not in its inputs."""
    if investigation.found.mismatch:
        return
    if cause := _first_cause(_COMPLETE, investigation):
        yield cause
        return
    for group in (_WHERE, (circumstances.library_share,), _HOW):
        if cause := _first_cause(group, investigation):
            yield cause
            if cause.kind in SETTINGS and (
                SETTINGS[cause.kind].lowers_precision or SETTINGS[cause.kind].changes_dtype
            ):
                return  # that says how, too


def _first_cause(experiments: Sequence[Experiment], investigation: Investigation) -> Cause | None:
    for experiment in experiments:
        if cause := experiment(investigation):
            return cause
    return None
