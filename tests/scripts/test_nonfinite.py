"""A NaN is traced to the call that made it, and masks raise no alarm."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.scripts.helpers import Apply, around, blamed

both_searches = pytest.mark.parametrize("nan_only", [False, True], ids=["all", "nan-only"])


@both_searches
@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda h: h.log(), "log"),
        (lambda h: h.clone().sqrt_(), "sqrt_"),
        (lambda h: h / (h - h).sum(), "div"),
        (lambda h: (h * 1000).exp() / (h * 1000).exp().sum(-1, keepdim=True), "exp"),
        (lambda h: h.masked_fill(h < 2, -torch.inf).softmax(-1), "_softmax"),
        (lambda h: (h * 1e6).half().float() * 0, "_to_copy"),
    ],
)
def test_the_call_that_makes_a_nan_is_blamed_with_its_module_and_line(checked, function, op, nan_only):
    model, x = around(function), torch.randn(8, 16)
    result = checked(lambda: model(x), nan_only=nan_only)
    assert blamed(result) == (op, "nonfinite", "forward")
    assert (result.culprit.module, result.culprit.line) == ("2", function.__code__.co_firstlineno)


def test_a_nan_is_traced_through_an_infinity(checked):
    def work():
        grown = torch.tensor([1.0, 200.0]).exp()
        return grown - grown

    assert "aten::sub.Tensor" in checked(work).culprit.text


@both_searches
def test_a_backward_nan_has_the_place_of_its_forward_call(checked, nan_only):
    def root(h):
        return (h * 0).sqrt() * 0 + h

    model, x = around(root), torch.randn(8, 16)
    culprit = checked(lambda: model(x).sum().backward(), nan_only=nan_only).culprit
    assert (culprit.phase, culprit.node, culprit.module) == ("backward", "SqrtBackward0", "2")
    assert culprit.source_line == "return (h * 0).sqrt() * 0 + h"


def test_a_checkpoint_keeps_the_place(checked):
    inner = Apply(lambda h: (h * 0).sqrt() * 0 + h)
    model = around(lambda h: checkpoint(inner, h, use_reentrant=False))
    model[2].inner = inner
    culprit = checked(lambda: model(torch.randn(8, 16)).sum().backward()).culprit
    assert (culprit.phase, culprit.module) == ("backward", "2.inner")


def test_a_nan_that_where_hides_is_blamed_once_it_spoils_a_gradient(checked):
    model, x = around(lambda h: torch.where(h > 0, h.sqrt(), 0)), torch.randn(8, 16)
    assert checked(lambda: model(x)).culprit is None
    assert blamed(checked(lambda: model(x).sum().backward())) == ("sqrt", "nonfinite", "forward")


def test_the_optimizer_has_its_phase_and_the_step_is_counted(checked):
    weight = nn.Parameter(torch.ones(4))

    def work():
        optimizer = torch.optim.Adam([weight], eps=0)
        for step in range(4):
            optimizer.state.clear()
            weight.grad = torch.full((4,), 2.0 - step)
            optimizer.step()

    result = checked(work)
    assert blamed(result) == ("addcdiv_", "nonfinite", "optimizer")
    assert (result.culprit.step, result.steps) == (2, 4)


def test_a_nan_in_the_data_is_not_called_the_operators_own(checked):
    x = torch.from_numpy(np.array([[np.nan] * 16], np.float32))
    model = around(torch.relu)
    assert "no watched call made" in checked(lambda: model(x)).culprit.text


def fills_in_parts(h):
    torch.full((h.numel(),), torch.nan)  # leaves NaN in freed memory
    out = torch.empty_like(h)
    out[:4] = h[:4]
    out[4:] = h[4:]
    return out


def repaired_in_place(h):
    ratio = h / (h > 0)
    ratio[~ratio.isfinite()] = 0
    return ratio


@both_searches
@pytest.mark.parametrize(
    "function",
    [
        lambda h: h.masked_fill(h < h.median(-1, keepdim=True).values, -torch.inf).softmax(-1),
        lambda h: (h + (torch.arange(32) > 3).float().log()).softmax(-1),
        lambda h: h.log().nan_to_num(neginf=0),
        lambda h: h + torch.where(h > -2, h, torch.nan).nanmean(),
        lambda h: F.dropout(h, 0.5),
        fills_in_parts,
        repaired_in_place,
    ],
)
def test_masks_dropout_and_empty_memory_raise_no_alarm(checked, function, nan_only):
    model, x = around(function), torch.randn(8, 16)
    assert checked(lambda: model(x), nan_only=nan_only).culprit is None


def test_a_gradient_scaler_may_overflow(checked):
    model = around(torch.relu)

    def work():
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu", 1e38)
        output = model(torch.randn(64, 16) * 10)
        scaler.scale((output - output.detach()).sum()).backward()
        assert not model[3].bias.grad.isfinite().all()
        scaler.step(optimizer)

    assert checked(work).culprit is None
