"""A mechanism is named where a measurement shows it, and a remedy where it was tried."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.scripts.helpers import Apply, around, blamed


def kinds(result):
    return [cause.kind for cause in result.culprit.causes]


def variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


@pytest.mark.parametrize(
    ("formula", "op", "causes", "change"),
    [
        (lambda x: (x * 100).exp().sum(-1).log(), "exp", ["overflow"], "torch.logsumexp"),
        (lambda x: (e := (x * 100).exp()) / e.sum(-1, keepdim=True), "exp", ["overflow"], "torch.softmax"),
        (lambda x: (1 + (x * 100).exp()).log(), "exp", ["overflow"], "F.softplus"),
        (lambda x: (x * 100).softmax(-1).log().sum(), "log", ["underflow", "domain"], "torch.log_softmax"),
        (lambda x: (1 - (x * 9).sigmoid()).log().sum(), "rsub", ["cancellation"], "F.logsigmoid(-x)"),
        (lambda x: variance(x / 100 + 1000).sqrt(), "sub", ["cancellation"], "torch.var"),
        (lambda x: (x * 300).half().pow(2).mean().sqrt(), "pow", ["overflow"], "in float32"),
        (lambda x: x.relu() / x.relu().amin(), "div", ["domain"], "to the divisor"),
        (lambda x: F.layer_norm(x * 0, [64], eps=0), "native_layer_norm", ["domain"], "pass eps="),
        (lambda x: (x * 2).acos(), "acos", ["domain"], None),
        (lambda x: x[0, :1].std(), "std", ["domain"], None),
    ],
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("nan_only", [False, True])
def test_a_nan_has_its_mechanism_and_a_remedy_only_if_one_worked(
    checked, formula, op, causes, change, nan_only
):
    x = torch.randn(16, 64)
    result = checked(lambda: formula(x).tolist(), nan_only=nan_only)
    remedy = result.culprit.remedy
    assert (blamed(result)[0], kinds(result), remedy is None) == (op, causes, change is None)
    assert change is None or change in remedy.change
    assert (result.culprit.answer, result.culprit.reproduction) == ((), None)


def test_a_cancellation_without_a_nan_is_named_too(checked):
    result = checked(lambda: Apply(variance)(torch.randn(16, 64) + 1000))
    assert (blamed(result)[0], kinds(result)) == ("sub", ["cancellation"])
    assert "torch.var" in result.culprit.remedy.change


@pytest.mark.parametrize(("scale", "cause"), [(300, "overflow"), (3e-5, "underflow")])
def test_a_square_that_leaves_float16_is_blamed_although_no_nan_follows(checked, scale, cause):
    norm = Apply(
        lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 1e-7).rsqrt() if scale > 1 else x.pow(2) * 1e4
    )
    x = (torch.randn(16, 64) * scale).half()
    result = checked(lambda: norm(x))
    assert (blamed(result)[0], kinds(result)) == ("pow", [cause])


def test_an_overflow_that_a_division_absorbs_is_healthy(checked):
    assert checked(lambda: Apply(lambda x: 1 / (1 + (-100 * x).exp()))(torch.randn(64))).problems == ()


def train(model, optimizer, steps, scale=1.0):
    x = torch.randn(32, 16).to(model[0].weight.dtype) * scale
    for _ in range(steps):
        optimizer.zero_grad()
        F.mse_loss(model(x).float(), x[:, :4].float()).backward()
        optimizer.step()


def test_growth_is_named_with_its_values_also_before_anything_overflows(checked):
    def work(steps):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, 4))
        train(model, torch.optim.SGD(model.parameters(), lr=2), steps, scale=3)

    overflowed, diverged = (checked(lambda steps=steps: work(steps), nan_only=True) for steps in (30, 8))
    assert (kinds(overflowed), kinds(diverged), diverged.culprit.kind) == (
        ["overflow", "growth"],
        ["growth"],
        "growth",
    )
    assert "began to grow in step 1" in overflowed.culprit.causes[1].text
    assert [step for step, _ in diverged.culprit.magnitudes] == list(range(8))


def test_one_bad_batch_is_not_called_growth(checked):
    model = nn.Sequential(nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    assert kinds(checked(lambda: (train(model, optimizer, 6), train(model, optimizer, 1, 1e25)))) == [
        "overflow"
    ]


@pytest.mark.parametrize("options", [{}, {"foreach": True}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "rate", "is_lost"),
    [(torch.bfloat16, 1e-5, True), (torch.bfloat16, 2e-2, False), (torch.float32, 1e-10, False)],
)
def test_updates_that_round_away(checked, dtype, rate, is_lost, options):
    model = around(torch.tanh).to(dtype)
    result = checked(lambda: train(model, torch.optim.Adam(model.parameters(), rate, **options), 6))
    assert (result.culprit is not None) == is_lost
    if is_lost:
        assert (kinds(result), result.culprit.phase) == (["lost-update"], "optimizer")
        assert "master weights" in result.culprit.remedy.change


def test_a_moving_average_in_bfloat16_that_never_moves(checked):
    model = around(torch.tanh)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)

    def work():
        average = model[0].weight.detach().bfloat16()
        for _ in range(8):
            train(model, optimizer, 1)
            average.lerp_(model[0].weight.detach().bfloat16(), 1e-4)

    result = checked(work)
    assert (blamed(result)[0], kinds(result)) == ("lerp_", ["lost-update"])


@pytest.mark.parametrize(
    ("compute", "op"),
    [
        (lambda: (torch.tensor([200, 9], dtype=torch.uint8) + 100).float().mean(), "add"),
        (
            lambda: torch.tensor([70_000], dtype=torch.int32) * torch.tensor([70_000], dtype=torch.int32),
            "mul",
        ),
        (lambda: torch.tensor([40_000]).to(torch.int16), "_to_copy"),
        (lambda: (torch.arange(5) * 6364136223846793005 + 1442695040888963407) % 97, None),
        (lambda: (torch.arange(9, dtype=torch.int32) * 2**30) & 0xFF, None),
        (lambda: (h := torch.arange(5) + 2**60) ^ (h >> 31) * 1000, None),
        (lambda: torch.tensor([200, 9], dtype=torch.uint8).sum(), None),
    ],
)
def test_integers_that_wrap_around_but_not_in_hashing(checked, compute, op):
    result = checked(lambda: compute().tolist())
    assert blamed(result) == (op and (op, "wrapped", "forward"))
    if op in ("add", "mul"):
        assert result.culprit.remedy.change == "compute it in int64"


def test_a_parameter_that_nothing_initialised_is_named(checked):
    def work():
        model = around(torch.relu)
        model[3].bias = nn.Parameter(torch.empty(4))
        np.ctypeslib.as_array((np.ctypeslib.ctypes.c_float * 4).from_address(model[3].bias.data_ptr()))[:] = (
            np.nan
        )
        model(torch.randn(8, 16)).sum().backward()

    result = checked(work)
    assert (kinds(result), result.culprit.text[:12]) == (["uninitialised"], "3.bias holds")
    assert "makes" not in result.culprit.charge + result.culprit.text


def test_a_nan_in_a_checkpoint_is_blamed_on_its_loading_and_names_the_weight(checked):
    model, file = around(torch.relu), io.BytesIO()
    torch.save({**model.state_dict(), "3.bias": torch.full((4,), torch.nan)}, file)

    def work():
        model.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        model(torch.randn(8, 16)).sum().backward()

    result = checked(work)
    assert (kinds(result), result.culprit.text[:12]) == (["loaded-data"], "3.bias holds")
    assert "torch.load" in result.culprit.source_line


def function(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            calls.append("forward")
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, upstream):
            calls.append("backward")
            return backward(*ctx.saved_tensors, upstream)

    calls = []
    return Custom, calls


@pytest.mark.parametrize(
    ("forward", "backward", "words"),
    [
        (lambda x: x * x, lambda x, g: g * x, "is 0.5 times"),
        (lambda x: x * x, lambda x, g: g, "differs by"),
        (lambda x: x.relu(), lambda x, g: g * (x < 0), "differs by"),
        (lambda x: x.clone().mul_(x.sigmoid()), lambda x, g: g * x.sigmoid(), "differs by"),
        (lambda x: x * x, lambda x, g: 2 * g * x, None),
        (lambda x: x.round(), lambda x, g: g, None),
        (lambda x: x.sign(), lambda x, g: g * (x.abs() < 1), None),
        (lambda x: (x / x.abs().max() * 7).round() * x.abs().max() / 7, lambda x, g: g, None),
        (lambda x: x.clamp(-0.1, 0.1), lambda x, g: g, None),
        (lambda x: x.view_as(x), lambda x, g: -0.3 * g, None),
        (lambda x: torch.from_numpy(np.sin(x.detach().numpy())) + x, lambda x, g: g * (x.cos() + 1), None),
    ],
)
def test_a_backward_that_is_not_the_derivative(checked, forward, backward, words):
    custom, calls = function(forward, backward)
    model = around(lambda h: custom.apply(h))
    result = checked(lambda: model(torch.randn(8, 16)).square().sum().backward())
    assert (calls, result.gaps, result.culprit is None) == (["forward", "backward"], (), words is None)
    if words:
        assert (result.culprit.op, result.culprit.kind, words in result.culprit.text) == (
            "Custom.backward",
            "gradient",
            True,
        )


def test_a_wrong_backward_is_not_passed_as_the_first_call_or_under_an_earlier_name(checked):
    custom, _ = function(lambda x: x * x, lambda x, g: g * x)
    x, alias = torch.randn(5, requires_grad=True), custom.apply
    assert checked(lambda: custom.apply(x).sum().backward()).culprit.kind == "gradient"
    result = checked(lambda: alias(x).sum().backward())
    assert result.culprit or "Custom.apply was bound before" in "".join(result.unchecked_reasons)
