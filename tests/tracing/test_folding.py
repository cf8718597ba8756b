"""Folding repeats loses no call and keeps their order."""

from hypothesis import given
from hypothesis import strategies as st

from opfinder.tracing.ops.folding import RepeatFolder
from opfinder.tracing.results import Argument, Call, TensorInfo


def fold(calls):
    folder = RepeatFolder()
    return [item.call for item in folder.fold([folder.with_children(call, ()) for call in calls])]


def unfold(calls):
    return "".join(
        (unfold(call.children) if call.kind == "repeat" else call.op) * call.count for call in calls
    )


@given(st.text("abc", max_size=60))
def test_unfolding_gives_back_the_calls(ops):
    assert unfold(fold(map(Call, ops))) == ops


def test_a_loop_folds_to_one_round():
    first, loop, last = fold(map(Call, "x" + "abbc" * 50 + "y"))
    assert (first.op, loop.count, last.op) == ("x", 50, "y")
    assert [(call.op, call.count) for call in loop.children] == [("a", 1), ("b", 2), ("c", 1)]


def select(shape, index):
    return Call(
        "select", inputs=(Argument("self", TensorInfo(shape, "float32", "cpu")), Argument("index", index))
    )


def test_numbers_may_differ_between_repeats_but_shapes_may_not():
    same, other = fold([select((3,), 0), select((3,), 1), select((4,), 1)])
    assert (same.count, same.inputs[1].value) == (2, ...)
    assert (other.count, other.inputs[1].value) == (1, 1)
