"""Faults to plant after one layer in the middle of any model. Each names the call that must be blamed."""

from collections.abc import Callable
from typing import NamedTuple

import torch


@torch.library.custom_op("planted::tf32", mutates_args=())
def tf32(x: torch.Tensor) -> torch.Tensor:
    """Keeps ten bits of the mantissa of a float32, as TF32 does."""
    return (x.view(torch.int32) & -(2**13)).view(x.dtype) if x.dtype == torch.float32 else x.clone()


@torch.library.custom_op("planted::one_element", mutates_args=())
def one_element(x: torch.Tensor) -> torch.Tensor:
    """Has the largest element of a float32 off by 1%."""
    result = x.contiguous().clone()
    if x.dtype == torch.float32:
        result.view(-1)[x.abs().argmax()] *= 1.01
    return result


for operator in (tf32, one_element):
    operator.register_autograd(lambda _, gradient: gradient)


def overflow(x):
    """A sigmoid as it is first written down, on large numbers."""
    grown = (x * 200 / x.max()).exp()
    return x * grown / (grown + 1)


def root_of_zero(x):
    """A distance of zero, whose root has no derivative."""
    return x + (x - x.detach()).abs().sqrt() * 0


def cancellation(x):
    """Adds an offset that leaves few digits for the values, and takes it off again."""
    offset = x.detach().abs().max() * 2**21
    return (x + offset) - offset


class Fault(NamedTuple):
    change: Callable[[torch.Tensor], torch.Tensor]
    op: str
    needs_backward: bool = False

    def plant(self, model):
        """Returns the layer. Deleting its `forward` takes the fault out again."""
        layers = [one for one in model.modules() if _has_matrix(one)]
        layer = layers[len(layers) // 2]
        forward = layer.forward
        layer.forward = lambda *args, **kwargs: self.change(forward(*args, **kwargs))
        return layer


def _has_matrix(module):
    return getattr(getattr(module, "weight", None), "ndim", 0) > 1


FAULTS = {
    "tf32": Fault(tf32, "planted::tf32"),
    "one-element": Fault(one_element, "planted::one_element"),
    "overflow": Fault(overflow, "aten::exp"),
    "cancellation": Fault(cancellation, "aten::sub"),
    "root-of-zero": Fault(root_of_zero, "aten::div", needs_backward=True),
}
