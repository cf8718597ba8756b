"""Small models for the tests of whole scripts."""

import torch
from torch import nn


class Apply(nn.Module):
    """A layer that calls a function."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(function):
    """A network whose module `2` calls `function`."""
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), Apply(function), nn.Linear(32, 4))


def blamed(result):
    """The culprit in short; None if there is none."""
    site = result.culprit
    return site and (site.op.partition("::")[2].partition(".")[0], site.kind, site.phase)


@torch.library.custom_op("tests::one_off", mutates_args=())
def one_off(x: torch.Tensor) -> torch.Tensor:
    """A copy, but in float32 on one thread its largest element is off by 1%."""
    result = x.clone()
    if x.dtype == torch.float32 and torch.get_num_threads() == 1:
        result.view(-1)[x.abs().argmax()] *= 1.01
    return result
