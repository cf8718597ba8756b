"""Each row of the settings agrees with itself: what a worker applies is what a reproduction writes."""

import subprocess
import sys

import pytest
import torch

from opfinder.runtime.settings import SETTINGS
from opfinder.runtime.targets import parse_targets
from opfinder.runtime.worker.startup import environment


def state():
    backends = torch.backends
    return (
        torch.get_num_threads(),
        torch.get_default_dtype(),
        backends.mkldnn.enabled,
        backends.cuda.matmul.allow_tf32,
        backends.cudnn.allow_tf32,
    )


@pytest.fixture
def frozen_flags():
    """The flags of `torch.backends` as an import of PyTorch's test helpers leaves them, for one test."""
    with torch.backends.__allow_nonbracketed_mutation():
        torch.backends.disable_global_flags()
        assert torch.backends.flags_frozen()
        yield


@pytest.mark.parametrize("setting", [s for s in SETTINGS.values() if not s.wraps], ids=lambda s: s.name)
def test_apply_reproduce_and_undo_agree(setting, frozen_flags):
    before, default = state(), environment("cpu")
    example = setting.help.replace("=N", f"={default.threads + 1}")
    (target,) = parse_targets(f"{setting.device or 'cpu'}{example}")
    with target.settings.applied():
        applied = state()
    assert applied != before == state()

    with torch.backends.__allow_nonbracketed_mutation():  # a reproduction runs without those helpers
        exec("\n".join(setting.reproduce(target.settings.values[setting.name])))
        reproduced = state()
        exec("\n".join(setting.undo(default)))
    assert (reproduced, state()) == (applied, before)


@pytest.mark.parametrize("before", ["highest", "high", "medium"])
@pytest.mark.parametrize(("switch", "inside"), [("off", "highest"), ("on", "high")])
def test_the_matmul_precision_can_be_read_under_tf32_and_after_it(before, switch, inside):
    with parse_targets("cuda+tf32=off")[0].settings.applied():  # which restores what this test sets
        torch.set_float32_matmul_precision(before)
        with parse_targets(f"cuda+tf32={switch}")[0].settings.applied():
            assert torch.get_float32_matmul_precision() == inside
        assert torch.get_float32_matmul_precision() == before


def test_a_reference_runs_on_the_cpu_under_the_settings_that_apply_there():
    cpu, cuda = parse_targets("cpu+threads=3,cuda:1+tf32=on")
    assert cpu.settings.for_reference() == cpu.settings
    assert cuda.settings.for_reference() == parse_targets("cpu")[0].settings


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs the newer switches of TF32")
@pytest.mark.slow
def test_tf32_can_be_set_after_user_code_has_used_the_newer_switches():
    program = """
import torch
from opfinder.runtime.targets import parse_targets
torch.backends.fp32_precision = "tf32"
with parse_targets("cuda+tf32=off")[0].settings.applied():
    print(torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision)
print(torch.backends.cuda.matmul.fp32_precision)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        "ieee",
        "ieee",
        "tf32",
    ]
