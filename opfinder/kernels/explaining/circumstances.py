"""Experiments on which code the two sides run: settings, loops, CPU levels and builds."""

from __future__ import annotations

from dataclasses import replace

from opfinder.kernels.axes import AXES
from opfinder.kernels.comparing.trial import Side, Trial
from opfinder.kernels.explaining.experiment import FEW, Investigation
from opfinder.kernels.results import Cause
from opfinder.runtime.compile_stages import INDUCTOR, SKIPPED_ROUNDING, describe_stage, first_stage
from opfinder.runtime.settings import COMPILE, MKLDNN, SETTINGS, THREADS, Setting

_RERUNS = 3
_LARGE_DROP = 20


def unsteady(investigation: Investigation) -> Cause | None:
    """Runs each side against itself."""
    trial = investigation.trial
    for side in (trial.a, trial.b):
        twice = replace(trial, a=side, b=side, first_row=False, round_b=False)
        if side.worker and any(_differs(twice) for _ in range(_RERUNS)):
            text = f"{side.worker.name} gives other bits from run to run."
            return Cause("unsteady", "not deterministic", text, side.device)
    return None


def compiler(investigation: Investigation) -> Cause | None:
    """Goes through the stages of torch.compile, to find the first whose bits are not the eager ones."""
    trial = investigation.trial
    backends = [side.job.settings.get(COMPILE) for side in (trial.a, trial.b)]
    if backends.count(None) != 1 or not _vanishes_without(investigation, COMPILE):
        return None
    is_first = backends[1] is None
    compiled, backend = (trial.a, backends[0]) if is_first else (trial.b, backends[1])

    def with_compiled(side: Side) -> Trial:
        return replace(trial, a=side) if is_first else replace(trial, b=side)

    def differs_with(stage: str) -> bool:
        return _differs(
            with_compiled(compiled.with_settings(compiled.job.settings.with_value(COMPILE, stage)))
        )

    stage = first_stage(str(backend), differs_with)
    text = f"The difference goes away without torch.compile. It first shows in {describe_stage(stage)}."
    rounding = replace(compiled, job=replace(compiled.job, keeps_roundings=True))
    if stage == INDUCTOR and investigation.vanishes(with_compiled(rounding)):
        text += f" {SKIPPED_ROUNDING}"
    return Cause(COMPILE.name, f"{COMPILE.summary} ({stage})", text)


def settings(investigation: Investigation) -> Cause | None:
    """Puts each setting at its plainest, and then the thread count and oneDNN together."""
    for setting in SETTINGS.values():
        if _vanishes_without(investigation, setting):
            text = f"The difference goes away {setting.when_plainest}."
            return Cause(setting.name, setting.summary, text, setting.device)
    for setting in SETTINGS.values():
        if setting.lowers_precision and (cause := _mostly_from(investigation, setting)):
            return cause
    if _vanishes_without(investigation, THREADS, MKLDNN):
        text = f"The difference goes away {THREADS.when_plainest} {MKLDNN.when_plainest}."
        return Cause("settings", f"{THREADS.summary} and {MKLDNN.summary}", text)
    return None


def _mostly_from(investigation: Investigation, setting: Setting) -> Cause | None:
    """Blames a lower precision if the error is far less without it. Summation order may still differ."""
    changed, found = _plainer(investigation.trial, setting), investigation.found
    if changed == investigation.trial or found.differing < FEW:
        return None
    left = changed.difference()
    if not left or left.max_abs * _LARGE_DROP >= found.max_abs:
        return None
    when = setting.when_plainest[0].upper() + setting.when_plainest[1:]
    text = f"{when} the error falls from {found.max_abs:.1e} to {left.max_abs:.1e}."
    return Cause(setting.name, setting.summary, text, setting.device)


def library_share(investigation: Investigation) -> Cause | None:
    """Finds a difference that oneDNN changes, but that is there without it too."""
    changed, found = _plainer(investigation.trial, MKLDNN), investigation.found
    left = changed.difference() if changed != investigation.trial else None
    if not left or not left.differing or (left.differing, left.max_abs) == (found.differing, found.max_abs):
        return None
    text = f"oneDNN plays a part: with it off, {left.differing:,} differ in place of {found.differing:,}."
    return Cause(MKLDNN.name, "partly oneDNN", text)


def scalar_loop(investigation: Investigation) -> Cause | None:
    """Compares strided elements with single ones, since both miss a CPU kernel's vector loop."""
    trial = investigation.trial
    if trial.a.device != "cpu" or not (trial.b.variant and trial.b.variant.avoids_vector_loop):
        return None
    variants = [variant for axis in AXES.values() for variant in axis.variants(investigation.case)]
    sides = [trial.a.with_variant(variant) for variant in variants if variant.avoids_vector_loop]
    if len(sides) < 2 or not investigation.vanishes(replace(trial, a=sides[0], b=sides[1])):
        return None
    if not _differs_plainly(trial):  # it was a library that took the contiguous case
        return None
    text = "The vector loop and the scalar loop disagree: stride 2 gives the bits of one element at a time."
    return Cause("vector", "vector vs scalar loop", text, "cpu")


def level(investigation: Investigation) -> Cause | None:
    """Blames the CPU levels of two workers, or moves one worker's trial to the level with no vectors."""
    trial = investigation.trial
    a, b = trial.a.worker, trial.b.worker
    if not (a and b and trial.a.device == trial.b.device == "cpu") or trial.round_b:
        return None
    first, second = a.default_environment.level, b.default_environment.level
    if a is not b:
        if first == second or a.target.python != b.target.python or not _differs_plainly(trial):
            return None
        text = f"The kernels built for the CPU levels {first} and {second} differ with all else equal."
        return Cause("level", "CPU level", text, "cpu")
    if first == "default" or AXES[investigation.found.axis].sides_are_code:  # not worth a worker's start
        return None
    plain = investigation.pool.at_default_level(a)
    moved = trial.with_sides(lambda side: replace(side, worker=plain))
    if not plain.available or not investigation.vanishes(moved):
        return None
    text = f"Vector and scalar code disagree: the difference is there at {first}, and not at cpu:default."
    return Cause("vector", "vector vs scalar loop", text, "cpu")


def build(investigation: Investigation) -> Cause | None:
    """Blames the versions of torch, if the sides differ in nothing else."""
    trial = investigation.trial
    a, b = trial.a.worker, trial.b.worker
    if not (a and b) or trial.round_b or trial.a.job.settings.device != trial.b.job.settings.device:
        return None
    first, second = a.default_environment, b.default_environment
    if first.level != second.level or first.torch == second.torch or not _differs_plainly(trial):
        return None
    text = f"torch {first.torch} and {second.torch} differ with all else equal."
    return Cause("build", "torch version", text)


def _vanishes_without(investigation: Investigation, *blamed: Setting) -> bool:
    changed = _plainer(investigation.trial, *blamed)
    return changed != investigation.trial and investigation.vanishes(changed)


def _differs_plainly(trial: Trial) -> bool:
    """Whether the sides still differ with every setting at its plainest."""
    return _differs(_plainer(trial, *SETTINGS.values()))


def _differs(trial: Trial) -> bool:
    difference = trial.difference()
    return bool(difference and difference.differing)


def _plainer(trial: Trial, *chosen: Setting) -> Trial:
    """`trial` with the chosen settings at their plainest, on each side that can change them."""

    def changed(side: Side) -> Side:
        for setting in chosen:
            if side.worker and setting.applies_to(side.device):
                side = side.with_settings(side.job.settings.with_value(setting, setting.plainest))
        return side

    return trial.with_sides(changed)
