"""Properties of the measures on which the verdicts rest."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.errors import UsageError
from opfinder.runtime.worker.observe.calls import Call
from opfinder.scripts.job import Job
from opfinder.scripts.judge.saved_run import distance_between
from opfinder.scripts.options import parse_check_options
from opfinder.scripts.probe.bounds import proved_bounds
from opfinder.scripts.probe.notes import Extremes, Notes
from opfinder.scripts.replay.budget import Budget
from opfinder.scripts.replay.fingerprints import summary_of
from opfinder.scripts.replay.gaps import gap_between
from opfinder.scripts.replay.mirrors import Mirrors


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


def test_two_large_negative_values_are_not_taken_for_one_mask():
    assert gap_between(torch.tensor([-8e4, 1.0]), torch.tensor([-4e4, 1.0])).relative == pytest.approx(1)


@given(st.integers(0, 100), st.integers(128, 5000))
def test_a_sketch_estimates_a_distance_within_a_factor_of_two(seed, length):
    values, noise = (
        torch.randn(2, length, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) + 1
    )
    estimate = distance_between(summary_of(values + noise / 100), summary_of(values))
    assert 0.5 < estimate / float(noise.norm() / 100 / values.norm()) < 2


@given(st.integers(1, 127), st.sampled_from([1e-3, 7.5, -4e4]), st.sampled_from([1 + 1e-7, 1.01, 2, 10, -1]))
def test_a_small_tensor_shows_a_change_and_none_of_its_values(length, scale, factor):
    values = torch.linspace(1, 2, length, dtype=torch.float64) * scale
    summary = summary_of(values)
    assert (summary.norm, summary.sketch) == (0, ())
    assert (distance_between(summary_of(values * factor), summary) > 1e-3) == (abs(factor - 1) > 1e-3)


@given(st.integers(0, 50), st.integers(-20, 18), st.sampled_from([torch.float32, torch.bfloat16]))
def test_proved_bounds_hold_the_result(seed, exponent, dtype):
    a, b, c = (torch.randn(3, 64, generator=torch.Generator().manual_seed(seed)) * 10.0**exponent).to(dtype)
    a, b, c, notes, aten = a.clone(), b.clone(), c.abs() + 1e-8, Notes(), torch.ops.aten
    for tensor in (a, b, c):
        notes.of(tensor).bounds = Extremes(float(tensor.min()), float(tensor.max()))
    proved = 0
    for op, args, kwargs in [
        (aten.mul_.Tensor, (a, -0.9), {}),
        (aten.add_.Tensor, (a, b), {"alpha": -3}),
        (aten.lerp_.Scalar, (a, b, 0.1), {}),
        (aten.addcmul_.default, (c, b, b), {"value": 0.001}),
        (aten.addcdiv_.default, (a, b, c), {"value": -0.01}),
        (aten.sqrt.default, (c,), {}),
        (aten.sqrt.default, (a,), {}),
        (aten.div.Tensor, (c, a), {}),
    ]:
        call = Call(op, args, kwargs)
        if bounds := proved_bounds(call, notes, fewest=1):
            [result] = call.isolated().run()
            assert bounds.lowest <= result.min() and result.max() <= bounds.highest
            proved += 1
    assert proved <= 6 and (proved == 6 or abs(exponent) > 4)


@given(st.text("abcXYZ019_/=-", min_size=4, max_size=12), st.sampled_from(["", "--token=", "-p", "key="]))
def test_no_value_of_an_argument_is_shown(value, prefix):
    secret = f"s3{value}"
    assert secret not in " ".join(Job("script", "train.py", ("--token", prefix + secret)).shown_arguments)


@given(st.integers(0, 3), st.integers(1, 3))
def test_a_write_to_a_view_shows_in_the_mirror_of_every_other(row, step):
    tensor, mirrors = torch.zeros(4, 6), Mirrors(Budget(None))
    expected = tensor.double()
    expected[row, ::step] = 7
    mirrors.store(tensor[row, ::step], expected[row, ::step].clone(), None)
    assert torch.equal(mirrors.view(tensor.t()), expected.t())


@pytest.mark.parametrize("steps", ["x", "5-2", "-1", "1.5"])
def test_bad_steps_are_refused(steps):
    with pytest.raises(UsageError, match="write 300, 10-20 or 300-"):
        parse_check_options(steps=steps)
