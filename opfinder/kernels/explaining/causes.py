"""Looks for the cause of a difference by experiment. What no experiment supports is not said."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opfinder.kernels.arrays import FLOATS, Array, Values
from opfinder.kernels.comparing.trial import Side, Trial
from opfinder.kernels.execution.bench import Bench, Inputs
from opfinder.kernels.inputs.spellings import times_reciprocal
from opfinder.kernels.programs import syntax
from opfinder.kernels.results import Cause, Difference

# So few differing elements can vanish by chance, and the experiment is repeated on shuffled inputs.
_FEW = 16
_SHUFFLES = 6
_REPEATS = 3
_LARGE_DROP = 20
# Setting, the device that has it, its plainest value, and that in words.
_PLAIN_SETTINGS = (
    ("threads", "cpu", 1, "at one thread"),
    ("mkldnn", "cpu", False, "with oneDNN (mkldnn) off"),
    ("tf32", "cuda", False, "with TF32 off"),
)
_SPECIAL_VALUES: dict[str, Callable[[Values, str], Values]] = {
    "-0.0": lambda values, _: (values == 0) & np.signbit(values),
    "NaN": lambda values, _: np.isnan(values),
    "infinity": lambda values, _: np.isinf(values),
    "a subnormal": lambda values, dtype: (values != 0) & (np.abs(values) < FLOATS[dtype].smallest_normal),
    "a huge value": lambda values, dtype: (
        np.isfinite(values) & (np.abs(values) > FLOATS[dtype].largest ** 0.5)
    ),
}


class Experiments:
    def __init__(self, trial: Trial, found: Difference, bench: Bench) -> None:
        self._trial, self._found, self._bench = trial, found, bench
        self.reciprocal_side: Side | None = None  # the side that was shown to multiply by a reciprocal

    def mechanism(self) -> Cause | None:
        """The first that holds, from the most specific to the most general."""
        experiments = [self._reciprocal]
        if self._trial.is_live and not self._found.mismatch:
            experiments = [self._unsteady, self._reciprocal, self._inexact_reciprocal, self._scalar_rounding]
            experiments += [self._settings, self._level, self._build]
        return next((cause for experiment in experiments if (cause := experiment())), None)

    def _unsteady(self) -> Cause | None:
        for side in (self._trial.a, self._trial.b):
            twice = replace(self._trial, a=side, b=side, first_row=False, round_b=False)
            if any((difference := twice.difference()) and difference.differing for _ in range(_REPEATS)):
                assert side.runner
                return Cause("unsteady", f"{side.runner.target.name} gives other bits from run to run.")
        return None

    def _reciprocal(self) -> Cause | None:
        trial = self._trial
        if trial.round_b or trial.first_row:
            return None
        for own, other in ((trial.a, trial.b), (trial.b, trial.a)):
            for code in dict.fromkeys(
                times_reciprocal(own.job.code, of_tensors=every) for every in (False, True)
            ):
                is_new = own.runner and code not in (own.job.code, other.job.code)
                if is_new and self._vanishes(replace(trial, a=own.with_code(code), b=other)):
                    self.reciprocal_side = other
                    place = f" on {own.name}" if own.runner is not other.runner else ""
                    text = (
                        f"{other.name} multiplies by the reciprocal: its bits equal those of {code}{place}."
                    )
                    return Cause("reciprocal", text)
        return None

    def _inexact_reciprocal(self) -> Cause | None:
        trial = self._trial
        if trial.a.job.code == trial.b.job.code or times_reciprocal(trial.a.job.code) != trial.b.job.code:
            return None
        code = syntax.rewrite(trial.a.job.code, _divided_by_power_of_two)
        if self._vanishes(
            replace(trial, a=trial.a.with_code(code), b=trial.b.with_code(times_reciprocal(code)))
        ):
            text = (
                f"The reciprocal is rounded before it multiplies: for {code}, where it is exact, they agree."
            )
            return Cause("rounded-reciprocal", text)
        return None

    def _scalar_rounding(self) -> Cause | None:
        trial = self._trial
        dtype = next((array.dtype for array in trial.inputs.values() if array.dtype in FLOATS), "float64")
        a, b = (
            side.with_code(syntax.with_scalars(side.job.code, lambda x: float(Array.of(x, dtype).values())))
            for side in (trial.a, trial.b)
        )
        if a.job.code != trial.a.job.code and self._vanishes(replace(trial, a=a, b=b)):
            text = f"One side rounds the scalar to {dtype} first: with a scalar that {dtype} holds exactly, they agree."
            return Cause("scalar-rounding", text)
        return None

    def _settings(self) -> Cause | None:
        for name, _, _, words in _PLAIN_SETTINGS:
            changed = plainer(self._trial, name)
            if changed != self._trial and self._vanishes(changed):
                return Cause(name, f"The difference goes away {words}.")
        # Summation order still differs between devices without TF32, but by far less.
        changed = plainer(self._trial, "tf32")
        left = changed.difference() if changed != self._trial and self._found.differing >= _FEW else None
        if left and left.max_abs * _LARGE_DROP < self._found.max_abs:
            return Cause(
                "tf32", f"With TF32 off the error falls from {self._found.max_abs:.1e} to {left.max_abs:.1e}."
            )
        if self._vanishes(plainer(self._trial, "threads", "mkldnn")):
            return Cause("settings", "The difference goes away at one thread with oneDNN (mkldnn) off.")
        return None

    def _level(self) -> Cause | None:
        a, b = self._trial.a, self._trial.b
        assert a.runner and b.runner
        environments = [side.report.environment for side in (a.runner, b.runner)]
        levels = [environment.level for environment in environments if environment]
        on_cpu = a.job.settings.device == b.job.settings.device == "cpu"
        if not on_cpu or set(levels) == {"default"} or self._trial.round_b:
            return None
        if a.runner is b.runner:
            if a.job.code != b.job.code and not self._trial.b.job.code.startswith("torch.cat(["):
                return None  # two spellings; not worth the start of a worker
            plain = self._bench.without_vectors(a.runner)
            moved = replace(self._trial, a=replace(a, runner=plain), b=replace(b, runner=plain))
            if plain.report.available and self._vanishes(moved):
                text = f"Vector and scalar code disagree: the difference is there at {levels[0]}, and not at cpu:default."
                return Cause("vector", text)
        elif (
            levels[0] != levels[1]
            and self._only_process_matters()
            and a.runner.target.python == b.runner.target.python
        ):
            text = f"The CPU level: the kernels built for {levels[0]} and for {levels[1]} differ with all else equal."
            return Cause("level", text)
        return None

    def _build(self) -> Cause | None:
        a, b = self._trial.a, self._trial.b
        first, second = (side.runner.report.environment if side.runner else None for side in (a, b))
        same_device = a.job.settings.device == b.job.settings.device
        if not (
            first and second and same_device and first.level == second.level and first.torch != second.torch
        ):
            return None
        text = f"The build: torch {first.torch} and {second.torch} differ with all else equal."
        return Cause("build", text) if self._only_process_matters() else None

    def _only_process_matters(self) -> bool:
        """Whether the sides differ under the same settings."""
        difference = plainer(self._trial, "threads", "mkldnn", "tf32").difference()
        return bool(difference and difference.differing)

    def _vanishes(self, changed: Trial) -> bool:
        difference = changed.difference()
        if difference is None or difference.differing:
            return False
        if self._found.differing >= _FEW:
            return True
        if not changed.is_live:
            return False
        repeats = [replace(changed, inputs=inputs).difference() for inputs in _shuffles(changed.inputs)]
        ran = [repeat for repeat in repeats if repeat]
        return bool(ran) and not any(repeat.differing for repeat in ran)


def plainer(trial: Trial, *names: str) -> Trial:
    """`trial` with the named settings at their plainest, on each side that has them."""

    def changed(side: Side) -> Side:
        device = side.job.settings.device_type
        settings: dict[str, Any] = {
            n: value for n, on, value, _ in _PLAIN_SETTINGS if n in names and on == device
        }
        return side.with_settings(**settings)

    return replace(trial, a=changed(trial.a), b=changed(trial.b))


def trigger(trial: Trial, found: Difference) -> Cause | None:
    """The kind of value without which a shrunk trial's grave difference is gone."""
    if not trial.is_live or not (found.beyond or found.zero_signs):
        return None
    floats = {name: array for name, array in trial.inputs.items() if array.dtype in FLOATS}

    def cures(changes: Inputs) -> bool:
        if all(np.array_equal(changes[name].data, floats[name].data, equal_nan=True) for name in changes):
            return False
        left = replace(trial, inputs={**trial.inputs, **changes}).difference()
        return bool(left and not left.beyond and not left.zero_signs)

    for words, matches in _SPECIAL_VALUES.items():
        ordinary = {n: np.where(matches(a.values(), a.dtype), 1.5, a.values()) for n, a in floats.items()}
        if cures({name: Array.of(values, floats[name].dtype) for name, values in ordinary.items()}):
            return Cause("value", f"It takes {words} in the input: with 1.5 in its place, it is gone.")
    outputs = trial.outputs()
    tied = {name: a for name, a in floats.items() if len(np.unique(a.values())) < a.size}
    if outputs and outputs[0].dtype == "int64" and cures({name: _ranks(a) for name, a in tied.items()}):
        return Cause(
            "ties", "Ties are broken differently: with equal values made distinct, the indices agree."
        )
    return None


def _ranks(array: Array) -> Array:
    order = np.argsort(np.argsort(array.values().reshape(-1), kind="stable"))
    return Array.of(order.reshape(array.shape), array.dtype)


def _shuffles(inputs: Inputs) -> Iterator[Inputs]:
    for seed in range(_SHUFFLES):
        # One order for all operands of a size keeps an elementwise operator's pairs together.
        orders = {name: np.random.RandomState(seed).permutation(array.size) for name, array in inputs.items()}
        yield {
            name: array.holding(array.data.reshape(-1)[orders[name]].reshape(array.shape))
            for name, array in inputs.items()
        }


def _divided_by_power_of_two(node: ast.AST) -> str | None:
    operation = syntax.operation(node)
    if not operation or not isinstance(operation.symbol, ast.Div):
        return None
    divisor = syntax.number(operation.operands[1])
    if not divisor or not math.isfinite(divisor):
        return None
    return f"({ast.unparse(operation.operands[0])}) / {2 ** round(math.log2(abs(divisor)))}"
