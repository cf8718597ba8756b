"""Ranks the groups of differences, and looks into the gravest: their cause and a reproduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opfinder.kernels.axes import AXES
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.explaining.causes import mechanisms
from opfinder.kernels.explaining.experiment import Investigation
from opfinder.kernels.explaining.reproduce import reproduce
from opfinder.kernels.explaining.shrink import shrink
from opfinder.kernels.explaining.triggers import trigger
from opfinder.kernels.measuring.measure import DifferenceGroup
from opfinder.kernels.options import RunOptions
from opfinder.kernels.pool import RunPool
from opfinder.kernels.results import VERDICTS, Axis, Finding
from opfinder.runtime.settings import SETTINGS, Setting

_MOST_EXPLAINED = 6
_MOST_POINTS = 300
_LARGEST_PLOTTED = 2**20


def _ranked(groups: Sequence[DifferenceGroup], judged: Sequence[Axis]) -> list[DifferenceGroup]:
    def order(group: DifferenceGroup) -> tuple[bool, int, bool, int]:
        worst = group.worst
        return (
            worst.axis not in judged,
            -VERDICTS.index(worst.verdict),
            not worst.ordinary,
            list(AXES).index(worst.axis),
        )

    return sorted(groups, key=order)


def findings(groups: Sequence[DifferenceGroup], pool: RunPool, options: RunOptions) -> list[Finding]:
    """A finding for each group, the gravest first. Those are given their causes and a reproduction."""
    found = []
    for position, group in enumerate(_ranked(groups, options.judged)):
        finding = Finding(group.worst, group.count, tuple(group.targets))
        # Every result is a little off the reference; that needs no explanation.
        matters = group.worst.axis in options.judged or group.worst.beyond
        if matters and (options.explain_all or position < _MOST_EXPLAINED):
            investigation = Investigation(case=group.case, trial=group.trial, found=group.worst, pool=pool)
            finding = _explained(finding, investigation)
        found.append(finding)
    return found


def _explained(finding: Finding, investigation: Investigation) -> Finding:
    trial, worst = investigation.trial, investigation.found
    small = shrink(_simplified(trial), worst, investigation.case.elementwise, investigation.pool.primary)
    shrunk = any(small.inputs[name].size < array.size for name, array in trial.inputs.items())
    needs_value = None if worst.ordinary and not worst.nonfinite else trigger(small, worst)
    reproduction = reproduce(small, shrunk) or reproduce(trial, shrunk=False)
    causes = list(mechanisms(investigation))
    if needs_value:
        causes.append(needs_value)
    return replace(
        finding,
        reproduction=reproduction,
        causes=tuple(causes),
        operators=_operators(trial),
        points=_points(trial),
    )


def _simplified(trial: Trial) -> Trial:
    """Leaves out of a reproduction each setting, and a second process, that makes no difference to it."""
    if not trial.is_live:
        return trial
    wanted = trial.difference()
    for setting in SETTINGS.values():
        simpler = _without(trial, setting)
        if simpler != trial and simpler.difference() == wanted:
            trial = simpler
    simpler = replace(trial, b=replace(trial.b, worker=trial.a.worker))
    both_on_cpu = trial.a.device == trial.b.device == "cpu"
    return simpler if both_on_cpu and simpler != trial and simpler.difference() == wanted else trial


def _without(trial: Trial, setting: Setting) -> Trial:
    return trial.with_sides(lambda side: side.with_settings(side.job.settings.without(setting)))


def gravest_trial(groups: Sequence[DifferenceGroup], judged: Sequence[Axis]) -> Trial | None:
    """The trial of the first finding, unless that is only the rounding that every result has."""
    trial = _ranked(groups, judged)[0].trial if groups else None
    return None if trial and trial.round_b else trial


def operators_by_device(
    groups: Sequence[DifferenceGroup], judged: Sequence[Axis]
) -> dict[str, Sequence[str]]:
    """What each device runs in the gravest finding. Of two sides on one device, the first counts."""
    if not groups:
        return {}
    trial = _ranked(groups, judged)[0].trial
    sides = (trial.a,) if trial.round_b else (trial.b, trial.a)
    return {side.device: side.operators(trial.inputs, trial.conditions) for side in sides if side.worker}


def _operators(trial: Trial) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The operators that only one side runs, where both run the same code on the same layout."""
    a, b = trial.a, trial.b
    if not trial.is_live or (a.job.code, a.job.setup) != (b.job.code, b.job.setup):
        return (), ()
    first, second = (side.operators(trial.inputs, trial.conditions) for side in (a, b))
    if not first or not second:
        return (), ()
    return tuple(op for op in first if op not in second), tuple(op for op in second if op not in first)


def _points(trial: Trial) -> tuple[tuple[float, float], ...]:
    """A sample of (magnitude, absolute error) for the report's plot."""
    outputs = trial.outputs()
    if not outputs or outputs[0].shape != outputs[1].shape:
        return ()
    with np.errstate(all="ignore"):
        a, b = (array.holding(array.data.reshape(-1)[:_LARGEST_PLOTTED]).values() * 1.0 for array in outputs)
        magnitude, error = np.abs(b), np.abs(a - b)
    plottable = np.flatnonzero((error > 0) & np.isfinite(error) & (magnitude > 0) & np.isfinite(magnitude))
    chosen = plottable[:: len(plottable) // _MOST_POINTS + 1]
    return tuple(zip(magnitude[chosen].tolist(), error[chosen].tolist(), strict=True))
