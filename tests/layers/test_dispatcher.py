"""The layers that the source gives, held against the dispatcher and the tables of the installed torch."""

import pytest
import torch

import opfinder
from opfinder import Finder

OPERATORS = (
    "addmm", "mm", "bmm", "convolution", "native_layer_norm", "_softmax", "gelu", "relu", "cumsum", "exp",
    "div.Tensor", "embedding", "mse_loss", "prod", "topk", "gather", "tril", "cat", "polar", "histc",
    "grid_sampler_2d", "linalg_cross", "silu", "roll", "median", "searchsorted.Tensor", "_cdist_forward",
)  # fmt: skip
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def layers():
    finder = Finder("installed")
    return {
        op: finder.where(f"aten::{op if '.' in op else f'{op}.default'}", layers=True).layers
        for op in OPERATORS
    }


def has_kernel(op, key):
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{op}", key)


def overload(op):
    name, _, which = op.partition(".")
    return getattr(getattr(torch.ops.aten, name), which or "default")


def functions(nodes):
    return {found.name for node in nodes for found in (node, *node.children)}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_autocast(layers, device):
    found = {op for op in OPERATORS if any(device in rule.devices for rule in layers[op]["autocast"])}
    assert found == {op for op in OPERATORS if has_kernel(op, f"Autocast{device.upper()}")}


def test_vmap(layers):
    slow = {op for op in OPERATORS if "slow fallback" in layers[op]["vmap"][0].note}
    assert slow == {op for op in OPERATORS if not has_kernel(op, "FuncTorchBatched")}


def test_decompositions(layers):
    from torch._decomp import decomposition_table

    for op in OPERATORS:
        found = [node for node in layers[op]["decomposition"] if "Inductor" not in (node.note or "")]
        assert bool(found) == (overload(op) in decomposition_table), op


def test_python_meta_functions(layers):
    from torch._decomp import meta_table

    for op in OPERATORS:
        if function := meta_table.get(overload(op)):
            assert function.__name__ in functions(layers[op]["meta"]), op


def test_lowerings(layers):
    from torch._inductor import kernel, lowering  # noqa: F401  (`kernel` registers the templates)

    for op in OPERATORS:
        nodes = layers[op]["lowering"]
        assert bool(nodes) == (overload(op) in lowering.lowerings), op
        falls_back = any("a fallback" in (node.note or "") for node in nodes)
        assert not falls_back or overload(op) in lowering.fallbacks, op


def passes(code, setup=""):
    step = opfinder.trace(code, setup=setup, keys=True).steps[-1]
    return [(one.op.removeprefix("aten::"), one.key, one.because) for one in step.keys]


def test_keys_name_the_mode_or_the_argument_behind_each():
    setup = "a = torch.ones(2, 2, requires_grad=True); b = torch.ones(2, 2)"
    assert passes("a @ b", setup)[-2:] == [("mm", "AutogradCPU", "a requires grad"), ("mm", "CPU", "a, b")]
    assert passes("with torch.autocast('cpu'): a.mm(b)", setup)[0] == ("mm", "AutocastCPU", "torch.autocast")
    assert ("mm", "SparseCPU", "s") in passes("s.mm(b)", f"{setup}; s = b.to_sparse()")


def test_keys_of_a_factory_end_at_its_backend():
    assert [key for _, key, _ in passes("torch.ones(2)")] == ["BackendSelect", "CPU"]


def test_compiled_code_shows_its_kernel_and_none_of_the_compilers_work():
    def walk(calls):
        return [one for call in calls for one in (call, *walk(call.children))]

    trace = opfinder.trace("torch.compile(lambda a: (a + 1).relu())(x)", timeout=600)
    assert trace.error is None
    calls = walk(trace.steps[0].ops)
    assert not [call.op for call in calls if "dynamo" in call.op or (call.kind == "op" and "add" in call.op)]
    kernels = [call for call in calls if "cpp_fused_add_relu" in call.op]
    if not kernels:
        pytest.skip("this torch does not label its generated CPU kernels")
    assert [node.path for node in kernels[0].answer] == ["torch/_inductor/lowering.py"] * 2
