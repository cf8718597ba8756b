"""Ranks the groups of differences, and looks into the gravest: their cause and a reproduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opfinder.kernels.comparing.measure import Group, Measurement
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.explaining.causes import mechanisms
from opfinder.kernels.explaining.experiment import Lab
from opfinder.kernels.explaining.reproduce import reproduce
from opfinder.kernels.explaining.shrink import shrink
from opfinder.kernels.explaining.triggers import trigger
from opfinder.kernels.results import AXES, VERDICTS, Axis, Finding
from opfinder.runtime.pool import Bench

_MOST_EXPLAINED = 6
_MOST_POINTS = 300
_LARGEST_PLOTTED = 2**20


def ranked(groups: Sequence[Group], judged: Sequence[Axis]) -> list[Group]:
    def order(group: Group) -> tuple[object, ...]:
        worst = group.worst
        return (
            worst.axis not in judged,
            -VERDICTS.index(worst.verdict),
            not worst.ordinary,
            AXES.index(worst.axis),
        )

    return sorted(groups, key=order)


def findings(
    measurement: Measurement, judged: Sequence[Axis], bench: Bench, explain_all: bool
) -> list[Finding]:
    found = []
    for position, group in enumerate(ranked(measurement.groups, judged)):
        finding = Finding(group.worst, group.count, tuple(group.targets))
        # Every result is a little off the reference; that needs no explanation.
        if (explain_all or position < _MOST_EXPLAINED) and (group.worst.axis in judged or group.worst.beyond):
            finding = _explained(finding, Lab(group.case, group.trial, group.worst, bench), measurement)
        found.append(finding)
    return found


def _explained(finding: Finding, lab: Lab, measurement: Measurement) -> Finding:
    trial, worst = lab.trial, lab.found

    def is_valid(smaller: Trial) -> bool:
        return not smaller.first_row or measurement.same_computation(smaller)

    small = shrink(_simplified(trial), worst, lab.case.elementwise, is_valid)
    shrunk = any(small.inputs[name].size < array.size for name, array in trial.inputs.items())
    needs_value = None if worst.ordinary and not worst.nonfinite else trigger(small, worst)
    return replace(
        finding,
        reproduction=reproduce(small, shrunk) or reproduce(trial, shrunk=False),
        causes=(*mechanisms(lab), *filter(None, [needs_value])),
        operators=_operators(trial),
        points=_points(trial),
    )


def _simplified(trial: Trial) -> Trial:
    """Leaves out of a reproduction each setting, and a second process, that makes no difference to it."""
    if not trial.is_live:
        return trial
    wanted = trial.difference()
    for name in ("threads", "mkldnn", "tf32"):
        unset = {name: None}
        simpler = replace(trial, a=trial.a.with_settings(**unset), b=trial.b.with_settings(**unset))
        if simpler != trial and simpler.difference() == wanted:
            trial = simpler
    simpler = replace(trial, b=replace(trial.b, runner=trial.a.runner))
    both_on_cpu = trial.a.device == trial.b.device == "cpu"
    return simpler if both_on_cpu and simpler != trial and simpler.difference() == wanted else trial


def operators_by_device(measurement: Measurement, judged: Sequence[Axis]) -> dict[str, Sequence[str]]:
    """What each device runs in the gravest finding."""
    return {
        side.device: side.operators(group.trial.inputs, group.trial.conditions)
        for group in ranked(measurement.groups, judged)[:1]
        for side in (group.trial.b, group.trial.a)
        if side.runner and not (group.trial.round_b and side is group.trial.b)
    }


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
    outputs = trial.outputs()
    if not outputs or outputs[0].shape != outputs[1].shape:
        return ()
    with np.errstate(all="ignore"):
        a, b = (array.holding(array.data.reshape(-1)[:_LARGEST_PLOTTED]).values() * 1.0 for array in outputs)
        magnitude, error = np.abs(b), np.abs(a - b)
    plottable = np.flatnonzero((error > 0) & np.isfinite(error) & (magnitude > 0) & np.isfinite(magnitude))
    chosen = plottable[:: len(plottable) // _MOST_POINTS + 1]
    return tuple(zip(magnitude[chosen].tolist(), error[chosen].tolist(), strict=True))
