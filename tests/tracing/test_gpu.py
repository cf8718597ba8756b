"""What a CUDA device really launches."""

import pytest

from opfinder.tracing.results import walk_calls
from tests.tracing.checks import all_names, call, effect, kernels, kinds, shown, step

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def on_gpu(traced):
    code = """
        x / y
        x / 3
        x[0,1]=1
        x.softmax(1)
        a @ b
        v = x[:, :3]
        v.fill_(2)
        host = x.cpu()
        linear(leaf).sum().backward()
        norm(x)
    """
    setup = """
        linear, norm = nn.Linear(4, 2).cuda(), nn.BatchNorm1d(4).cuda()
        leaf = torch.ones(3, 4, device="cuda", requires_grad=True)
    """
    return traced(code, setup=setup, device="cuda", shape=["a=4,5,256", "b=1,256,1"], timeout=300)


def launches(calls):
    return [call for call in walk_calls(calls) if call.kind == "launch"]


def test_a_launch_is_under_its_op_and_linked_to_its_source(on_gpu):
    [div] = step(on_gpu, "x / y").ops
    [launch] = div.children
    assert (on_gpu.executed, div.device, kernels(div)[0]) == (True, "cuda:0", "div_true_kernel_cuda")
    assert (launch.kind, kernels(launch)[0]) == ("launch", "DivFunctor")
    assert "DivFunctor" in shown(on_gpu)
    assert kernels(launches(step(on_gpu, "x.softmax(1)").ops)[0])[0] == "softmax_warp_forward"


def test_dividing_by_a_number_launches_a_multiplication(on_gpu):
    [launch] = launches(step(on_gpu, "x / 3").ops)
    assert "MulFunctor" in launch.op


def test_storing_one_number_is_a_copy_from_the_host(on_gpu):
    store = step(on_gpu, "x[0,1]=1")
    [launch] = launches([call(store.ops, "copy_")])
    assert launch.op.startswith("Memcpy HtoD")
    assert effect(store, "x").written == (1,)


def test_matmul_keeps_its_path(on_gpu):
    ops = step(on_gpu, "a @ b").ops
    assert "mm" not in all_names(ops)
    assert launches([call(ops, "bmm")])


def test_memory_effects_on_the_device(on_gpu):
    assert kinds(step(on_gpu, "v.fill_(2)")) == {"x": "write", "v": "write"}
    host = effect(step(on_gpu, "host = x.cpu()"), "host")
    assert (host.copy_of, host.layout.device, host.shares_with) == ("x", "cpu", ())
    assert kinds(step(on_gpu, "norm(x)"))["norm.running_mean"] == "write"


def test_backward_runs_on_another_thread_and_is_still_grouped(on_gpu):
    ops = step(on_gpu, "linear(leaf).sum().backward()").ops
    [backward] = [call for call in ops if call.kind == "module" and call.backward]
    product = call([call(backward.children, "AddmmBackward0")], "mm")
    assert (backward.modules, product.inferred, bool(launches([product]))) == (("linear",), False, True)


def test_a_snippet_that_moves_its_own_tensors(traced):
    trace = traced("g = x.cuda(); g.neg()", timeout=300)
    assert kernels(trace.steps[1].ops[0])[0] == "neg_kernel_cuda"
    assert launches(trace.steps[1].ops)


def test_an_assertion_on_the_device_is_the_failure_of_its_statement(failed):
    trace = failed("x.neg(); x[torch.tensor([99], device='cuda')]; x.abs()", device="cuda", timeout=300)
    assert (len(trace.steps), trace.failure.code) == (2, "x[torch.tensor([99], device='cuda')]")
    assert "device-side assert" in trace.failure.message
    assert "index.Tensor" in all_names(trace.steps[1].ops)
