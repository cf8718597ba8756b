"""Sizes the difference between two outputs, a chunk at a time so that large ones need little memory."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opfinder.kernels.arrays import (
    FLOATS,
    WIDER,
    Array,
    Values,
    exact_values,
    is_inexact,
    real_dtype,
    shape_text,
)
from opfinder.kernels.results import ULP_BINS, Difference

_CHUNK = 2**13  # small enough for the temporaries to stay in the cache, and for malloc to reuse them
_BIN_TOPS = np.array([0, 1, 2, 4, 16, 256, 65536], np.uint64)
# (rtol, atol) of torch.testing.assert_close. Integers and booleans must be equal.
_TORCH_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


@dataclass(frozen=True)
class Tolerance:
    """An element passes if it meets either rule. `ulp` alone switches the rtol and atol rule off."""

    rtol: float | None = None
    atol: float | None = None
    ulp: int | None = None

    def accepts(self, dtype: str, error: Values, magnitude: Values, ulps: Values) -> Values:
        """Which of some differing elements are within the tolerance."""
        if not is_inexact(dtype):
            return np.zeros(error.shape, bool)
        # Zeros of opposite sign are 0 ULP apart, but a limit of 0 asks for the same bits.
        accepted: Values = ulps <= self.ulp if self.ulp else np.zeros(error.shape, bool)
        if self.ulp is None or self.rtol is not None or self.atol is not None:
            default_rtol, default_atol = _TORCH_TOLERANCES[real_dtype(dtype)]
            rtol = default_rtol if self.rtol is None else self.rtol
            atol = default_atol if self.atol is None else self.atol
            accepted |= error <= atol + rtol * magnitude
        return accepted

    def __str__(self) -> str:
        limits = {"rtol": self.rtol, "atol": self.atol, "ulp": self.ulp}
        given = [f"{name} {value:g}" for name, value in limits.items() if value is not None]
        return ", ".join(given) or "torch.testing's defaults"


def ulp_distance(a: Values, b: Values, dtype: str) -> Values:
    """How many steps through the values of a real `dtype` lead from each of `a` to each of `b`."""
    first, second = _rank(a, dtype), _rank(b, dtype)
    # Unsigned subtraction wraps to the true distance, which may not fit a signed integer.
    distance: Values = np.maximum(first, second).view(np.uint64) - np.minimum(first, second).view(np.uint64)
    return distance


def _rank(data: Values, dtype: str) -> Values:
    """Integers in the order of the values, one apart for neighbours; both zeros are 0."""
    if dtype not in FLOATS:
        integers: Values = data if dtype == "uint64" else data.astype(np.int64)
        return integers
    bits = data.view(f"i{data.itemsize}")
    magnitude = (bits & np.iinfo(bits.dtype).max).astype(np.int64)
    ranks: Values = np.where(bits < 0, -magnitude, magnitude)
    return ranks


def compare(a: Array, b: Array, tolerance: Tolerance, *, round_b: bool = False) -> Difference:
    """How `a` and `b` differ. With `round_b`, `b` is a reference, first rounded to the dtype of `a`."""
    if a.shape != b.shape or (a.dtype != b.dtype and not round_b):
        elements = max(a.size, b.size, 1)
        mismatch = " vs ".join(f"{side.dtype} {shape_text(side.shape)}" for side in (a, b))
        return Difference(elements=elements, differing=elements, beyond=elements, mismatch=mismatch)
    tally = _Tally(a.dtype, tolerance)
    with np.errstate(all="ignore"):
        for start, (left, right) in _chunks(a, b):
            tally.add(start, left, Array.of(right, a.dtype).data if round_b else right)
    return tally.difference(a.size)


def is_reference_for(result: Array, reference: Array) -> bool:
    """Whether `reference` is the same output as `result`, in the highest precision."""
    return WIDER.get(result.dtype) == reference.dtype and result.shape == reference.shape


def nearer(a: Array, b: Array, reference: Array) -> tuple[int, int]:
    """In how many elements `a`, and in how many `b`, is strictly nearer to `reference`."""
    a_wins = b_wins = 0
    with np.errstate(all="ignore"):
        for _, (left, right, truth) in _chunks(a, b, reference):
            left_error, right_error = (_error(exact_values(side, a.dtype), truth) for side in (left, right))
            a_wins += int(np.count_nonzero(left_error < right_error))
            b_wins += int(np.count_nonzero(right_error < left_error))
    return a_wins, b_wins


def _error(values: Values, truth: Values) -> Values:
    right = (values == truth) | (np.isnan(values) & np.isnan(truth))
    error = np.abs(values - truth)
    return np.where(right, 0, np.where(np.isnan(error), np.inf, error))


def _chunks(*arrays: Array) -> Iterator[tuple[int, list[Values]]]:
    flat = [array.data.reshape(-1) for array in arrays]
    for start in range(0, arrays[0].size, _CHUNK):
        yield start, [data[start : start + _CHUNK] for data in flat]


class _Tally:
    """Adds up the differences of one output, chunk by chunk."""

    def __init__(self, dtype: str, tolerance: Tolerance) -> None:
        self._dtype, self._tolerance = dtype, tolerance
        self._part = real_dtype(dtype)
        self._differing = self._nonfinite = self._zero_signs = self._beyond = self._max_ulp = 0
        self._max_abs = self._scale = 0.0
        self._histogram = np.zeros(len(ULP_BINS), np.int64)
        self._severity, self._worst_index = (-1, 0), 0

    def add(self, start: int, left: Values, right: Values) -> None:
        if left.tobytes() == right.tobytes():
            return
        # One row per real part, one column per element.
        a, b = (side.view(side.real.dtype).reshape(len(side), -1).T for side in (left, right))
        changed = a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")
        magnitudes = np.abs(exact_values(b, self._part).astype(np.float64, copy=False))
        self._scale = max(self._scale, float(magnitudes.max(where=np.isfinite(magnitudes), initial=0)))
        where = np.flatnonzero(changed.any(axis=0))
        self._add_changed(start + where, *(array.take(where, axis=1) for array in (a, b, changed)))

    def _add_changed(self, indices: Values, a: Values, b: Values, changed: Values) -> None:
        x, y = (exact_values(side, self._part).astype(np.float64, copy=False) for side in (a, b))
        changed = changed & ~(np.isnan(x) & np.isnan(y))
        finite = np.isfinite(x) & np.isfinite(y)
        differing, nonfinite = changed.any(axis=0), (changed & ~finite).any(axis=0)
        measured = np.asarray(differing & ~nonfinite)
        ulps = np.where(measured & finite, ulp_distance(a, b, self._part), np.uint64(0)).max(axis=0)
        if is_inexact(self._dtype):
            error = _length(np.where(measured & finite, x - y, 0))
        else:
            error = ulps.astype(np.float64)
        accepted = self._tolerance.accepts(self._dtype, error, _length(np.where(finite, y, 0)), ulps)
        beyond = nonfinite | (measured & ~accepted)

        self._differing += int(np.count_nonzero(differing))
        self._nonfinite += int(np.count_nonzero(nonfinite))
        self._zero_signs += int(np.count_nonzero(measured & (ulps == 0)))
        self._beyond += int(np.count_nonzero(beyond))
        self._max_ulp = max(self._max_ulp, int(ulps.max()))
        self._max_abs = max(self._max_abs, min(float(error.max()), sys.float_info.max))
        self._histogram += np.bincount(np.searchsorted(_BIN_TOPS, ulps[measured]), minlength=len(ULP_BINS))
        self._note_worst(indices, ulps, graded=(np.asarray(differing), beyond, np.asarray(nonfinite)))

    def _note_worst(self, indices: Values, ulps: Values, graded: tuple[Values, ...]) -> None:
        """Keeps the element with the most ULP in the gravest grade. `graded` holds masks, gravest last."""
        for grade, among in reversed(list(enumerate(graded))):
            if (candidates := np.flatnonzero(among)).size:
                worst = candidates[ulps[candidates].argmax()]
                if (severity := (grade, int(ulps[worst]))) > self._severity:
                    self._severity, self._worst_index = severity, int(indices[worst])
                break

    def difference(self, elements: int) -> Difference:
        if not self._differing:
            return Difference(elements=elements)
        return Difference(
            elements=elements,
            differing=self._differing,
            max_ulp=self._max_ulp,
            max_abs=self._max_abs,
            nonfinite=self._nonfinite,
            zero_signs=self._zero_signs,
            beyond=self._beyond,
            max_scaled=self._max_abs / max(self._scale, self._max_abs) if self._max_abs else 0.0,
            histogram=tuple(self._histogram.tolist()),
            worst_index=self._worst_index,
        )


def _length(parts: Values) -> Values:
    """The absolute values of real or complex elements, given as one row per part."""
    length: Values = np.abs(parts[0]) if len(parts) == 1 else np.hypot(parts[0], parts[1])
    return length
