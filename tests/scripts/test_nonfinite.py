"""A NaN is traced to the call that made it, and masks raise no alarm."""

import io

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from opfinder.scripts.probe import probe, scans
from tests.scripts.helpers import Apply, around, blamed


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


def test_a_gradient_scaler_may_overflow(checked, nan_only):
    model = around(torch.relu)

    def work():
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu", 1e38)
        output = model(torch.randn(64, 16) * 10)
        scaler.scale((output - output.detach()).sum()).backward()
        assert not model[3].bias.grad.isfinite().all()
        scaler.step(optimizer)

    assert checked(work, nan_only=nan_only).culprit is None


def test_a_nan_that_no_scale_can_mend_is_not_the_scalers(checked):
    model = around(lambda h: (h * 0).sqrt() * 0 + h)

    def work():
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
        for _ in range(3):
            optimizer.zero_grad()
            scaler.scale(model(torch.randn(8, 16)).sum()).backward()
            scaler.step(optimizer)
            scaler.update()

    result = checked(work)
    assert (blamed(result), result.steps) == (("div", "nonfinite", "backward"), 3)


SINKS = {
    "print": str,
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "numpy": lambda x: np.asarray(x),
    "save": lambda x: torch.save({"state": [x]}, io.BytesIO()),
    "safetensors": lambda x: safetensors.torch.save({"x": x}),
}


def unseen(value):
    """A tensor that has got the value behind torch's back."""
    tensor = torch.ones(3) * 2
    memory = np.ctypeslib.as_array((np.ctypeslib.ctypes.c_float * 3).from_address(tensor.data_ptr()))
    memory[0] = value
    return tensor


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize(
    "make",
    [
        lambda: unseen(np.nan),
        lambda: unseen(np.inf),
        lambda: torch.ones(3) * float("nan"),
        lambda: torch.ones(3) * float("inf"),
        lambda: torch.tensor([200.0]).exp(),
    ],
)
def test_whatever_reaches_a_result_fails(checked, nan_only, make, sink):
    result = checked(lambda: SINKS[sink](make()), nan_only=nan_only)
    assert (result.verdict, result.culprit.kind, result.gaps) == ("beyond tolerance", "nonfinite", ())


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.full((3, 3), -torch.inf).triu(1)[:, 2].flip(0).flip(0),
        lambda: torch.tensor(torch.inf)[None].clone(),
    ],
    ids=["mask", "best so far"],
)
def test_an_infinity_that_is_meant_may_be_shown_and_saved(checked, nan_only, make, sink):
    assert checked(lambda: SINKS[sink](make()), nan_only=nan_only).problems == ()


def test_a_mask_that_reaches_the_loss_fails(checked, nan_only):
    scores = torch.randn(2, 4, requires_grad=True)
    masked = lambda: scores.masked_fill(torch.arange(4) == 0, -torch.inf)  # noqa: E731
    work = lambda target: F.cross_entropy(masked(), torch.tensor([target, 1])).backward()  # noqa: E731
    assert checked(lambda: work(2), nan_only=nan_only).culprit is None
    assert blamed(checked(lambda: work(0), nan_only=nan_only)) == ("masked_fill", "nonfinite", "forward")


def test_a_sparse_tensor_is_scanned_too(checked):
    result = checked(lambda: print((torch.eye(3).to_sparse() * -1).sqrt()))
    assert blamed(result) == ("sqrt", "nonfinite", "forward")


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_large_weight_that_the_optimizer_spoils_is_traced_to_it(checked, nan_only, options):
    weights = [nn.Parameter(torch.ones(4)), nn.Parameter(torch.ones(70_000))]

    def work():
        optimizer = torch.optim.Adam(weights, eps=0, **options)
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        weights[1].grad[5] = 0
        optimizer.step()

    culprit = checked(work, nan_only=nan_only).culprit
    assert (culprit.phase, "weight" in culprit.reaches) == ("optimizer", True)
    assert "addcdiv" in culprit.op or "adam" in culprit.op


def test_a_device_is_waited_for_once_a_step(checked, monkeypatch):
    waits = []
    transfer = scans._transfer
    monkeypatch.setattr(scans, "READ_AT_ONCE", frozenset())
    monkeypatch.setattr(scans, "_transfer", lambda *given: waits.append("queue") or transfer(*given))
    monkeypatch.setattr(scans, "read", lambda _: waits.append("alone"))
    model = around(torch.relu)
    optimizer = torch.optim.AdamW(model.parameters())

    def work():
        for _ in range(5):
            optimizer.zero_grad()
            model(torch.randn(8, 16)).sum().backward()
            optimizer.step()

    with torch.profiler.profile() as profile:
        result = checked(work, nan_only=True)
    with torch.profiler.profile() as plain:
        work()
    reads = [sum(e.count for e in one.key_averages() if e.key == "aten::item") for one in (profile, plain)]
    assert (result.problems, waits, reads[0]) == ((), ["queue"] * 6, reads[1])  # the sixth is at the end


def test_nothing_is_read_while_a_cuda_graph_is_captured(checked, monkeypatch):
    def work():
        torch.ones(2).exp()
        with monkeypatch.context() as capture:
            capture.setattr(probe, "is_capturing", lambda: True)
            capture.setattr(scans, "scan", lambda _: pytest.fail("a tensor was scanned"))
            around(torch.relu)(torch.ones(2, 16)).sum().backward()

    result = checked(work)
    assert (result.verdict, result.calls, "CUDA graph" in result.problems[0]) == ("incomplete", 2, True)
