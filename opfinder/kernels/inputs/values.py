"""The values that inputs are filled with: ordinary ones, and those at which kernels tend to disagree."""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from opfinder.kernels.arrays import COMPLEX_PARTS, FLOATS, Array, is_inexact, real_dtype
from opfinder.runtime.options import Shape

_MOST_CROSSED = 4096
_WIDEST_VECTOR = 64
_LARGEST_KEPT = 2**17


class ValuePattern(NamedTuple):
    """A kind of values to fill a tensor with."""

    name: str
    formula: str  # NumPy code: the harness evaluates it, and a reproduction prints the same text
    ordinary: bool = False


_NORMAL = "{rng}.standard_normal({shape})"
_SPRINKLED = "np.where({other_rng}.uniform(size={shape}) < {rare}, %s, 1) * " + _NORMAL
_ALL_BUT_LAST = "np.where(np.arange({size}).reshape({shape}) == {size} - 1, %s, %s)"

NORMAL = ValuePattern("normal values", _NORMAL, ordinary=True)
UNIT = ValuePattern("values in (0, 1)", "{rng}.uniform(size={shape})", ordinary=True)
WHOLE = ValuePattern("whole numbers", "{rng}.randint(1, 200, {shape}) * 1.0", ordinary=True)
LARGE = ValuePattern("large values", _NORMAL + " * 40")
MAGNITUDES = ValuePattern(
    "all magnitudes",
    "np.resize([1, -1, -1], {shape}) * np.exp({rng}.uniform(-{log_max}, {log_max}, {shape}))",
)
# Without 0 and 1, which a wrong minimum is likely to give.
POSITIVE_INTEGERS = ValuePattern("positive integers", "{rng}.randint(2, 100, {shape})", ordinary=True)
SMALL_INTEGERS = ValuePattern("small integers", "{rng}.randint(-8, 8, {shape})")
BOOLEANS = ValuePattern("booleans", "{rng}.randint(0, 2, {shape})", ordinary=True)
# Their sums need no rounding.
EXACT = ValuePattern("small whole numbers", "{rng}.randint(-1, 2, {shape}) * 1.0")
COUNTS = ValuePattern("counts", "{rng}.randint(0, 12, {shape})", ordinary=True)
INDICES = ValuePattern("indices", "{rng}.randint(0, 2, {shape})", ordinary=True)

# A reduction needs each kind of value apart: one NaN would hide all the others.
_ONE_KIND_EACH = (
    ValuePattern("ties", "{rng}.randint(-4, 5, {shape}) / 2"),
    ValuePattern("signed zeros", "{rng}.choice([0.0, -0.0], {shape})"),
    ValuePattern("some NaN", _SPRINKLED % "np.nan"),
    ValuePattern("some infinities", _SPRINKLED % "np.inf"),
    ValuePattern("subnormals", _NORMAL + " * {subnormal}"),
    ValuePattern("huge values", _NORMAL + " * {huge}"),
    ValuePattern("only -inf", "np.full({shape}, -np.inf)"),
    ValuePattern("one value", "np.full({shape}, 100.1)"),  # a variance of 0, if the mean is exact
    ValuePattern("a large mean", _NORMAL + " + 1000"),
    LARGE,
    ValuePattern("a ramp from 0", "np.arange({size}).reshape({shape}) / 2"),
    ValuePattern("only inf", "np.full({shape}, np.inf)"),
    ValuePattern("values below -2", "{rng}.uniform(-9, -2, {shape})"),
    ValuePattern("values near 1", "1 + " + _NORMAL + " / 16"),  # a product of normal values underflows
    ValuePattern("zeros but for the last", _ALL_BUT_LAST % ("-3.0", "0")),
)
# In many random values there is one that decides a reduction, whatever becomes of the rest: a zero for a
# product, an extreme for a minimum, a True for `any`. Each of these lacks some such value.
_INTEGER_KINDS = (
    ValuePattern("large integers", "{rng}.randint({large}, {larger}, {shape}, 'int64')"),
    ValuePattern("odd integers", "{rng}.randint(1, 50, {shape}) * 2 + 1"),  # their product never wraps to 0
    ValuePattern("zeros but for the last", _ALL_BUT_LAST % ("4", "0")),
    ValuePattern("ones but for the last", _ALL_BUT_LAST % ("0", "1")),
    ValuePattern("only zeros", "np.full({shape}, 0)"),
)
_NEGATIVE_INTEGERS = ValuePattern("negative integers", "-{rng}.randint({large}, {larger}, {shape}, 'int64')")
_BOOLEAN_KINDS = (
    ValuePattern("only True", "np.full({shape}, True)"),
    ValuePattern("only False", "np.full({shape}, False)"),
    ValuePattern("False but for the last", _ALL_BUT_LAST % ("True", "False")),
    ValuePattern("True but for the last", _ALL_BUT_LAST % ("False", "True")),
)
# Some operators take a value for a size. Memory for these is either small, or refused at once.
_LARGE_BELOW = {"int32": 2**17, "uint32": 2**17, "int64": 2**41, "uint64": 2**41}
_OFTEN = "np.where({other_rng}.uniform(size={shape}) < 0.2, %s, " + _NORMAL + ")"
IN_ONE_OPERAND = tuple(
    ValuePattern(name, _OFTEN % value)
    for name, value in (("NaN", "np.nan"), ("inf", "np.inf"), ("-inf", "-np.inf"), ("-0.0", "-0.0"))
)


def usual(dtype: str) -> ValuePattern:
    """The everyday values of a dtype."""
    if is_inexact(dtype):
        return NORMAL
    return BOOLEANS if dtype == "bool" else POSITIVE_INTEGERS


def unusual(dtype: str, elementwise: bool) -> tuple[ValuePattern, ...]:
    """The other patterns that are worth a case each."""
    if is_inexact(dtype):
        return (UNIT, WHOLE, LARGE, MAGNITUDES) if elementwise else (UNIT, *_ONE_KIND_EACH)
    if dtype == "bool":
        return () if elementwise else _BOOLEAN_KINDS
    if elementwise:
        return (SMALL_INTEGERS,)
    return (SMALL_INTEGERS, *_INTEGER_KINDS, *(() if dtype.startswith("u") else (_NEGATIVE_INTEGERS,)))


def generate(pattern: ValuePattern, shape: Shape, dtype: str, seed: int) -> Array:
    """An array of the pattern's values, with the code that makes it again."""
    # A sweep asks for the same arrays again for every operator, so the small ones are kept.
    make = _generate if math.prod(shape) <= _LARGEST_KEPT else _generate.__wrapped__
    return make(pattern, shape, dtype, seed)


@lru_cache(maxsize=256)
def _generate(pattern: ValuePattern, shape: Shape, dtype: str, seed: int) -> Array:
    part = real_dtype(dtype)
    stored_shape = (*shape, 2) if dtype in COMPLEX_PARTS else shape
    limits = FLOATS.get(part, FLOATS["float64"])
    larger = _LARGE_BELOW.get(dtype) or (np.iinfo(dtype).max if "int" in dtype else 0)
    formula = pattern.formula.format(
        large=larger // 2 + 2,
        larger=larger,
        rng=f"np.random.RandomState({seed})",
        other_rng=f"np.random.RandomState({seed + 1000})",
        shape=stored_shape[0] if len(stored_shape) == 1 else stored_shape,
        size=math.prod(stored_shape),
        rare=f"{min(0.2, 1.5 / max(shape[-1] if shape else 1, 1)):.2g}",
        log_max=math.floor(math.log(limits.largest)),
        huge=f"{limits.largest / 8:.0e}",
        subnormal=f"{limits.smallest_normal / 4:.0e}",
    )
    with np.errstate(all="ignore"):
        values = np.asarray(eval(formula, {"np": np}))
        if part in ("float16", "bfloat16"):  # torch narrows a double by way of float32
            values = values.astype(np.float32)
    array = Array.of(values, part)
    recipe = f"torch.tensor(np.asarray({formula}))" if not shape else f"torch.tensor({formula})"
    recipe += f".to(torch.{part})"
    if dtype in COMPLEX_PARTS:
        return Array(dtype, array.data.view(dtype).reshape(shape), f"torch.view_as_complex({recipe})")
    return Array(dtype, array.data, recipe)


def crossed_specials(operands: int, dtype: str, seed: int, *, zero: bool = True) -> list[Array]:
    """A vector per operand, which together hold every combination of special values, or a sample of them."""
    specials = _specials(dtype, few=operands > 2 or dtype in COMPLEX_PARTS)
    specials = [value for value in specials if zero or value]
    if len(specials) ** operands <= _MOST_CROSSED:
        picks = np.array(list(itertools.product(range(len(specials)), repeat=operands)))
    else:
        picks = np.random.RandomState(seed).randint(len(specials), size=(_MOST_CROSSED, operands))
    # Whole vectors only, so that every combination meets the vector code and not just the scalar tail.
    length = math.ceil(len(picks) / (2 * _WIDEST_VECTOR)) * 2 * _WIDEST_VECTOR
    table = Array.of(np.array(specials, dtype=None if is_inexact(dtype) else dtype), dtype)
    return [table.holding(table.data[np.resize(column, length)]) for column in picks.T]


def _specials(dtype: str, few: bool) -> list[complex]:
    if dtype == "bool":
        return [False, True]
    if not is_inexact(dtype):
        limits = np.iinfo(dtype)
        edges = [0, 1, -1, 2, -2, 3, 7, limits.bits, limits.min, limits.min + 1, limits.max - 1, limits.max]
        return list(dict.fromkeys(value for value in edges if value >= limits.min))
    largest, smallest_normal, epsilon = FLOATS[real_dtype(dtype)]
    sizes = [0.0, 1.0, math.inf, 0.5, largest, smallest_normal * epsilon]
    if not few:
        sizes += [2.0, 3.0, 1.5, 2.5, 1 + epsilon, 1 - epsilon / 2, smallest_normal, smallest_normal / 3]
        sizes += [math.sqrt(largest) * 2, math.sqrt(smallest_normal) / 2, math.log(largest), 1 / epsilon]
    reals = [*(sign * size for size in sizes for sign in (1, -1)), math.nan]
    if not few:
        reals.append(-math.nan)
    return [complex(a, b) for a in reals for b in reals] if dtype in COMPLEX_PARTS else list(reals)
