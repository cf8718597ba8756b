"""A device that is not there: nothing runs, and the source answers."""

import ast

import pytest

from opfinder.errors import UsageError
from opfinder.tracing.static.operations import Operations
from tests.tracing.checks import all_names, call, kernels, shown

ABSENT = "cuda:99"  # on a machine with a GPU too


@pytest.mark.parametrize(
    ("code", "queries"),
    [
        ("x[0,1]=1", ["x[0, 1] = 1"]),
        ("(x / 3).sum().item() + 1", ["x / 3", "x.sum()", "x.item()"]),
        ("y = x.T; y += 1", ["x.T", "x += 1"]),
        (
            "torch.div(x.neg(), 2, rounding_mode='floor')",
            ["x.neg()", "torch.div(x, 2, rounding_mode='floor')"],
        ),
        ("m = nn.Linear(4, 2).cuda(); m(x) > 0", ["torch.nn.Linear.forward", "x > 0"]),
        ("a, n = torch.ones(2), 3; -a; -n", ["torch.ones(2)", "-x"]),
        ("for _ in range(2): x = x * 2", ["x * 2"]),
        ("x = [1]; x[0] = 2; np.ones(2) / 2; x.append(1)", []),
        ("x.shape[0] * 2", []),
        ("def f(): return x + 1", []),
    ],
)
def test_which_operations_enter_pytorch(code, queries):
    assert list(Operations(["x"]).queries(ast.parse(code))) == queries


def test_the_source_answers_and_nothing_runs(traced, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    trace = traced(
        f"(x / y).item(); x.add_(1); x[0,1]=1; torch.no_such_op(x); {touch}", setup=touch, device=ABSENT
    )
    assert (trace.executed, (tmp_path / "ran").exists()) == (False, False)
    assert shown(trace).startswith("Nothing ran: torch ")
    divide, add, store, unknown, other = trace.steps
    assert all_names(divide.ops) == ["div.Tensor", "item", "_local_scalar_dense"]
    assert (kernels(divide.ops[0])[0], divide.ops[0].inferred) == ("div_true_kernel_cuda", True)
    assert add.notes == ("By its schema, aten::add_.Tensor changes self in place.",)
    assert store.entry.name == "THPVariable_setitem"
    assert "copy_kernel_cuda" in kernels(call(store.ops, "copy_"))
    assert unknown.notes == ("The source has no answer for torch.no_such_op(x).",)
    assert (other.ops, [step.effects for step in trace.steps]) == ((), [()] * 5)


def test_gdb_needs_a_real_run(traced):
    with pytest.raises(UsageError, match="gdb needs a real run"):
        traced("x / y", device=ABSENT, gdb=True)
