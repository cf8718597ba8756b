"""Experiments on the inputs: which kind of value a grave difference needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opfinder.kernels.arrays import FLOATS, WIDER, Array, Arrays, Values, is_inexact, real_dtype
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.results import Cause, Difference

_STAND_IN = 1.5
_SPECIAL_VALUES: dict[str, Callable[[Values, str], Values]] = {
    "-0.0": lambda values, _: (values == 0) & np.signbit(values),
    "NaN": lambda values, _: np.isnan(values),
    "infinity": lambda values, _: np.isinf(values),
    "a subnormal": lambda values, dtype: (values != 0) & (np.abs(values) < FLOATS[dtype].smallest_normal),
    "a huge value": lambda values, dtype: (
        np.isfinite(values) & (np.abs(values) > FLOATS[dtype].largest ** 0.5)
    ),
    "zero": lambda values, _: values == 0,
}


def trigger(trial: Trial, found: Difference) -> Cause | None:
    """The kind of value that a difference needs. `trial` is shrunk, so that it holds little else."""
    if not trial.is_live or found.mismatch or not (found.beyond or found.zero_signs):
        return None
    return _overflow(trial, found) or _ties(trial) or _special_value(trial)


def _overflow(trial: Trial, found: Difference) -> Cause | None:
    narrow = {name: array for name, array in trial.inputs.items() if array.dtype in WIDER}
    if (
        not found.nonfinite
        or trial.round_b
        or not all(np.isfinite(a.values()).all() for a in narrow.values())
    ):
        return None
    if not _cures(trial, {name: Array.of(a.values(), WIDER[a.dtype]) for name, a in narrow.items()}):
        return None
    dtype = next(iter(narrow.values())).dtype
    text = (
        f"A value on the way leaves the range of {dtype}: with the same inputs in {WIDER[dtype]}, they agree."
    )
    return Cause("range", "overflow or underflow", text)


def _ties(trial: Trial) -> Cause | None:
    outputs = trial.outputs()
    if not outputs or outputs[0].dtype != "int64":
        return None
    floats = {name: array.values() for name, array in trial.inputs.items() if array.dtype in FLOATS}
    # A kernel may also order NaNs, or the two zeros, in its own way; that is not a tie.
    tied = [name for name, values in floats.items() if len(np.unique(values)) < values.size]
    if any(np.isnan(floats[name]).any() for name in tied):
        return None
    if not _cures(trial, {name: _ranks(trial.inputs[name]) for name in tied}):
        return None
    return Cause("ties", "ties", "Ties are broken differently: with equal values made distinct, it is gone.")


def _special_value(trial: Trial) -> Cause | None:
    for words, matches in _SPECIAL_VALUES.items():
        changes = {}
        for name, array in trial.inputs.items():
            if is_inexact(array.dtype):
                dtype = real_dtype(array.dtype)
                parts = array.values().reshape(-1).view(np.float64)
                if (special := matches(parts, dtype)).any():
                    data = Array.of(np.where(special, _STAND_IN, parts), dtype).data
                    changes[name] = array.holding(data.view(array.data.dtype).reshape(array.shape))
        if _cures(trial, changes):
            return Cause(
                "value", words, f"It takes {words} in the input: with {_STAND_IN} in its place, it is gone."
            )
    return None


def _cures(trial: Trial, changes: Arrays) -> bool:
    left = replace(trial, inputs={**trial.inputs, **changes}).difference() if changes else None
    return bool(left and not left.beyond and not left.zero_signs)


def _ranks(array: Array) -> Array:
    order = np.argsort(np.argsort(array.values().reshape(-1), kind="stable"))
    return Array.of(order.reshape(array.shape), array.dtype)
