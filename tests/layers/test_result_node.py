"""The first autograd node of `--layers` is the `grad_fn` that the installed torch gives the call's result."""

import pytest
import torch
import torch.nn.functional as F

from opfinder import Finder

CALLS = (
    "F.cross_entropy(x, idx)",
    "F.cross_entropy(x, idx, label_smoothing=0.1)",
    "F.nll_loss(x, idx)",
    "F.linear(x, y, b)",
    "torch.matmul(x, y)",
    "F.max_pool2d(image, 2)",
    "F.conv2d(image, image)",
    "F.softsign(x)",
    "F.normalize(x)",
    "F.dropout2d(image, p=0.5, training=True)",
    "F.kl_div(x, y, reduction='sum')",
    "F.embedding_bag(idx, x, offsets=idx, mode='sum')",
    "torch.nanmean(x)",
    "torch.logdet(x)",
    "torch.linalg.eigvals(x)",
    "torch.t_copy(x)",
    "x.reshape(-1)",
)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finder():
    return Finder("installed")


def first_node(finder, call):
    return finder.where(call, layers=True, complete=False).layers["autograd"][0]


@pytest.mark.parametrize("call", CALLS)
def test_the_first_node_is_the_results(finder, call):
    shapes = {"x": (3, 3), "y": (3, 3), "b": (3,), "image": (1, 1, 4, 4)}
    tensors = {name: torch.rand(shape, requires_grad=True) for name, shape in shapes.items()}
    result = eval(call, {"torch": torch, "F": F, "idx": torch.arange(3), **tensors})
    assert first_node(finder, call).name == type(result.grad_fn).__name__


def test_a_node_that_shapes_decide_is_marked_as_inferred(finder):
    assert first_node(finder, "torch.matmul").inferred
    assert not first_node(finder, "F.softsign").inferred
