"""Each row of the settings agrees with itself: what a worker applies is what a reproduction writes."""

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


@pytest.mark.parametrize("setting", [s for s in SETTINGS.values() if not s.wraps], ids=lambda s: s.name)
def test_apply_reproduce_and_undo_agree(setting):
    before, default = state(), environment("cpu")
    example = setting.help.replace("=N", f"={default.threads + 1}")
    (target,) = parse_targets(f"{setting.device or 'cpu'}{example}")
    with target.settings.applied():
        applied = state()
    assert applied != before == state()

    exec("\n".join(setting.reproduce(target.settings.values[setting.name])))
    reproduced = state()
    exec("\n".join(setting.undo(default)))
    assert (reproduced, state()) == (applied, before)


def test_a_reference_runs_on_the_cpu_under_the_settings_that_apply_there():
    cpu, cuda = parse_targets("cpu+threads=3,cuda:1+tf32=on")
    assert cpu.settings.for_reference() == cpu.settings
    assert cuda.settings.for_reference() == parse_targets("cpu")[0].settings
