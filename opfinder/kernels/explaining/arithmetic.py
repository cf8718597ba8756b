"""Experiments on how the two sides compute: reciprocals, scalars, and where they round."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opfinder.kernels.arrays import FLOATS, WIDER, Array, is_inexact
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.explaining.experiment import FEW, REPEATS, Investigation
from opfinder.kernels.inputs import values
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.division import divided_by_powers_of_two, times_reciprocal
from opfinder.kernels.results import Cause

_MANY_ROUNDINGS = 64


def reciprocal(investigation: Investigation) -> Cause | None:
    """Has one side multiply by the reciprocal, to see whether that gives the other's bits."""
    trial = investigation.trial
    if trial.round_b or trial.first_row:
        return None
    for own, other in ((trial.a, trial.b), (trial.b, trial.a)):
        if not own.worker:
            continue
        for product in _as_products(own.job.code):
            changed = replace(trial, a=own.with_code(product), b=other)
            if product != other.job.code and investigation.vanishes(changed):
                place = "" if own.worker is other.worker else f" on {own.name}"
                text = (
                    f"{other.name} multiplies by the reciprocal: its bits equal those of `{product}`{place}."
                )
                # Python itself turns `3 / x` into a product, with no help from the kernel.
                in_kernel = times_reciprocal(other.job.code) != other.job.code
                return Cause("reciprocal", "reciprocal", text, other.device if in_kernel else None)
    return None


def _as_products(code: str) -> list[str]:
    """The ways to write the divisions of `code` as products; none if it has no division."""
    # A kernel may take the reciprocal before it rounds the scalar, or after.
    quotients = (code, _with_rounded_scalars(code, "float32"))
    products = [*map(times_reciprocal, quotients), times_reciprocal(code, of_tensors=True)]
    return [product for product in dict.fromkeys(products) if product not in quotients]


def rounded_reciprocal(investigation: Investigation) -> Cause | None:
    """Repeats `x / 3` against `x * (1 / 3)` with a divisor whose reciprocal is exact."""
    trial = investigation.trial
    if trial.a.job.code == trial.b.job.code or times_reciprocal(trial.a.job.code) != trial.b.job.code:
        return None
    code = divided_by_powers_of_two(trial.a.job.code)
    exact = replace(trial, a=trial.a.with_code(code), b=trial.b.with_code(times_reciprocal(code)))
    if not investigation.vanishes(exact):
        return None
    text = f"The reciprocal is rounded before it multiplies: for `{code}`, where it is exact, they agree."
    return Cause("rounded-reciprocal", "rounded reciprocal", text)


def rounded_scalar(investigation: Investigation) -> Cause | None:
    """Repeats the trial with scalars that the tensors' dtype holds exactly."""
    trial = investigation.trial
    dtype = _float_dtype(trial)
    rounded = trial.with_sides(lambda side: side.with_code(_with_rounded_scalars(side.job.code, dtype)))
    if not trial.is_live or rounded.a.job.code == trial.a.job.code or not investigation.vanishes(rounded):
        return None
    text = f"One side rounds the scalar to {dtype} first: with one that {dtype} holds exactly, they agree."
    return Cause("scalar-rounding", "rounded scalar", text)


def single_rounding(investigation: Investigation) -> Cause | None:
    """Checks whether a side's bits are those of the exact result, rounded once."""
    trial, found = investigation.trial, investigation.found
    dtype = found.result_dtype
    if trial.round_b or trial.first_row or found.differing < FEW:
        return None
    if dtype not in FLOATS or dtype not in WIDER:
        return None
    if found.nonfinite or not 0 < found.max_scaled <= _MANY_ROUNDINGS * FLOATS[dtype].epsilon:
        return None  # not the work of rounding
    for side in (trial.a, trial.b):
        for code in dict.fromkeys((side.job.code, _with_rounded_scalars(side.job.code, "float32"))):
            exact = investigation.reference_for(side.with_code(code))
            if exact and investigation.vanishes(replace(trial, a=side, b=exact, round_b=True)):
                text = (
                    f"{side.name} rounds only once, as a fused multiply-add or a wider accumulator does: "
                    f"its bits equal the float64 result rounded to {dtype}."
                )
                return Cause("single-rounding", "one rounding or several", text)
    return None


def partial_results(investigation: Investigation) -> Cause | None:
    """Tells rounding along the way from another formula, which would differ on whole numbers too."""
    trial, found = investigation.trial, investigation.found
    if investigation.case.elementwise or not trial.is_live or trial.round_b:
        return None
    if not found.ordinary or not found.max_ulp:
        return None
    seeds = range(1 if found.differing >= FEW else REPEATS)
    if not all(_is_exact_on_whole_numbers(investigation, seed) for seed in seeds):
        return None
    text = (
        "Partial sums or products are rounded differently, as in another order: on small whole numbers, "
        "which need no rounding, they agree."
    )
    return Cause("order", "order of accumulation", text)


def _is_exact_on_whole_numbers(investigation: Investigation, seed: int) -> bool:
    trial = investigation.trial
    inputs = {
        name: values.generate(values.EXACT, array.shape, array.dtype, seed + REPEATS * position)
        for position, (name, array) in enumerate(trial.inputs.items())
        if is_inexact(array.dtype)
    }
    whole = replace(trial, inputs={**trial.inputs, **inputs})
    sides = whole.outputs()
    reference = investigation.reference_for(trial.b)
    truth = reference and replace(whole, b=reference).outputs()
    if not (inputs and sides and truth and is_inexact(truth[1].dtype)):
        return False
    exact = truth[1].values()
    # A float64 side has no better reference, but an exact result has few digits.
    with np.errstate(over="ignore"):
        is_short = np.array_equal(exact, exact.astype(np.complex64))
    return is_short and all(np.array_equal(side.values(), exact) for side in sides)


def _float_dtype(trial: Trial) -> str:
    return next((array.dtype for array in trial.inputs.values() if array.dtype in FLOATS), "float64")


def _with_rounded_scalars(code: str, dtype: str) -> str:
    return syntax.with_scalars(code, lambda scalar: float(Array.of(scalar, dtype).values()))
