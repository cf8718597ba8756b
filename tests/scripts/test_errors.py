"""A call's own error is kept apart from what it inherits and from what it amplifies."""

import copy
import os
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opfinder
from opfinder.errors import UsageError
from opfinder.kernels.worker.portable import run_anywhere
from opfinder.runtime.worker.observe.calls import Call
from opfinder.scripts.block import CheckFailedError
from opfinder.scripts.replay.sampling import sample_of
from tests.scripts.helpers import Apply, around, blamed, one_off

AUTOCAST = "cpu,cpu+autocast=bfloat16"


def forward(function):
    model, x = around(function), torch.randn(64, 16)
    return lambda: model(x)


def test_a_wrong_kernel_is_blamed_against_float64(checked):
    result = checked(forward(one_off), "cpu+threads=1")
    assert blamed(result) == ("one_off", "precision", "forward")
    assert result.culprit.error == pytest.approx(0.01, rel=0.05)


def test_of_two_targets_the_one_at_fault_is_named(checked):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        result = checked(forward(one_off), "cpu,cpu+threads=1")
    finally:
        torch.set_num_threads(threads)
    assert (blamed(result), result.culprit.target) == (("one_off", "own", "forward"), "cpu+threads=1")
    assert result.first_difference.op == "tests::one_off"


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu+precision=float64"])
def test_a_cancellation_is_sensitive_and_not_wrong(checked, devices):
    def variance(h):
        shifted = h + 1000
        return h * ((shifted * shifted).mean(-1, keepdim=True) - shifted.mean(-1, keepdim=True) ** 2)

    result = checked(forward(variance), devices)
    assert blamed(result) == ("sub", "amplified", "forward")


def test_autocast_blames_the_operator_with_its_casts_and_ranks_the_layers(checked):
    def waves(h):
        angles = torch.arange(5000.0, 5064)[:, None] @ torch.linspace(0.1, 1, 32)[None]
        return h * angles.cos()

    result = checked(forward(waves), AUTOCAST)
    assert blamed(result) == ("mm", "precision", "forward")
    assert (result.first_difference.module, result.culprit.module) == ("0", "2")
    assert max(result.layers, key=lambda layer: layer.share).module == "2"


def test_a_cast_that_the_user_wrote_is_blamed_itself(checked):
    work = forward(lambda h: h * torch.arange(5001.0, 5033).to(h.dtype).sin())
    assert blamed(checked(work, AUTOCAST)) == ("_to_copy", "precision", "forward")


def training(model, x, optimizer=torch.optim.AdamW, **options):
    def work():
        stepper = optimizer(model.parameters(), lr=1e-3, **options)
        for _ in range(3):
            stepper.zero_grad()
            output = model(x)
            output = output[0] if isinstance(output, tuple) else output
            F.cross_entropy(output.flatten(1), torch.arange(len(x)) % 4).backward()
            stepper.step()

    return work


HEALTHY = {
    "transformer": lambda: (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(4, 8, 16)),
    "convolutions": lambda: (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        torch.randn(4, 3, 12, 12),
    ),
    "lstm": lambda: (nn.LSTM(16, 16, batch_first=True), torch.randn(4, 8, 16)),
    "spectral": lambda: (
        around(lambda h: torch.fft.rfft(h).abs().repeat(1, 2)[:, :32] + torch.linalg.svdvals(h)[0]),
        torch.randn(8, 16),
    ),
}


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu+mkldnn=off", "cpu,cpu+precision=float64"])
@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.slow
def test_healthy_training_has_no_culprit(checked, name, devices):
    result = checked(training(*HEALTHY[name]()), devices)
    assert (result.culprit, result.steps, result.problems) == (None, 3, ())
    assert not any("could not be examined" in reason for reason in result.unchecked_reasons)


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("name", ["transformer", "convolutions"])
@pytest.mark.slow
def test_checking_changes_no_bit_of_the_training(checked, name, options):
    def weights_after(run):
        torch.manual_seed(0)
        model, x = HEALTHY[name]()
        run(training(model, x, **options))
        return [*model.state_dict().values(), torch.rand(1)]

    def with_check(work):
        assert checked(work).culprit is None

    plain, watched = weights_after(lambda work: work()), weights_after(with_check)
    assert all(map(torch.equal, plain, watched))


@pytest.mark.parametrize("name", ["transformer", "convolutions"])
def test_healthy_autocast_has_no_culprit(checked, name):
    result = checked(training(*HEALTHY[name]()), AUTOCAST)
    assert result.culprit is None
    assert 1e-4 < result.result_error < 0.05


def test_inference_mode_shows_the_usual_operators(checked):
    work = torch.inference_mode()(forward(lambda h: F.log_softmax(h, -1).log()))
    assert blamed(checked(work)) == ("log", "nonfinite", "forward")


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu+precision=float64"])
def test_a_write_by_numpy_is_no_fault(checked, devices):
    layer = nn.Linear(16, 16)

    def overwritten(h):
        h = h[:, :16].exp()
        layer(h)
        layer.weight.detach().numpy()[:] = 0.5
        h.numpy()[:] = 3
        return (layer(h) + 1).repeat(1, 2)

    assert checked(torch.no_grad()(forward(overwritten)), devices).findings == ()


def test_a_printed_mean_near_zero_is_no_culprit(checked):
    model = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32))
    assert (
        checked(lambda: model(torch.randn(8, 16)).mean().item(), "cpu,cpu+precision=float64").culprit is None
    )


def test_a_thread_is_watched_too(checked):
    def work():
        thread = threading.Thread(target=forward(torch.log))
        thread.start()
        thread.join()

    assert blamed(checked(work)) == ("log", "nonfinite", "forward")


def test_modules_and_steps_narrow_the_work(checked):
    model = nn.Sequential(Apply(one_off), nn.Sequential(nn.Tanh(), Apply(one_off)))

    def work():
        for _ in range(5):
            model(torch.randn(8, 16))

    culprit = checked(work, "cpu+threads=1", modules="1", steps="3-").culprit
    assert (culprit.module, culprit.step) == ("1.1", 3)
    assert checked(work, modules="encoder").problems == ("--module and --steps select no call",)


def test_calls_that_cannot_be_checked_are_counted_with_the_reason(checked):
    result = checked(lambda: (torch.rand(3, 3).to_sparse() * 2, torch.linalg.eigh(torch.eye(3))))
    reasons = " ".join(result.unchecked_reasons)
    assert all(words in reasons for words in ("random numbers", "sparse", "more than one right result"))
    assert result.unchecked == sum(result.unchecked_reasons.values()) >= 3


def test_a_setting_without_effect_is_not_called_agreement(checked):
    result = checked(lambda: torch.ones(4).exp(), AUTOCAST)
    assert (result.verdict, result.problems) == (
        "incomplete",
        ("no call ran under the autocast of cpu+autocast=bfloat16",),
    )


def test_a_block_raises_with_its_report_and_leaves_torch_as_it_was(finder):
    before = (nn.Module._call_impl, torch.autograd.backward, threading.Thread.start, dict(os.environ))
    with (
        pytest.raises(
            CheckFailedError, match=r"(?s)Culprit +aten::log makes NaN.*Cause +An argument outside"
        ) as raised,
        opfinder.checking(finder=finder),
    ):
        forward(torch.log)()
    culprit = raised.value.result.culprit
    assert (culprit.answer, culprit.reproduction) == ((), None)  # no kernel is to blame for log(-1)
    assert before == (nn.Module._call_impl, torch.autograd.backward, threading.Thread.start, dict(os.environ))
    assert "numpy" not in vars(torch.Tensor)
    assert not torch._C._len_torch_dispatch_stack()


def test_a_block_cannot_change_its_own_cpu_level():
    with pytest.raises(UsageError, match="runs in this process"):
        opfinder.checking("cpu:default,cpu")


def test_one_devices_attention_kernel_has_a_form_for_all():
    q, k, v = torch.randn(3, 1, 2, 8, 4)
    own = Call(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default, (q, k, v, 0.0, True), {})
    [portable] = run_anywhere(own)  # the kernel itself returns its logsumexp too
    assert torch.equal(portable, own.run()[0])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_script_on_either_device_is_checked_against_the_other(checked, device):
    model, x = HEALTHY["transformer"]()
    result = checked(lambda: model.to(device).eval()(x.to(device)).sum().backward(), "cpu,cuda")
    assert (result.culprit, result.compared > 0, result.first_difference is not None) == (None, True, True)


def test_a_wrong_kernel_keeps_its_place_and_its_reproduction(finder):
    with opfinder.checking(check=False, finder=finder) as block:
        print(torch.full((4,), 1e30).norm().item())
    culprit = block.result.culprit  # the norm fits float32, but the kernel squares first
    assert (culprit.op, culprit.causes[0].summary) == ("aten::linalg_vector_norm", "overflow in the kernel")
    assert culprit.answer[0].path.endswith(".cpp")
    assert "linalg_vector_norm" in culprit.reproduction.code


def test_ctrl_c_in_a_block_stays_ctrl_c(finder):
    with pytest.raises(KeyboardInterrupt), opfinder.checking(finder=finder) as block:
        (torch.zeros(2) / 0).sum().item()
        raise KeyboardInterrupt
    assert (blamed(block.result)[0], block.result.ending.kind) == ("div", "interrupt")


def test_a_comparison_of_targets_counts_the_gradients(checked):
    model, x = around(torch.relu), torch.randn(64, 16)
    wide = copy.deepcopy(model)
    wide(x).square().mean().backward()
    result = checked(lambda: model(x).float().square().mean().backward(), AUTOCAST)
    pairs = zip(model.parameters(), wide.parameters(), strict=True)
    measured = max(float((ours.grad - theirs.grad).norm() / theirs.grad.norm()) for ours, theirs in pairs)
    assert result.gradient_error == pytest.approx(measured, rel=0.05)
    assert result.result_error >= result.gradient_error


def test_a_nan_outranks_an_earlier_loss_of_precision(checked):
    result = checked(forward(lambda h: (((h + 1e6) - 1e6) * 2).sum(-1, keepdim=True) + h.log()))
    assert blamed(result) == ("log", "nonfinite", "forward")


def test_a_call_that_does_not_fit_the_budget_makes_the_verdict_incomplete(checked):
    x = torch.randn(1000, 1000)
    assert checked(lambda: x.softmax(0), memory="100MB").verdict == "within rounding"
    result = checked(lambda: x.softmax(0), memory="1MB")
    assert (result.verdict, "raise --memory" in result.problems[0]) == ("incomplete", True)


def test_a_large_weight_is_checked_in_less_memory_than_its_float64_copy(checked):
    layer, x = nn.Linear(1000, 1000), torch.randn(4, 1000)
    result = checked(lambda: layer(x).sum().backward(), memory="2MB")
    assert (result.problems, result.unchecked) == ((), 0)
    assert 0 < result.layers[0].own_error < 1e-5


def test_the_sample_of_a_large_call_holds_its_last_element():
    weight = nn.Parameter(torch.rand(300_000) + 1)
    call = Call(torch.ops.aten.mul_.Tensor, (weight.detach(), 2.0), {})
    sample = sample_of(call, 1000)
    assert sample.call.args[0].numel() <= 1000
    assert weight[-1] in sample.call.args[0]
    assert torch.equal(sample.call.run()[0], sample.pick(weight.detach() * 2))


def test_the_reference_run_shares_the_jobs_weights_and_never_writes_to_them(checked):
    weight = nn.Parameter(torch.randn(256, 256))
    before = weight.detach().clone()

    def work():
        casts = [weight.bfloat16() for _ in range(16)]  # their float32 copies would not fit
        casts[0][0] *= 3

    assert checked(torch.no_grad()(work), AUTOCAST, memory="3MB").gaps == ()
    assert torch.equal(weight, before)
