"""The tree of ops that really ran."""

import hashlib
import os
import subprocess

import pytest
import torch

from opfinder.tracing.results import FORMATTING, OTHER_THREADS, TensorInfo, walk_calls
from tests.tracing.checks import all_names, call, kinds, names, shown, step


@pytest.fixture(scope="module")
def plain(traced):
    return traced(
        """
        x[0,1]=1
        x[0]=1
        x[mask]=1
        a @ b
        s.item()
        3/x
        torch.div(x, x, rounding_mode="floor")
        for row in range(100): x[row % 3].neg().abs()
        print(x)
        try: torch.mm(x, x)
        except RuntimeError: x.sin()
        worker.submit(x.cos).result()
        """,
        setup="from concurrent.futures import ThreadPoolExecutor; worker = ThreadPoolExecutor()",
        shape=["x=3,4", "a=4,5,256", "b=1,256,1"],
    )


@pytest.mark.parametrize(
    ("code", "ops"),
    [
        ("x[0,1]=1", ["lift_fresh", "select.int", "select.int", "copy_"]),
        ("x[0]=1", ["lift_fresh", "select.int", "fill_.Tensor"]),
        ("x[mask]=1", ["lift_fresh", "index_put_"]),
        ("3/x", ["reciprocal", "mul.Tensor"]),
    ],
)
def test_the_ops_of_a_statement(plain, code, ops):
    assert names(step(plain, code).ops) == ops


def test_composites_and_the_ops_inside_kernels_both_appear(plain):
    [item] = step(plain, "s.item()").ops
    assert (item.op, names(item.children)) == ("aten::item", ["_local_scalar_dense"])
    assert "masked_fill_.Scalar" in names(call(step(plain, "x[mask]=1").ops, "_index_put_impl_").children)


def test_observing_does_not_turn_bmm_into_mm(plain):
    [matmul] = step(plain, "a @ b").ops
    assert "bmm" in names(matmul.children)
    assert "mm" not in all_names([matmul])


def test_calls_carry_their_arguments_and_results(plain):
    [div] = plain.steps[6].ops
    x = TensorInfo((3, 4), "float32", "cpu", "x")
    assert div.op == "aten::div.Tensor_mode"
    assert [(name, value) for name, value, _ in div.inputs] == [
        ("self", x),
        ("other", x),
        ("rounding_mode", "floor"),
    ]
    assert div.outputs == (TensorInfo((3, 4), "float32", "cpu"),)


def test_a_loop_is_folded(plain):
    [loop] = plain.steps[7].ops
    assert (loop.kind, loop.count, names(loop.children)) == ("repeat", 100, ["select.int", "neg", "abs"])


def test_printing_is_captured_and_its_ops_are_set_apart(plain):
    printed = step(plain, "print(x)")
    assert printed.stdout.startswith("tensor([[1.")
    assert names(printed.ops) == [FORMATTING]


def test_an_op_whose_exception_was_caught_is_listed(plain):
    assert names(plain.steps[9].ops) == ["mm", "sin"]


def test_other_threads_are_set_apart(plain):
    assert all_names(plain.steps[10].ops) == [OTHER_THREADS, "cos"]


NUMERIC = """
torch.manual_seed(0)
a, b, m = torch.randn(4, 5, 256), torch.randn(1, 256, 1), torch.randn(32, 32)
layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
with torch.no_grad(): encoded = layer(torch.randn(2, 3, 16))
results = a @ b, torch.linalg.svdvals(m), encoded
digest = hashlib.sha1(b"".join(result.numpy().tobytes() for result in results)).hexdigest()
"""


@pytest.mark.slow
def test_results_keep_their_bits_and_side_effects_happen_once(traced, tmp_path):
    log = tmp_path / "log"
    trace = traced(f"{NUMERIC}print(digest, file=open({str(log)!r}, 'a'))", setup="import hashlib")
    exec(NUMERIC, untraced := {"torch": torch, "hashlib": hashlib})
    assert log.read_text() == f"{untraced['digest']}\n"
    assert "_transformer_encoder_layer_fwd" in all_names(trace.steps[3].ops)  # hooks would switch it off


@pytest.fixture(scope="module")
def training(traced):
    setup = """
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        model, x = nn.TransformerEncoder(layer, 6), torch.rand(2, 3, 16)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
    """
    return traced("loss = model(x).square().mean(); loss.backward(); optimizer.step()", setup=setup)


def test_a_models_ops_are_grouped_by_module_and_its_layers_folded(training):
    model = training.steps[0].ops[0]
    [layers] = model.children
    assert (model.kind, model.op, model.modules) == ("module", "TransformerEncoder", ("model",))
    assert (layers.count, layers.modules) == (6, tuple(f"layers.{n}" for n in range(6)))
    linear = next(child for child in layers.children if child.modules == ("linear1",))
    assert names(linear.children) == ["linear"]


def test_backward_ops_are_under_their_node_and_module(training):
    linear = next(call for call in walk_calls(training.steps[1].ops) if call.modules == ("linear1",))
    node = call(linear.children, "AddmmBackward0")
    assert (linear.backward, node.kind) == (True, "autograd")
    assert names(node.children).count("mm") == 2


def test_a_training_step_makes_gradients_and_writes_the_parameters(training):
    _, backward, update = map(kinds, training.steps)
    assert len(update) == 72
    assert set(update.values()) == {"write"}
    assert backward == {f"{name}.grad": "new" for name in update}


def test_a_training_step_fits_a_few_screens(training):
    lines = shown(training).splitlines()
    assert sum(step.op_count for step in training.steps) > 2000
    assert len(lines) < 140
    assert [line for line in lines if len(line) > 80 and " " in line.strip()] == []  # a path is never cut
    assert "new       72 gradients in model" in lines


UNUSUAL = """
from __future__ import annotations
import dataclasses, pickle
@dataclasses.dataclass
class Batch:
    data: Unknown
batch = pickle.loads(pickle.dumps(Batch(x)))
lazy = nn.LazyLinear(3)
lazy(x)
torch.utils.swap_tensors(x, y)
nested = torch.nested.nested_tensor([x, y[:2]]) * 2
quantized = torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)
meta = torch.empty(2**40, device="meta")
mapped = torch.vmap(torch.dot)(x, y)
with torch.inference_mode(): frozen = x.clone().add_(1)
for row in torch.utils.data.DataLoader(list(x), num_workers=1): row.neg()
array = np.zeros(2)
array.resize(100)
x.untyped_storage().resize_(0)
"""


def test_unusual_code_runs_as_it_does_untraced(traced):
    trace = traced(UNUSUAL)
    new = {name for step in trace.steps for name, kind in kinds(step).items() if kind == "new"}
    assert new >= {"batch.data", "lazy.weight", "nested", "quantized", "meta", "mapped", "frozen", "row"}
    assert kinds(step(trace, "torch.utils.swap_tensors(x, y)")) == {"x": "metadata", "y": "metadata"}


def test_a_snippet_may_run_its_own_profiler(traced):
    trace = traced("with torch.autograd.profiler.profile() as p: x.neg()\nprint(p.function_events[0].name)")
    assert (names(trace.steps[0].ops), trace.steps[1].stdout) == (["neg"], "aten::neg\n")


def test_another_environments_torch(traced):
    if not (python := os.environ.get("OPFINDER_TEST_PYTHON")):
        pytest.skip("set OPFINDER_TEST_PYTHON to an interpreter with another torch")
    version = subprocess.check_output([python, "-c", "import torch; print(torch.__version__)"], text=True)
    trace = traced("x[0,1]=1", python=python)
    assert trace.torch == version.strip()
    assert (names(trace.steps[0].ops)[-1], kinds(trace.steps[0])) == ("copy_", {"x": "write"})


def test_each_op_has_its_role(plain):
    roles = {found.op: found.role for item in plain.steps for found in walk_calls(item.ops)}
    assert [roles[f"aten::{op}"] for op in ("neg", "copy_", "select.int")] == ["computes", "copies", "views"]
    assert roles[FORMATTING] is None
