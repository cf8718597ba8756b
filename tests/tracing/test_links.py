"""Each op leads to its own code in the bundled index."""

import pytest

from opfinder.render.trace.tree import call_tree
from opfinder.tracing.ops.links import CallLinker
from opfinder.tracing.results import Call, walk_calls
from tests.tracing.checks import call, kernels, shown, step

SETUP = """
library = torch.library.Library("mine", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x + x, "CPU")
# Stands for an operator of a later release, whichever torch is installed.
aten = torch.library.Library("aten", "FRAGMENT")
aten.define("from_the_future(Tensor x) -> Tensor")
aten.impl("from_the_future", lambda x: x.neg(), "CPU")
sparse, leaf, linear = torch.eye(2).to_sparse(), torch.ones(2, requires_grad=True), nn.Linear(4, 2)
"""
ENTRIES = {
    "x[0,1]=1": "THPVariable_setitem",
    "x[:, :3]": "THPVariable_getitem",
    "s.item()": "THPVariable_item",
    "torch.div(x, y)": "THPVariable_div",
    "x / y": "__truediv__",
    "3 / x": "__rtruediv__",
    "F.relu(x)": "relu",
    "linear(x)": "forward",
}
OTHERS = [
    "a @ b",
    "x.to(torch.float32)",
    "sparse * sparse",
    "leaf.sin().sum().backward()",
    "F.conv2d(torch.ones(4, 3, 32, 32), torch.ones(8, 3, 3, 3))",
    "a.softmax(0)",
    "a.softmax(-1)",
    "torch.ops.mine.twice(x)",
    "torch.ops.aten.from_the_future(x)",
]


@pytest.fixture(scope="module")
def linked(traced):
    return traced("\n".join([*ENTRIES, *OTHERS]), setup=SETUP, shape=["a=2,3,4", "b=2,4,3"])


@pytest.mark.parametrize(("code", "name"), ENTRIES.items())
def test_the_entry_point(linked, code, name):
    assert step(linked, code).entry.name.rpartition(".")[2] == name


@pytest.mark.parametrize(
    ("code", "op", "kernel", "file"),
    [
        ("x / y", "div.Tensor", "div_true_kernel", "cpu/BinaryOpsKernel.cpp"),
        ("x[0,1]=1", "copy_", "copy_kernel", "cpu/CopyKernel.cpp"),
        ("s.item()", "item", "item", "Scalar.cpp"),
        ("s.item()", "_local_scalar_dense", "_local_scalar_dense_cpu", "Scalar.cpp"),
        ("a @ b", "bmm", "bmm_out_cpu", "LinearAlgebra.cpp"),
        ("sparse * sparse", "mul.Tensor", "mul_sparse", "sparse/SparseTensorMath.cpp"),
        ("leaf.sin().sum().backward()", "SinBackward0", "SinBackward0", "derivatives.yaml"),
    ],
)
def test_the_kernel(linked, code, op, kernel, file):
    found = call(step(linked, code).ops, op)
    assert found.answer[kernels(found).index(kernel)].path.endswith(file)


def test_a_composite_is_not_linked_to_kernels_that_did_not_run(linked):
    assert kernels(step(linked, "a @ b").ops[0]) == ["matmul"]
    assert kernels(step(linked, "x.to(torch.float32)").ops[0]) == ["to"]


def test_a_place_agrees_with_the_arguments_and_the_ops_that_ran(linked):
    convolution = step(linked, "F.conv2d(torch.ones(4, 3, 32, 32), torch.ones(8, 3, 3, 3))")
    assert kernels(call(convolution.ops, "_convolution")) == ["_convolution"]
    assert kernels(call(step(linked, "a.softmax(0)").ops, "_softmax"))[0] == "softmax_kernel_impl"
    assert kernels(call(step(linked, "a.softmax(-1)").ops, "_softmax"))[0] == "softmax_lastdim_kernel_impl"


def test_every_op_has_a_link_or_says_why_not(linked):
    ops = [call for step in linked.steps for call in walk_calls(step.ops) if call.kind == "op"]
    assert len(ops) > 50
    assert [call.op for call in ops if bool(call.answer) == bool(call.note)] == []


def test_an_op_that_the_index_lacks_is_shown_with_the_fetch_hint(linked, finder):
    [future] = linked.steps[-1].ops
    assert (future.op, future.answer, future.note) == ("aten::from_the_future", (), "not in PyTorch 2.6.0")
    assert kernels(future.children[0])[0] == "neg_kernel"
    assert linked.notes == (f"PyTorch 2.6.0 lacks aten::from_the_future; {finder.fetch_hint(linked.torch)}",)


def test_an_extensions_op_points_to_extra(linked):
    assert "--extra" in step(linked, "torch.ops.mine.twice(x)").ops[0].note


def test_the_terminal_gives_each_place(linked):
    assert "aten/src/ATen/native/cpu/BinaryOpsKernel.cpp:168" in shown(linked)


LAUNCHES = {  # as torch 2.11 reported them on an H200
    "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, float, float, "
    "at::native::binary_internal::DivFunctor<float> >, std::array<char*, 3ul> >(int, "
    "at::native::BinaryFunctor<float, float, float, at::native::binary_internal::DivFunctor<float> >, "
    "std::array<char*, 3ul>)": "vectorized_elementwise_kernel (DivFunctor)",
    "void (anonymous namespace)::softmax_warp_forward<float, float, float, 2, false, false>(float*, "
    "float const*, int, int, int, bool const*, int, bool)": "softmax_warp_forward",
    "i0_vectorized4_kernel": "i0_vectorized4_kernel  compiled at run time",
    "sm80_xmma_fprop_implicit_gemm_f32f32_f32f32_f32_nchwkcrs_nchw_tilesize32x32x8_stage3_warpsize1x2x1_g1_"
    "ffma_aligna4_alignc4_execute_kernel__5x_cudnn": (
        "sm80_xmma_fprop_implicit_gemm_f32f32_f32f32_f32_nch...  not in the source"
    ),
    "Memcpy HtoD (Pageable -> Device)": "Memcpy HtoD (Pageable -> Device)",
}


def test_launches_are_linked_by_their_names(finder):
    launches = CallLinker(finder).link([Call(name, "launch") for name in LAUNCHES])
    assert [kernels(launch)[:1] for launch in launches] == [
        ["DivFunctor"],
        ["softmax_warp_forward"],
        [],
        [],
        [],
    ]
    lines = call_tree(launches, finder.source, 80, everything=False).lines
    assert [line.plain.partition("- GPU ")[2] for line in lines] == list(LAUNCHES.values())
