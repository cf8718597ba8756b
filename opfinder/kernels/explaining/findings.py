"""Ranks the groups of differences, and looks into the gravest: their cause and a reproduction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opfinder.kernels.comparing.measure import Group, Measurement
from opfinder.kernels.comparing.trial import Side, Trial
from opfinder.kernels.execution.bench import Bench
from opfinder.kernels.explaining.causes import Experiments, trigger
from opfinder.kernels.explaining.reproduce import reproduce
from opfinder.kernels.explaining.shrink import shrink
from opfinder.kernels.results import AXES, VERDICTS, Axis, Finding
from opfinder.model import Node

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
    measurement: Measurement,
    judged: Sequence[Axis],
    bench: Bench,
    reciprocal_kernel: Callable[[Side], Node | None],
) -> tuple[Finding, ...]:
    """`reciprocal_kernel` gives the line at which a side's kernel takes a reciprocal, if it has one."""
    found = []
    for position, group in enumerate(ranked(measurement.groups, judged)):
        finding = Finding(group.worst, group.count)
        # Every result is a little off the reference; that needs no explanation.
        if position < _MOST_EXPLAINED and (group.worst.axis in judged or group.worst.beyond):
            finding = _explain(group, measurement, bench, reciprocal_kernel)
        found.append(finding)
    return tuple(found)


def _explain(
    group: Group, measurement: Measurement, bench: Bench, reciprocal_kernel: Callable[[Side], Node | None]
) -> Finding:
    trial, worst = group.trial, group.worst
    experiments = Experiments(trial, worst, bench)
    mechanism = experiments.mechanism()
    if mechanism and experiments.reciprocal_side and worst.axis == "target":
        mechanism = replace(mechanism, node=reciprocal_kernel(experiments.reciprocal_side))

    def is_valid(smaller: Trial) -> bool:
        return not smaller.first_row or measurement.same_computation(smaller)

    small = shrink(_without_idle_settings(trial), worst, group.elementwise, is_valid)
    shrunk = any(small.inputs[name].size < array.size for name, array in trial.inputs.items())
    needs_value = None if worst.ordinary else trigger(small, worst)
    return Finding(
        worst,
        group.count,
        reproduce(small, shrunk) or reproduce(trial, shrunk=False),
        tuple(cause for cause in (mechanism, needs_value) if cause),
        _operators(trial),
        _points(trial),
    )


def _without_idle_settings(trial: Trial) -> Trial:
    """Leaves out of a reproduction each setting that makes no difference to it."""
    for name in ("threads", "mkldnn", "tf32") if trial.is_live else ():
        unset = {name: None}
        simpler = replace(trial, a=trial.a.with_settings(**unset), b=trial.b.with_settings(**unset))
        if simpler != trial and simpler.difference() == trial.difference():
            trial = simpler
    return trial


def _operators(trial: Trial) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The operators that only one side runs, where both run the same code on the same layout."""
    a, b = trial.a, trial.b
    if not trial.is_live or (a.job.code, a.job.setup) != (b.job.code, b.job.setup):
        return (), ()
    first, second = (
        replace(side, job=replace(side.job, inspect="operators"))
        .run(trial.inputs, trial.conditions)
        .operators
        for side in (a, b)
    )
    if not first or not second:
        return (), ()
    return tuple(op for op in first if op not in second), tuple(op for op in second if op not in first)


def _points(trial: Trial) -> tuple[tuple[float, float], ...]:
    outputs = trial.outputs()
    if not outputs or outputs[0].shape != outputs[1].shape:
        return ()
    a, b = (array.holding(array.data.reshape(-1)[:_LARGEST_PLOTTED]).values() * 1.0 for array in outputs)
    with np.errstate(all="ignore"):
        magnitude, error = np.abs(b), np.abs(a - b)
    plottable = np.flatnonzero((error > 0) & np.isfinite(error) & (magnitude > 0) & np.isfinite(magnitude))
    chosen = plottable[:: len(plottable) // _MOST_POINTS + 1]
    return tuple(zip(magnitude[chosen].tolist(), error[chosen].tolist(), strict=True))
