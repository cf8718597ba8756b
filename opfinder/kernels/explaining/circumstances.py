"""Experiments on which code the two sides run: settings, loops, CPU levels and builds."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from opfinder.kernels.comparing.trial import Side, Trial
from opfinder.kernels.explaining.experiment import FEW, Lab
from opfinder.kernels.inputs.twins import ALONE, STRIDED, batches, layouts
from opfinder.kernels.results import Cause, CauseKind, Environment

_RERUNS = 3
_LARGE_DROP = 20


class _Setting(NamedTuple):
    device: str
    plainest: int | bool
    summary: str
    words: str


_SETTINGS: dict[CauseKind, _Setting] = {
    "threads": _Setting("cpu", 1, "thread count", "at one thread"),
    "mkldnn": _Setting("cpu", False, "oneDNN", "with oneDNN (mkldnn) off"),
    "tf32": _Setting("cuda", False, "TF32", "with TF32 off"),
}


def unsteady(lab: Lab) -> Cause | None:
    for side in (lab.trial.a, lab.trial.b):
        twice = replace(lab.trial, a=side, b=side, first_row=False, round_b=False)
        if side.runner and any(_differs(twice) for _ in range(_RERUNS)):
            text = f"{side.runner.target.name} gives other bits from run to run."
            return Cause("unsteady", "not deterministic", text, side.device)
    return None


def settings(lab: Lab) -> Cause | None:
    trial, found = lab.trial, lab.found
    for name, setting in _SETTINGS.items():
        changed = _plainer(trial, name)
        if changed != trial and lab.vanishes(changed):
            return Cause(name, setting.summary, f"The difference goes away {setting.words}.", setting.device)
    # Summation order still differs between devices without TF32, but by far less.
    changed = _plainer(trial, "tf32")
    left = changed.difference() if changed != trial and found.differing >= FEW else None
    if left and left.max_abs * _LARGE_DROP < found.max_abs:
        text = f"With TF32 off the error falls from {found.max_abs:.1e} to {left.max_abs:.1e}."
        return Cause("tf32", "TF32", text, "cuda")
    changed = _plainer(trial, "threads", "mkldnn")
    if changed != trial and lab.vanishes(changed):
        text = "The difference goes away at one thread with oneDNN (mkldnn) off."
        return Cause("settings", "thread count and oneDNN", text)
    return None


def library_share(lab: Lab) -> Cause | None:
    """For a difference that oneDNN changes, but that is there without it too."""
    changed, found = _plainer(lab.trial, "mkldnn"), lab.found
    left = changed.difference() if changed != lab.trial else None
    if not left or not left.differing or (left.differing, left.max_abs) == (found.differing, found.max_abs):
        return None
    text = f"oneDNN plays a part: with it off, {left.differing:,} differ in place of {found.differing:,}."
    return Cause("mkldnn", "partly oneDNN", text)


def scalar_loop(lab: Lab) -> Cause | None:
    """Strided elements and single ones both miss a CPU kernel's vector loop."""
    trial = lab.trial
    if trial.a.device != "cpu" or trial.b.name not in (STRIDED, ALONE):
        return None
    twins = [twin for twin in (*layouts(lab.case), *batches(lab.case)) if twin.b in (STRIDED, ALONE)]
    sides = [replace(trial.a, job=replace(trial.a.job, code=twin.code, setup=twin.setup)) for twin in twins]
    if len(sides) != 2 or not lab.vanishes(replace(trial, a=sides[0], b=sides[1])):
        return None
    if not _differs_plainly(trial):  # it was a library that took the contiguous case
        return None
    text = "The vector loop and the scalar loop disagree: stride 2 gives the bits of one element at a time."
    return Cause("vector", "vector vs scalar loop", text, "cpu")


def level(lab: Lab) -> Cause | None:
    trial = lab.trial
    a, b = trial.a, trial.b
    if not (a.runner and b.runner and a.device == b.device == "cpu") or trial.round_b:
        return None
    first, second = (environment.level for environment in _environments(trial))
    if a.runner is not b.runner:
        same_torch = a.runner.target.python == b.runner.target.python
        if first == second or not same_torch or not _differs_plainly(trial):
            return None
        text = f"The kernels built for the CPU levels {first} and {second} differ with all else equal."
        return Cause("level", "CPU level", text, "cpu")
    if first == "default" or lab.found.axis == "spelling":  # not worth the start of a worker
        return None
    plain = lab.bench.without_vectors(a.runner)
    moved = replace(trial, a=replace(a, runner=plain), b=replace(b, runner=plain))
    if not plain.report.available or not lab.vanishes(moved):
        return None
    text = f"Vector and scalar code disagree: the difference is there at {first}, and not at cpu:default."
    return Cause("vector", "vector vs scalar loop", text, "cpu")


def build(lab: Lab) -> Cause | None:
    trial = lab.trial
    if not trial.is_live or trial.round_b or trial.a.job.settings.device != trial.b.job.settings.device:
        return None
    first, second = _environments(trial)
    if first.level != second.level or first.torch == second.torch or not _differs_plainly(trial):
        return None
    return Cause(
        "build", "torch version", f"torch {first.torch} and {second.torch} differ with all else equal."
    )


def _environments(trial: Trial) -> list[Environment]:
    reports = (side.runner.report for side in (trial.a, trial.b) if side.runner)
    return [report.environment for report in reports if report.environment]


def _differs_plainly(trial: Trial) -> bool:
    """Whether the sides still differ with every setting at its plainest."""
    return _differs(_plainer(trial, *_SETTINGS))


def _differs(trial: Trial) -> bool:
    difference = trial.difference()
    return bool(difference and difference.differing)


def _plainer(trial: Trial, *names: CauseKind) -> Trial:
    """`trial` with the named settings at their plainest, on each side that can change them."""

    def changed(side: Side) -> Side:
        own = [name for name in names if _SETTINGS[name].device == side.device and side.runner]
        plainest: dict[str, Any] = {name: _SETTINGS[name].plainest for name in own}
        return side.with_settings(**plainest)

    return replace(trial, a=changed(trial.a), b=changed(trial.b))
