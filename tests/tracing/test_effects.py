"""What statements do to memory, as data and in words."""

import numpy as np
import pytest

from tests.tracing.checks import effect, kinds, linux_only, shown, step


@pytest.fixture(scope="module")
def layouts(traced):
    return traced(
        """
        b.resize_(2,3)
        v = x[:, :3]
        c.set_(c.untyped_storage(), 0, (2, 3), v.stride())
        w.set_(x.untyped_storage(), 1, v.shape, v.stride())
        same = x
        packed = v.contiguous()
        doubled = v.clone().mul_(2)
        x[0,3]=1
        x[1, 1] = x[1, 1]
        x[1:]
        v = v.t()
        grown.resize_(1000)
        """,
        setup="grown = torch.zeros(2); alias = grown[:1]",
        shape="2,4",
    )


def test_resize_restrides_the_same_storage(layouts):
    b = effect(step(layouts, "b.resize_(2,3)"), "b")
    assert (b.kind, b.same_storage) == ("metadata", True)
    assert (b.before.stride, b.layout.stride) == ((4, 1), (3, 1))
    assert b.layout.cells == (0, 1, 2, 3, 4, 5)
    assert (
        "restrided b: the same tensor over the same storage\n"
        "          shape   (2, 4) -> (2, 3)\n"
        "          strides (4, 1) -> (3, 1)\n"
        "          offset  0, as before\n"
        "          storage cells it reads:\n"
        "           before          after\n"
        "           0  1  2  3      0  1  2\n"
        "           4  5  6  7      3  4  5\n"
    ) in shown(layouts)


def test_a_slice_and_set_keep_the_strides(layouts):
    v = effect(step(layouts, "v = x[:, :3]"), "v")
    c = effect(layouts.steps[2], "c")
    assert (v.kind, v.shares_with, c.kind, c.same_storage) == ("view", ("x",), "metadata", True)
    assert v.layout.stride == c.layout.stride == (4, 1)
    assert v.layout.cells == c.layout.cells == (0, 1, 2, 4, 5, 6)
    assert "strides (4, 1), as before" in shown(layouts)


def test_set_can_move_a_tensor_to_another_storage(layouts):
    w = effect(layouts.steps[3], "w")
    assert (w.kind, w.same_storage, w.shares_with, w.layout.offset) == ("metadata", False, ("x", "v"), 1)


def test_an_alias_a_copy_and_a_result_are_told_apart(layouts):
    assert effect(step(layouts, "same = x"), "same").same_as == "x"
    packed = effect(step(layouts, "packed = v.contiguous()"), "packed")
    assert (packed.kind, packed.copy_of, packed.layout.stride) == ("new", "v", (3, 1))
    assert effect(step(layouts, "doubled = v.clone().mul_(2)"), "doubled").copy_of is None


def test_a_write_reaches_only_the_views_that_read_its_cells(layouts):
    store = step(layouts, "x[0,3]=1")
    assert kinds(store) == {"x": "write", "same": "write", "w": "write"}
    assert (effect(store, "x").written, effect(store, "w").written) == ((3,), (2,))
    assert effect(store, "x").by == ("aten::copy_",)


def test_storing_the_same_value_is_a_write(layouts):
    x = effect(step(layouts, "x[1, 1] = x[1, 1]"), "x")
    assert (x.kind, x.changed, x.written) == ("write", False, (5,))


def test_a_bare_expression_has_a_result_but_no_effect(layouts):
    bare = step(layouts, "x[1:]")
    assert (bare.effects, bare.result.kind, bare.result.layout.offset) == ((), "view", 4)


def test_rebinding_to_a_view_needs_no_hint(layouts):
    v = effect(step(layouts, "v = v.t()"), "v")
    assert (v.kind, v.same_storage, v.layout.stride, v.hint) == ("rebind", True, (1, 4), None)


def test_growing_moves_the_storage_under_every_view(layouts):
    grow = step(layouts, "grown.resize_(1000)")
    assert kinds(grow) == {"grown": "metadata", "alias": "metadata"}
    assert "moved to a new allocation" in effect(grow, "alias").hint


@pytest.fixture(scope="module")
def borrowed(traced):
    return traced(
        """
        t = torch.from_numpy(a)
        t.fill_(1)
        t.copy_(y)
        torch.add(y, y, out=t)
        t += 1
        t[:] = 0
        a[0] = 5
        t = torch.ones_like(t)
        t.zero_()
        over = torch.frombuffer(buffer, dtype=torch.float32)
        over.fill_(2)
        backwards = a[::-1]
        """,
        setup="buffer = bytearray(16)",
    )


def test_from_numpy_is_a_view_of_the_array(borrowed):
    t = effect(borrowed.steps[0], "t")
    assert (t.kind, t.shares_with) == ("view", ("a",))


@pytest.mark.parametrize("code", ["t.fill_(1)", "t.copy_(y)", "torch.add(y, y, out=t)", "t += 1", "t[:] = 0"])
def test_writes_go_through_to_the_array(borrowed, code):
    assert kinds(step(borrowed, code)) == {"a": "write", "t": "write"}
    assert effect(step(borrowed, code), "a").changed


def test_rebinding_leaves_the_array_alone_and_says_how_to_write(borrowed):
    rebind = step(borrowed, "t = torch.ones_like(t)")
    assert kinds(rebind) == {"t": "rebind"}
    assert (effect(rebind, "t").shares_with, effect(rebind, "t").left_behind) == ((), ("a",))
    assert kinds(step(borrowed, "t.zero_()")) == {"t": "write"}
    assert "written   a: in place through t, by fill_.Scalar\n" in shown(borrowed)
    assert "hint      To write into a instead, use t.copy_(...) or pass out=t.\n" in shown(borrowed)


def test_a_write_through_numpy_is_found_without_any_op(borrowed):
    store = step(borrowed, "a[0] = 5")
    assert (store.ops, store.entry) == ((), None)
    assert (effect(store, "t").kind, effect(store, "t").written, effect(store, "t").by) == (
        "write",
        (0, 1, 2, 3),
        (),
    )


def test_buffers_and_negative_strides_count_too(borrowed):
    assert effect(step(borrowed, "over.fill_(2)"), "buffer").through == "over"
    backwards = effect(borrowed.steps[-1], "backwards")
    assert (backwards.layout.stride, backwards.layout.offset, backwards.shares_with) == ((-4, 1), 8, ("a",))


HIDDEN_WRITES = {
    "norm(x)": {"norm.running_mean", "norm.running_var", "norm.num_batches_tracked"},
    "torch.batch_norm_update_stats(x, mean, var, 0.1)": {"mean", "var"},
    "norm.eval()(x)": set(),
    "x.apply_(lambda value: value + 1)": {"x"},
    "x.data.add_(1)": {"x"},
    "x.untyped_storage().fill_(7)": {"x"},
    "ctypes.memset(x.data_ptr(), 0, 4)": {"x"},
    "pool.submit(x.add_, 1).result()": {"x"},
    "large.numpy()[777, 7] = 1": {"large"},
    "F.embedding(torch.tensor([0]), parts['table'][0], max_norm=0.1)": {"parts['table'][0]"},
    "sparse.mul_(2)": {"sparse"},
    "nan.sum()": set(),
}


@pytest.fixture(scope="module")
def hidden(traced):
    setup = """
        import concurrent.futures, ctypes
        pool = concurrent.futures.ThreadPoolExecutor()
        norm, mean, var = nn.BatchNorm1d(4), torch.zeros(4), torch.ones(4)
        large, parts = torch.zeros(1000, 100), {"table": [torch.ones(2, 2)]}
        sparse, nan = torch.eye(2).to_sparse(), torch.full((2,), torch.nan)
    """
    return traced("\n".join(HIDDEN_WRITES), setup=setup)


@pytest.mark.parametrize(("code", "written"), HIDDEN_WRITES.items())
def test_writes_that_no_schema_declares_are_found(hidden, code, written):
    assert kinds(step(hidden, code)) == dict.fromkeys(written, "write")


def test_running_statistics_are_written_by_the_innermost_op_alone(hidden):
    [mean] = [effect for effect in step(hidden, "norm(x)").effects if effect.variable == "norm.running_mean"]
    assert mean.by == ("aten::native_batch_norm",)


@linux_only
def test_a_mapped_file_is_named(traced, tmp_path):
    path = tmp_path / "data.npy"
    np.save(path, np.zeros(4, "float32"))
    trace = traced(f"t = torch.from_numpy(np.load({str(path)!r}, mmap_mode='r+')); t[0] = 1")
    assert [effect(step, "t").mapped_file for step in trace.steps] == [str(path)] * 2
    assert np.load(path).tolist() == [1, 0, 0, 0]
