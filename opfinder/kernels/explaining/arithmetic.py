"""Experiments on how the two sides compute: reciprocals, scalars, and where they round."""

from __future__ import annotations

import ast
import math
from dataclasses import replace

import numpy as np

from opfinder.kernels.arrays import FLOATS, WIDER, Array, is_inexact
from opfinder.kernels.comparing.trial import Side, Trial, widened
from opfinder.kernels.explaining.experiment import FEW, REPEATS, Lab
from opfinder.kernels.inputs import values
from opfinder.kernels.inputs.spellings import times_reciprocal
from opfinder.kernels.programs import syntax
from opfinder.kernels.results import Cause

_MANY_ROUNDINGS = 64


def reciprocal(lab: Lab) -> Cause | None:
    trial = lab.trial
    if trial.round_b or trial.first_row:
        return None
    for own, other in ((trial.a, trial.b), (trial.b, trial.a)):
        code = own.job.code
        # A kernel may take the reciprocal before it rounds the scalar, or after.
        codes = (code, _with_rounded_scalars(code, "float32"))
        for product in dict.fromkeys(
            [*map(times_reciprocal, codes), times_reciprocal(code, of_tensors=True)]
        ):
            is_new = own.runner and product not in (*codes, other.job.code)
            if is_new and lab.vanishes(replace(trial, a=own.with_code(product), b=other)):
                place = f" on {own.name}" if own.runner is not other.runner else ""
                text = (
                    f"{other.name} multiplies by the reciprocal: its bits equal those of `{product}`{place}."
                )
                # Python itself turns `3 / x` into a product, with no help from the kernel.
                in_kernel = times_reciprocal(other.job.code) != other.job.code
                return Cause("reciprocal", "reciprocal", text, other.device if in_kernel else None)
    return None


def rounded_reciprocal(lab: Lab) -> Cause | None:
    trial = lab.trial
    if trial.a.job.code == trial.b.job.code or times_reciprocal(trial.a.job.code) != trial.b.job.code:
        return None
    code = syntax.rewrite(trial.a.job.code, _divided_by_power_of_two)
    exact = replace(trial, a=trial.a.with_code(code), b=trial.b.with_code(times_reciprocal(code)))
    if not lab.vanishes(exact):
        return None
    text = f"The reciprocal is rounded before it multiplies: for `{code}`, where it is exact, they agree."
    return Cause("rounded-reciprocal", "rounded reciprocal", text)


def rounded_scalar(lab: Lab) -> Cause | None:
    trial, dtype = lab.trial, _float_dtype(lab.trial)
    a, b = (side.with_code(_with_rounded_scalars(side.job.code, dtype)) for side in (trial.a, trial.b))
    if not trial.is_live or a.job.code == trial.a.job.code or not lab.vanishes(replace(trial, a=a, b=b)):
        return None
    text = f"One side rounds the scalar to {dtype} first: with one that {dtype} holds exactly, they agree."
    return Cause("scalar-rounding", "rounded scalar", text)


def single_rounding(lab: Lab) -> Cause | None:
    trial, dtype = lab.trial, lab.found.result_dtype
    if (
        trial.round_b
        or trial.first_row
        or dtype not in FLOATS
        or dtype not in WIDER
        or lab.found.differing < FEW
    ):
        return None
    if lab.found.nonfinite or not 0 < lab.found.max_scaled <= _MANY_ROUNDINGS * FLOATS[dtype].epsilon:
        return None  # not the work of rounding
    for side in (trial.a, trial.b):
        for code in dict.fromkeys((side.job.code, _with_rounded_scalars(side.job.code, "float32"))):
            exact = _in_highest_precision(lab, side.with_code(code))
            if lab.vanishes(replace(trial, a=side, b=exact, round_b=True)):
                text = (
                    f"{side.name} rounds only once, as a fused multiply-add or a wider accumulator does: "
                    f"its bits equal the float64 result rounded to {dtype}."
                )
                return Cause("single-rounding", "one rounding or several", text)
    return None


def partial_results(lab: Lab) -> Cause | None:
    """Tells rounding along the way from another formula, which would differ on whole numbers too."""
    trial, found = lab.trial, lab.found
    if lab.case.elementwise or not trial.is_live or trial.round_b or not (found.ordinary and found.max_ulp):
        return None
    for seed in range(1 if found.differing >= FEW else REPEATS):
        inputs = {
            name: values.generate(values.EXACT, array.shape, array.dtype, seed + REPEATS * position)
            for position, (name, array) in enumerate(trial.inputs.items())
            if is_inexact(array.dtype)
        }
        whole = replace(trial, inputs={**trial.inputs, **inputs})
        sides = whole.outputs()
        truth = replace(whole, b=_in_highest_precision(lab, trial.b)).outputs()
        if not (inputs and sides and truth and is_inexact(truth[1].dtype)):
            return None
        exact = truth[1].values()
        with np.errstate(
            over="ignore"
        ):  # a float64 side has no better reference, but exact results are short
            is_short = np.array_equal(exact, exact.astype(np.complex64))
        if not is_short or not all(np.array_equal(side.values(), exact) for side in sides):
            return None
    text = (
        "Partial sums or products are rounded differently, as in another order: on small whole numbers, "
        "which need no rounding, they agree."
    )
    return Cause("order", "order of accumulation", text)


def _in_highest_precision(lab: Lab, side: Side) -> Side:
    return Side("reference", widened(side.job, lab.trial.inputs), lab.bench.lead)


def _float_dtype(trial: Trial) -> str:
    return next((array.dtype for array in trial.inputs.values() if array.dtype in FLOATS), "float64")


def _with_rounded_scalars(code: str, dtype: str) -> str:
    return syntax.with_scalars(code, lambda scalar: float(Array.of(scalar, dtype).values()))


def _divided_by_power_of_two(node: ast.AST) -> str | None:
    division = syntax.division(node)
    divisor = division and syntax.number(division.divisor)
    if not division or not divisor or not math.isfinite(divisor):
        return None
    return division.by(str(2 ** round(math.log2(abs(divisor)))))
