"""ULP distances, rounding and tolerances, held against NumPy and torch."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.kernels.arrays import FLOATS, Array, numpy_dtype
from opfinder.kernels.comparing.compare import Tolerance, compare, nearer, ulp_distance

each_float = pytest.mark.parametrize("dtype", FLOATS)


def finite(dtype):
    """Every finite value of `dtype` is a candidate, because bits are drawn and not numbers."""
    width = numpy_dtype(dtype).itemsize
    bits = st.integers(0, 2 ** (8 * width) - 1)
    arrays = bits.map(lambda n: Array(dtype, np.array([n], f"u{width}").view(numpy_dtype(dtype))))
    return arrays.filter(lambda array: np.isfinite(array.values()).all())


def distance(a, b):
    return int(ulp_distance(a.data, b.data, a.dtype)[0])


def as_tensor(array):
    return torch.frombuffer(bytearray(array.bytes), dtype=getattr(torch, array.dtype))


def compared(a, b, dtype="float32", **tolerance):
    return compare(Array.of(a, dtype), Array.of(b, dtype), Tolerance(**tolerance))


@each_float
@given(data=st.data(), steps=st.integers(0, 20), up=st.booleans())
def test_each_step_of_nextafter_is_one_ulp(dtype, data, steps, up):
    start = data.draw(finite(dtype))
    end = as_tensor(start)
    for _ in range(steps):
        end = torch.nextafter(end, torch.full_like(end, math.inf if up else -math.inf))
    if end.isfinite().all():
        assert distance(start, Array.of(end.double().numpy(), dtype)) == steps


@each_float
@given(data=st.data())
def test_distances_are_symmetric_and_add_up_along_the_number_line(dtype, data):
    low, middle, high = sorted((data.draw(finite(dtype)) for _ in range(3)), key=lambda a: a.values()[0])
    assert distance(low, high) == distance(high, low) == distance(low, middle) + distance(middle, high)
    assert (distance(low, high) == 0) == (low.values()[0] == high.values()[0])


@each_float
def test_the_whole_range_does_not_overflow(dtype):
    info = torch.finfo(getattr(torch, dtype))
    assert FLOATS[dtype] == (info.max, info.smallest_normal, info.eps)
    mantissa_bits = round(-math.log2(info.eps))
    positives = 2 ** (info.bits - 1) - 2**mantissa_bits - 1
    assert compared([info.min], [info.max], dtype).max_ulp == 2 * positives


@given(st.floats(width=32))
def test_bfloat16_rounds_as_torch_does(value):
    expected = torch.tensor([value]).bfloat16().double().numpy()
    np.testing.assert_array_equal(Array.of([value], "bfloat16").values(), expected)


def test_the_slow_import_of_ml_dtypes_waits_for_a_bfloat16():
    code = "import sys, opfinder.kernels.harness; print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_bfloat16_is_rounded_once():
    just_over_a_tie = 1 + 2**-8 + 2**-40  # float32 would round it to the tie, and that to 1
    assert Array.of([just_over_a_tie], "bfloat16").values()[0] == 1 + 2**-7


@each_float
@given(value=st.floats(-1000, 1000), scale=st.integers(-9, -1), sign=st.sampled_from([-3, 3]))
def test_default_tolerances_are_those_of_torch_testing(dtype, value, scale, sign):
    a, b = Array.of([value * (1 + sign * 10.0**scale)], dtype), Array.of([value], dtype)
    try:
        torch.testing.assert_close(as_tensor(a), as_tensor(b))
        close = True
    except AssertionError:
        close = False
    assert (compare(a, b, Tolerance()).beyond == 0) == close


@each_float
def test_nans_are_equal_and_other_nonfinite_values_stay_out_of_the_maxima(dtype):
    step = FLOATS[dtype].epsilon
    found = compared([np.nan, np.nan, np.inf, np.inf, 1], [-np.nan, 1, -np.inf, np.inf, 1 + step], dtype)
    assert (found.differing, found.nonfinite, found.max_ulp, found.max_abs) == (3, 2, 1, step)
    assert found.verdict == "beyond tolerance"


def test_the_sign_of_zero_differs_but_fails_only_a_limit_of_zero():
    found = compared([0.0], [-0.0])
    assert (found.differing, found.zero_signs, found.max_ulp, found.verdict) == (1, 1, 0, "within rounding")
    assert compared([0.0], [-0.0], ulp=0).verdict == "beyond tolerance"


@pytest.mark.parametrize(
    ("tolerance", "beyond"),
    [({}, 0), ({"ulp": 3}, 1), ({"ulp": 4}, 0), ({"rtol": 0, "atol": 0}, 1), ({"ulp": 1, "atol": 1e-3}, 0)],
)
def test_tolerance_options(tolerance, beyond):
    assert compared([1], [1 + 4 * 2**-23], **tolerance).beyond == beyond


def test_a_complex_element_counts_once_by_its_worse_part():
    found = compared([1 + 1j, 2j], [complex(1 + 2**-23, 1 + 3 * 2**-23), 2j], "complex64")
    assert (found.elements, found.differing, found.max_ulp) == (2, 1, 3)


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1))
def test_integers_must_be_equal_and_their_distance_is_exact(a, b):
    found = compared([a], [b], "int64", rtol=1, atol=1)
    assert (found.max_ulp, found.beyond) == (abs(a - b), a != b)


def test_differences_in_every_chunk_are_counted():
    a = np.ones(300_000, np.float32)
    b = a.copy()
    b[[5, 140_000, 299_999]] += np.float32([1, 300, 2]) * np.float32(2**-23)
    found = compared(a, b)
    assert (found.differing, found.max_ulp, found.worst_index) == (3, 300, 140_000)
    assert found.histogram == (0, 1, 1, 0, 0, 0, 1, 0)


def test_other_shapes_or_dtypes_are_beyond_tolerance():
    found = compare(Array.of([1, 2], "float32"), Array.of([1], "float64"), Tolerance())
    assert (found.verdict, found.mismatch) == ("beyond tolerance", "float32 2 vs float64 1")


def test_nearer_counts_each_side():
    a, b = Array.of([1, 2, 5, np.nan], "float32"), Array.of([1.5, 2.5, 4, 7], "float32")
    assert nearer(a, b, Array.of([1, 2.25, 4, 7], "float64")) == (1, 2)
