"""An error is explained by the call that raised it, its operands and the calls that made them."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opfinder
from opfinder.scripts.probe import crashes
from tests.scripts.helpers import Apply, around, blamed


@pytest.fixture
def crashed(finder):
    def run(work):
        with pytest.raises(Exception) as raised, opfinder.checking(check=False, finder=finder) as block:
            work()
        assert not any("opfinder/scripts" in str(entry.path) for entry in raised.traceback)
        assert block.result.ending.kind == "exception"
        return block.result

    return run


def line_of(function, offset=0):
    return function.__code__.co_firstlineno + offset


def test_a_wrong_shape_has_the_module_the_operands_and_the_check(crashed):
    def flat(h):
        return h.view(8, 4, 8)[:, :3].flatten(1)

    result = crashed(lambda: around(flat)(torch.randn(8, 16)))
    culprit = result.culprit
    operands = {one.name: one for one in culprit.operands}
    assert (blamed(result), culprit.module) == (("addmm", "raised", "forward"), "3")
    assert (operands[None].shape, operands[None].function, operands[None].line) == (
        (8, 24),
        "flatten",
        line_of(flat, 1),
    )
    assert operands["3.weight"].shape == (4, 32)
    assert (culprit.check.name, culprit.check.path) == ("addmm", "aten/src/ATen/native/LinearAlgebra.cpp")
    assert "f32[4, 32]  3.weight" in result.report()


def test_a_wrong_dtype_is_followed_back_to_where_it_came_in(crashed):
    def work():
        rows = torch.from_numpy(np.ones((8, 16)))
        around(torch.relu)((rows - rows.mean()) * 2)

    culprit = crashed(work).culprit
    [rows] = [one for one in culprit.operands if not one.name]
    assert (rows.inherits, rows.inherited_from, rows.inherited_line) == (
        "float64",
        "from_numpy",
        line_of(work, 1),
    )
    assert culprit.remedy.change.endswith("to float32")


def test_a_wrong_device_is_followed_back_too(crashed):
    def work():
        far = torch.ones(2, 2, device="meta")
        near = torch.ones(2, 2)
        torch.cat([far, near * 2])

    near = crashed(work).culprit.operands[1]
    assert (near.inherits, near.inherited_from, near.inherited_line) == ("cpu", "ones", line_of(work, 2))


def test_an_overwritten_tensor_has_the_line_that_wrote_and_the_line_that_saved(crashed):
    def block(h):
        out = h.sigmoid()
        out[0] += h[0]
        return out

    result = crashed(lambda: around(block)(torch.randn(8, 16)).sum().backward())
    assert (blamed(result), result.culprit.line) == (("add_", "raised", "forward"), line_of(block, 2))
    assert f"aten::sigmoid in 2 at line {line_of(block, 1)} saved" in result.culprit.text


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_that_overwrites_a_saved_weight_is_named(crashed, foreach):
    model = around(torch.relu)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=foreach)

    def work():
        output = model(torch.randn(8, 16))
        output.sum().backward(retain_graph=True)
        optimizer.step()
        output.mean().backward()

    culprit = crashed(work).culprit
    assert (culprit.phase, culprit.line, culprit.operands[0].name) == (
        "optimizer",
        line_of(work, 3),
        "3.weight",
    )
    assert f"aten::addmm in 3 at line {line_of(work, 1)} saved" in culprit.text


BAD_INDICES = [
    (
        lambda: F.embedding(torch.tensor([[1, 12]]), torch.ones(9, 2)),
        "indices[0, 1] is 12, out of range for 9 rows",
    ),
    (
        lambda: F.cross_entropy(torch.ones(3, 4), torch.tensor([-100, 4, 4])),
        "target[1] is 4, out of range for 4 classes. So are 1",
    ),
    (
        lambda: torch.ones(2, 5)[:, torch.tensor([-5, 5])],
        "index[1] is 5, out of range for 5 elements along dimension 1",
    ),
    (
        lambda: torch.ones(2, 5).gather(0, torch.tensor([[0, -1]])),
        "index[0, 1] is -1, out of range for 2 elements",
    ),
]


@pytest.mark.parametrize(("work", "words"), BAD_INDICES)
def test_an_index_out_of_range_has_its_value_position_and_size(crashed, work, words):
    assert words in crashed(work).culprit.text


def test_on_a_gpu_an_index_is_checked_before_the_launch(crashed, monkeypatch):
    monkeypatch.setattr(crashes, "REPORTS_BAD_INDICES", frozenset())
    work, words = BAD_INDICES[0]

    def fails_later():
        with contextlib.suppress(IndexError):
            work()
        raise RuntimeError("CUDA error: device-side assert triggered")

    assert words in crashed(fails_later).culprit.text


@pytest.mark.parametrize(
    ("work", "op", "shapes"),
    [
        (lambda x, y: x.t().reshape(5, -1), "aten::reshape", []),
        (lambda x, y: F.cross_entropy(x, y), "aten::cross_entropy_loss", [(4, 3), (2,)]),
        (lambda x, y: nn.BatchNorm1d(5)(x), "aten::batch_norm", [(4, 3), (5,), (5,), (5,), (5,)]),
        (lambda x, y: nn.LSTM(5, 5)(x), "torch.nn.LSTM", [(4, 1, 3)]),
    ],
)
def test_a_check_that_comes_before_any_dispatch_is_read_from_the_traceback(crashed, work, op, shapes):
    culprit = crashed(lambda: work(torch.ones(4, 3), torch.tensor([0, 1]))).culprit
    assert (culprit.op, culprit.kind, [one.shape for one in culprit.operands]) == (op, "raised", shapes)


@pytest.mark.parametrize("fail", [lambda: {}["lr"], lambda: int("x"), lambda: [torch.ones(1)][3]])
def test_the_scripts_own_error_is_said_to_be_so_and_no_earlier_refusal_is_blamed(crashed, fail):
    def work():
        with pytest.raises(RuntimeError):
            torch.ones(2) @ torch.ones(3)
        fail()

    result = crashed(work)
    assert (result.culprit, result.verdict) == (None, "incomplete")
    assert f"the script's own, at test_crashes.py:{line_of(fail)}" in result.notes[0]


def test_a_nan_that_makes_an_operator_refuse_is_the_culprit(crashed):
    result = crashed(lambda: torch.multinomial(Apply(torch.sqrt)(torch.tensor([1.0, -1.0])), 1))
    assert [(site.op, site.kind) for site in result.findings] == [
        ("aten::sqrt", "nonfinite"),
        ("aten::multinomial", "raised"),
    ]


@pytest.mark.filterwarnings("ignore")
def test_an_error_in_a_loaders_worker_is_explained(crashed):
    rows = [torch.ones(3), torch.ones(4)]
    loader = torch.utils.data.DataLoader(rows, 2, num_workers=1, multiprocessing_context="fork")
    loader.collate_fn = lambda batch: batch[0] + batch[1]
    culprit = crashed(lambda: list(loader)).culprit
    assert (culprit.op, [one.shape for one in culprit.operands]) == ("aten::add.Tensor", [(3,), (4,)])


def test_a_block_keeps_an_operators_error_and_adds_its_report(finder):
    with pytest.raises(RuntimeError, match="must match") as raised, opfinder.checking(finder=finder):
        torch.ones(2) + torch.ones(3)
    assert "refuses its operands" in raised.value.__notes__[0]
