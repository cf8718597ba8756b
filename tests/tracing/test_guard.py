"""`before_writes` and `guard_read_only`, in this process."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opfinder.tracing.guard import ReadOnlyWriteError, before_writes, guard_read_only
from tests.tracing.checks import linux_only

pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")


@contextmanager
def writes_to(tensor):
    """The op and argument of each write to the storage of `tensor`."""
    seen = []

    def hook(write):
        if write.tensor.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr():
            seen.append((write.op.removeprefix("aten::"), write.argument))

    with before_writes(hook):
        yield seen


WRITES = {
    "x.add_(1)": ("add_.Tensor", "self"),
    "x[1] = 2": ("copy_", "self"),
    "x[x > 0] = 2": ("index_put_", "self"),
    "x.data.zero_()": ("zero_", "self"),
    "torch.neg(torch.ones(4), out=x)": ("neg.out", "out"),
    "torch._foreach_mul_([x], 2)": ("_foreach_mul_.Scalar", "self"),
    "F.relu(x, inplace=True)": ("relu_", "self"),
    "F.batch_norm(torch.rand(3, 4), x, torch.ones(4), training=True)": ("native_batch_norm", "running_mean"),
    "F.embedding(torch.tensor([0]), x.view(2, 2), max_norm=0.1)": ("embedding_renorm_", "self"),
    "with torch.inference_mode(): x.fill_(3)": ("fill_.Scalar", "self"),
}


def run(code, x):
    exec(code, {"torch": torch, "F": F, "x": x})


@pytest.mark.parametrize(("code", "expected"), WRITES.items())
def test_the_hook_hears_of_each_write_once_and_the_result_is_unchanged(code, expected):
    x, plain = torch.arange(4.0), torch.arange(4.0)
    torch.manual_seed(0)
    with writes_to(x) as seen:
        run(code, x)
    torch.manual_seed(0)
    run(code, plain)
    assert seen == [expected]
    assert torch.equal(x, plain)
    assert x._version == plain._version


@pytest.mark.parametrize(
    "code", ["x + 1", "x[:2]", "x.resize_(2, 2)", "x.unsqueeze_(0)", "F.batch_norm(torch.rand(3, 4), x, x)"]
)
def test_reads_and_changes_of_layout_are_not_writes(code):
    x = torch.ones(4)
    with writes_to(x) as seen:
        run(code, x)
    assert seen == []


def test_the_hook_runs_before_the_write_and_can_stop_it():
    def refuse(write):
        raise PermissionError(write.tensor.tolist())

    x = torch.zeros(2)
    with pytest.raises(PermissionError, match=r"\[0.0, 0.0\]"), before_writes(refuse):
        x.add_(1)
    assert x.add_(2).tolist() == [2, 2]


def test_hooks_nest_and_belong_to_their_thread():
    x = torch.zeros(2)
    with writes_to(x) as outer:
        with writes_to(x) as inner:
            x.neg_()
        x.abs_()
        thread = threading.Thread(target=x.exp_)
        thread.start()
        thread.join()
    assert (inner, outer) == ([("neg_", "self")], [("neg_", "self"), ("abs_", "self")])


def test_results_and_gradients_keep_their_bits():
    def compute():
        torch.manual_seed(0)
        a, b = torch.randn(4, 5, 256, requires_grad=True), torch.randn(1, 256, 1)
        product = (a @ b).mul_(0.1).relu_()
        product.sum().backward()
        return product, a.grad, torch.linalg.svdvals(torch.randn(32, 32)), torch.ones(2).half().div_(0.1)

    with before_writes(lambda write: None):
        watched = compute()
    assert all(map(torch.equal, watched, compute()))


def test_an_op_defined_after_first_use_is_covered():
    with before_writes(lambda write: None):
        pass
    library = torch.library.Library("opfinder_test", "FRAGMENT")
    library.define("bump(Tensor(a!) counter) -> ()")
    library.impl("bump", lambda counter: counter.numpy().fill(1), "CPU")
    x = torch.zeros(2)
    with writes_to(x) as seen:
        torch.ops.opfinder_test.bump(x)
    assert (seen, x.tolist()) == ([("opfinder_test::bump", "counter")], [1, 1])


@pytest.fixture
def saved(tmp_path):
    np.save(tmp_path / "my data.npy", np.arange(4, dtype="float32"))
    return tmp_path / "my data.npy"


@linux_only
@pytest.mark.parametrize("code", WRITES)
def test_the_guard_stops_a_write_to_a_read_only_file(saved, code):
    x = torch.from_numpy(np.load(saved, mmap_mode="r"))
    with pytest.raises(ReadOnlyWriteError) as raised, guard_read_only():
        run(code, x)
    assert (raised.value.op, raised.value.mapping) == (f"aten::{WRITES[code][0]}", str(saved))


@linux_only
@pytest.mark.parametrize(("mode", "in_file"), [("c", 0), ("r+", 1)])
def test_the_guard_lets_writable_mappings_through(saved, mode, in_file):
    with guard_read_only():
        x = torch.from_numpy(np.load(saved, mmap_mode=mode)).add_(1)
        copy = torch.from_numpy(np.load(saved, mmap_mode="r")).clone().add_(1)
    assert (x[0], copy[0]) == (1, in_file + 1)
