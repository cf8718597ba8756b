"""From an operator that ran to its kernels, in the bundled index."""

import pytest

from opfinder.api import Finder
from opfinder.aten.names import OpName
from opfinder.runtime.kernel_links import KernelLinks, owner, prefer_seen

DIV = OpName.parse("aten::div.Tensor_mode")


@pytest.fixture(scope="module")
def links():
    return KernelLinks(Finder())


def test_a_composite_has_none_of_the_kernels_of_the_operators_that_it_calls(links):
    own = {node.name for node in links.kernels(OpName.parse("aten::matmul"), "cpu")}
    below = {node.name for node in links.kernels(OpName.parse("aten::mm"), "cpu")}
    assert own
    assert below
    assert not own & below


@pytest.mark.parametrize("kernel", ["div_trunc_kernel", "div_floor_kernel"])
def test_a_function_that_was_entered_comes_first(links, kernel):
    assert links.kernels(DIV, "cpu", [kernel])[0].name == kernel


def test_a_missing_device_is_told_from_a_missing_operator(links):
    missing = OpName.parse("aten::no_such_operator")
    assert (links.kernels(DIV, "abacus"), links.knows(DIV)) == (None, True)
    assert (links.kernels(missing, "cpu"), links.knows(missing)) == (None, False)


@pytest.mark.parametrize("op", ["aten::mm", "aten::bmm"])
def test_a_device_that_did_not_run_follows_one_that_did(links, op):
    answer = prefer_seen(links.lookup("torch.matmul", ["cpu", "cuda"]), {"cpu": [op]})
    assert [owner(answer, kernels[0]) for kernels in answer.answer.values()] == [op, op]
