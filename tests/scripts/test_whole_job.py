"""Work that a plain dispatch mode misses or breaks is watched, and runs once."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tests.scripts.helpers import Apply, around, blamed, one_off

TAPS = []


@torch.library.custom_op("tests::tap", mutates_args=())
def tap(x: torch.Tensor) -> torch.Tensor:
    TAPS.append(x.dtype)
    return x.clone()


class Tagged(torch.Tensor):
    """It only has the usual `__torch_function__`."""


class Hidden(torch.Tensor):
    """It computes out of any mode's sight."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        with torch._C._DisableTorchDispatch():
            return func(*args, **(kwargs or {}))


def per_sample(function, x):
    model = around(function)
    loss = lambda weights, row: torch.func.functional_call(model, weights, row).sum()  # noqa: E731
    return torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)["0.weight"]


WRAPPERS = {
    "subclass": lambda f, x: f(x.as_subclass(Tagged)),
    "wrapper subclass": lambda f, x: f(TwoTensor(x, x.clone())).b,
    "hidden subclass": lambda f, x: f(torch.Tensor._make_subclass(Hidden, x)),
    "vmap": lambda f, x: torch.vmap(f)(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (torch.ones_like(x),))[0],
    "per-sample gradients": lambda f, x: per_sample(lambda h: f(h) * h, x),
    "jit.trace": lambda f, x: torch.jit.trace(f, x.abs())(x),
    "jit.script": lambda f, x: f(torch.jit.script(nn.Sequential(nn.Identity()))(x)),
    "make_fx": lambda f, x: torch.fx.experimental.proxy_tensor.make_fx(f)(x.abs())(x),
    "inference mode": lambda f, x: torch.inference_mode()(f)(x),
}
SLOW_WRAPPERS = {
    "cond": lambda f, x: torch.cond(x.sum() < 1e9, f, torch.cos, (x,)),
    "compile, eager": lambda f, x: torch.compile(f, backend="eager", fullgraph=True)(x),
    "compile, aot_eager": lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True)(x),
    "compile, inductor": lambda f, x: torch.compile(f, fullgraph=True)(x),
    "export": lambda f, x: torch.export.export(Apply(f), (x,)).module()(x),
}


def faulty(x):
    return x.log() + 1


def healthy(x):
    return x.tanh() + 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("nan_only", [False, True])
@pytest.mark.parametrize(
    "name", [*WRAPPERS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_WRAPPERS)]
)
def test_the_call_inside_is_blamed_and_healthy_code_gives_the_same_values(checked, name, nan_only):
    wrap, x, found = {**WRAPPERS, **SLOW_WRAPPERS}[name], torch.randn(8, 16), []
    if name in SLOW_WRAPPERS:
        torch.compiler.reset()
    torch.manual_seed(1)
    result = checked(lambda: found.append(wrap(healthy, x).tolist()), nan_only=nan_only)
    torch.manual_seed(1)
    assert (result.problems, found) == ((), [wrap(healthy, x).tolist()])
    result = checked(lambda: wrap(faulty, x).tolist(), nan_only=nan_only)
    assert blamed(result) == ("log", "nonfinite", "forward")
    if name not in ("jit.trace", "make_fx", "export"):  # their graphs run without the function's frames
        assert result.culprit.source_line == "return x.log() + 1"


@pytest.mark.filterwarnings("ignore")
def test_a_trace_holds_none_of_the_checkers_calls(checked):
    model, x, graphs = around(torch.relu), torch.randn(2, 16), []
    trace = lambda: graphs.append([node.kind() for node in torch.jit.trace(model, x).inlined_graph.nodes()])  # noqa: E731
    trace()
    checked(trace)
    assert graphs[0] == graphs[1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_flex_attention_is_one_call(checked):
    from torch.nn.attention.flex_attention import flex_attention

    q = torch.randn(1, 2, 16, 16)
    assert checked(lambda: print(flex_attention(q, q, q, lambda score, *_: score * 2))).problems == ()
    culprit = checked(lambda: print(flex_attention(q, q, q, lambda score, *_: score.log()))).culprit
    assert culprit.op == "higher_order::flex_attention"


@pytest.mark.slow
def test_a_nan_in_a_compiled_backward_has_its_forward_line_and_module(checked, nan_only):
    def root(h):
        return (h * 0).sqrt() * 0 + h

    model = torch.compile(around(root), backend="aot_eager")
    culprit = checked(lambda: model(torch.randn(8, 16)).sum().backward(), nan_only=nan_only).culprit
    assert (culprit.op, culprit.node, culprit.module) == ("aten::div.Tensor", "SqrtBackward0", "2")
    assert (culprit.source_line, culprit.is_compiled) == ("return (h * 0).sqrt() * 0 + h", True)


@pytest.mark.slow
def test_running_a_graph_again_changes_nothing_of_the_job(checked):
    def state_after(run):
        torch.manual_seed(0)
        TAPS.clear()
        model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), Apply(lambda h: tap(h.log().detach())))
        tap.register_fake(torch.empty_like)
        run(lambda: torch.compile(model, backend="aot_eager")(torch.randn(8, 4)))
        return [*(one.tolist() for one in model.buffers()), torch.rand(1).item(), len(TAPS)]

    results = []
    assert state_after(lambda work: work()) == state_after(lambda work: results.append(checked(work)))
    assert results[0].culprit.kind == "nonfinite"


def test_a_custom_operator_with_a_side_effect_runs_once_and_is_not_called_compared(checked):
    TAPS.clear()
    alone = checked(lambda: tap(torch.ones(2)))
    assert (TAPS, alone.problems, alone.unchecked) == ([torch.float32], (), 1)
    compared = checked(lambda: tap(torch.ones(2)), "cpu,cpu+threads=1")
    assert (compared.verdict, "--pure tests::tap" in compared.problems[0]) == ("incomplete", True)
    TAPS.clear()
    assert checked(lambda: tap(torch.ones(2)), pure="tests::*").unchecked == 0
    assert [torch.float32, torch.float64] == TAPS


def test_a_custom_operator_that_only_computes_is_run_again(checked):
    assert checked(lambda: one_off(torch.ones(2))).unchecked == 0


@pytest.mark.slow
def test_under_a_compile_target_forward_runs_once(checked):
    calls = []
    model = around(lambda h: calls.append(1) or F.dropout(h))
    result = checked(lambda: model(torch.randn(8, 16)), "cpu,cpu+compile=aot_eager")
    assert (calls, result.verdict, result.compared) == ([1], "identical", 1)


def test_a_module_keeps_its_path_on_another_thread_of_the_backward_pass(checked):
    inner = nn.Sequential(nn.Identity(), Apply(lambda h: (h * 0).sqrt() * 0 + h))
    model = around(lambda h: checkpoint(inner, h, use_reentrant=True))
    model[2].inner = inner

    def work():
        thread = threading.Thread(target=model(torch.randn(8, 16)).sum().backward)
        thread.start()
        thread.join()

    assert checked(work).culprit.module == "2.inner.1"


def test_a_thread_that_is_older_than_the_check_is_watched_in_its_modules(checked):
    go, model = threading.Event(), around(torch.log)
    thread = threading.Thread(target=lambda: go.wait() and model(torch.randn(8, 16)))
    thread.start()
    assert blamed(checked(lambda: (go.set(), thread.join()))) == ("log", "nonfinite", "forward")


@pytest.mark.filterwarnings("ignore")
def test_an_error_in_a_thread_keeps_the_job_from_passing(checked):
    def work():
        thread = threading.Thread(target=lambda: torch.ones(2).sum() + {}["key"])
        thread.start()
        thread.join()

    assert checked(work).problems == ("a thread or child process raised KeyError: 'key'",)


class Rows(torch.utils.data.Dataset):
    def __init__(self, prepare):
        self.prepare = prepare

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.prepare(torch.arange(16.0) * (index != 2))


@pytest.mark.filterwarnings("ignore")
def test_a_loaders_worker_is_blamed_only_if_nobody_masks_its_nan(checked):
    model = around(torch.relu)
    loader = DataLoader(Rows(lambda row: row / row.max()), 2, num_workers=1, multiprocessing_context="fork")
    result = checked(lambda: [model(batch) for batch in loader])
    assert (blamed(result), [one.is_loader for one in result.processes]) == (
        ("div", "nonfinite", "forward"),
        [False, True],
    )
    assert checked(lambda: [model(batch.nan_to_num()) for batch in loader]).problems == ()


def test_a_foreach_write_still_makes_autograd_refuse(checked):
    weight = nn.Parameter(torch.ones(2))

    def work():
        loss = (weight * weight).sum()
        with torch.no_grad():
            torch._foreach_add_([weight], 1)
        loss.backward()

    with pytest.raises(RuntimeError, match="inplace"):
        checked(work)


@pytest.mark.parametrize("nan_only", [False, True])
def test_only_the_jobs_own_calls_are_counted(checked, nan_only):
    def work():
        torch.zeros_like(torch.empty(2))
        torch.eye(2).detach()

    counts = checked(work, nan_only=nan_only).operators
    assert counts == {
        "aten::empty.memory_format": 1,
        "aten::zeros_like": 1,
        "aten::eye": 1,
        "aten::detach": 1,
    }
