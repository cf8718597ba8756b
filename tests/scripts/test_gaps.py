"""Properties of the measures on which the verdicts rest."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.errors import UsageError
from opfinder.scripts.options import parse_check_options
from opfinder.scripts.worker.fingerprints import _sketch
from opfinder.scripts.worker.gaps import gap_between
from opfinder.scripts.worker.mirrors import Mirrors


@given(st.integers(-30, 30), st.integers(1, 5), st.sampled_from([torch.float32, torch.float64]))
def test_a_relative_gap_does_not_depend_on_the_scale(exponent, digits, dtype):
    values = (torch.linspace(1, 2, 50, dtype=torch.float64) * 10.0**exponent).to(dtype)
    assert gap_between(values * (1 + 10.0**-digits), values).relative == pytest.approx(
        10.0**-digits, rel=0.02
    )


@given(st.sampled_from([-math.inf, -1e4, -1e9, torch.finfo(torch.float32).min]))
def test_a_mask_does_not_drown_the_other_elements(mask):
    gap = gap_between(torch.tensor([mask, 1.5]), torch.tensor([mask, 1.0]))
    assert (gap.largest, gap.scale, gap.nonfinite) == (pytest.approx(0.5), 1.0, 0)


@given(st.integers(0, 100), st.integers(1, 5000))
def test_a_sketch_estimates_a_distance_within_a_factor_of_two(seed, length):
    difference = torch.randn(length, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) + 1
    assert 0.5 < math.hypot(*_sketch(difference)) / float(difference.norm()) < 2


@given(st.integers(0, 3), st.integers(1, 3))
def test_a_write_to_a_view_shows_in_the_mirror_of_every_other(row, step):
    tensor, mirrors = torch.zeros(4, 6), Mirrors()
    expected = tensor.double()
    expected[row, ::step] = 7
    mirrors.store(tensor[row, ::step], expected[row, ::step].clone())
    assert torch.equal(mirrors.view(tensor.t()), expected.t())


@pytest.mark.parametrize("steps", ["x", "5-2", "-1", "1.5"])
def test_bad_steps_are_refused(steps):
    with pytest.raises(UsageError, match="write 300, 10-20 or 300-"):
        parse_check_options(steps=steps)
