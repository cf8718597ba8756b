"""Answers on real PyTorch source. The expected names are model-labelled, from reading that source."""

import re
import shutil
from pathlib import Path

import pytest

from opfinder import Finder
from opfinder.aten.names import OpName
from opfinder.model import walk
from tests.where.trails import best, line_of, names

DIVIDE = ("div_true_kernel", "div_true_kernel_cuda")


@pytest.fixture(scope="module")
def real(real_tree):
    return Finder(real_tree)


@pytest.mark.parametrize(
    ("query", "kernels"),
    [
        *(
            (query, DIVIDE)
            for query in ("torch.div", "div", "x / y", "x.div(y)", "aten::div.Tensor", "x /= 2")
        ),
        ("torch.div(a, b, rounding_mode='floor')", ("div_floor_kernel", "div_floor_kernel_cuda")),
        ("a @ b", ("mm_out_cpu", "mm_out_cuda")),
        ("F.linear", ("addmm_out_cpu", "addmm_out_cuda")),
        ("nn.Conv2d", ("mkldnn_convolution", "cudnn_convolution")),
        ("F.interpolate", ("upsample_nearest2d_kernel_impl", "upsample_nearest2d_out_cuda")),
        (
            "F.interpolate(x, mode='bilinear')",
            ("upsample_bilinear2d_kernel_impl", "upsample_bilinear2d_out_cuda"),
        ),
        ("x + y", ("add", "add")),
        ("torch.sin", ("sin_kernel", "sin_kernel_cuda")),
        (".item()", ("_local_scalar_dense_cpu", "_local_scalar_dense_cuda")),
        ("bool(x)", ("_local_scalar_dense_cpu", "_local_scalar_dense_cuda")),
        ("x[0,1]=1", ("copy_kernel", "copy_kernel_cuda")),
        ("x[0]=1", ("fill_kernel", "fill_kernel_cuda")),
        ("x[mask]", ("index_kernel", "index_kernel")),
        ("x[:, :3]", ("slice", "slice")),
        ("x.to('cuda')", ("copy_kernel", "copy_kernel_cuda")),
        ("x.numpy()", ("tensor_to_numpy", "tensor_to_numpy")),
        ("torch.tensor", ("internal_new_from_data", "internal_new_from_data")),
        ("x.data_ptr", ("THPVariable_data_ptr", "THPVariable_data_ptr")),
        ("x.stride()", ("THPVariable_stride", "THPVariable_stride")),
        ("x.grad_fn", ("VariableHooks::grad_fn", "VariableHooks::grad_fn")),
        ("x.to_sparse()", ("dense_to_sparse", "dense_to_sparse")),
        ("F.upsample_bilinear", ("upsample_bilinear2d_kernel_impl", "upsample_bilinear2d_out_cuda")),
        ("nn.UpsamplingNearest2d", ("upsample_nearest2d_kernel_impl", "upsample_nearest2d_out_cuda")),
        ("resize_", ("resize_", "resize_cuda_")),
        ("torch::ones_like", ("fill_kernel", "fill_kernel_cuda")),
        ("torch.max(x, y)", ("maximum_kernel", "maximum_kernel_cuda")),
        ("torch.fft.fft", ("_fft_r2c_mkl", "_fft_r2c_cufft")),
        ("F.cosine_similarity", ("cosine_similarity", "cosine_similarity")),
    ],
)
def test_best_kernels_in_the_bundled_index(bundled, query, kernels):
    assert tuple(best(bundled.where(query)).values()) == kernels


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("torch.matmul", "aten::dot aten::mv aten::mm aten::bmm sgemm_ cublasSgemm MmBackward0"),
        ("F.conv2d", "cudnnBackendExecute slow_conv2d_forward_cpu ConvolutionBackward0"),
        ("Tensor.item", "THPVariable_item"),
        ("set_", "THPVariable_set_ set_storage_cpu_ set_storage_cuda_"),
        ("torch::from_blob", "from_blob TensorMaker::make_tensor"),
        ("3 / x", "reciprocal_kernel mul_kernel"),
        ("nn.LSTM", "LSTMCell lstm_cudnn"),
        ("torch.linalg.cholesky", "spotrf_ cusolverDnXpotrf"),
        ("_foreach_add", "foreach_tensor_add_list_kernel_cuda"),
        ("grad_fn=<SliceBackward0>", "slice_backward"),
    ],
)
def test_trails_in_the_bundled_index(bundled, query, expected):
    assert set(expected.split()) <= set(names(bundled.where(query)))


@pytest.mark.parametrize(
    ("query", "device", "kernel"),
    [
        ("mm", "sparsecsrcpu", "addmm_out_sparse_compressed_cpu"),
        ("add", "sparsecpu", "add_out_sparse_cpu"),
        ("softmax", "nestedtensorcpu", "softmax_nested"),
    ],
)
def test_other_kinds_of_tensor_do_not_get_the_dense_kernel(bundled, query, device, kernel):
    assert best(bundled.where(query, [device])) == {device: kernel}


def test_undeclared_writes_are_flagged(bundled):
    flagged = {found.op for found in bundled.operators(mutating=True) if found.undeclared_writes}
    assert flagged >= {
        f"aten::{name}" for name in ("native_batch_norm", "instance_norm", "batch_norm_update_stats")
    }
    assert "aten::native_batch_norm_backward" not in flagged


@pytest.mark.parametrize("query", ["nn.MultiheadAttention", "torch.linalg.lstsq", "x[i] = y", "optim.Adam"])
def test_trail_is_bounded_and_its_short_form_has_the_same_answer(bundled, query):
    whole = bundled.where(query)
    assert len(names(whole)) < 1000
    assert whole.answer == bundled.where(query, complete=False).answer


@pytest.mark.real_source
def test_bundled_index_is_what_the_indexers_make_today(real, bundled):
    def facts(finder):
        return finder.workspace.index.scan("")

    is_current = facts(real) == facts(bundled)  # a diff of these would take minutes
    assert is_current, "rebuild it: python -m opfinder.index.bundle TREE"


@pytest.mark.real_source
@pytest.mark.parametrize("query", ["F.conv2d", "torch.sort", "F.softmax", "torch.svd", "optim.SGD"])
def test_every_place_names_its_node(real, query):
    answer = real.where(query)
    for node in walk(answer.nodes):
        if node.path and not (node.generated or node.macro or node.role in ("backward", "library")):
            name = re.split(r"[:.]+", node.name)[1 if node.role == "op" else -1]
            written = line_of(answer, node)
            if node.role == "meta":  # TORCH_META_FUNC2(div, Tensor) defines div_Tensor
                written = written.replace(", ", "_")
            assert name in written, node


@pytest.mark.parametrize(
    "spellings",
    [("torch.spmm", "torch.dsmm", "torch.mm"), ("k @ q", "a @ b"), ("torch.max(x, y)", "torch.maximum")],
)
def test_spellings_of_one_function_agree(bundled, spellings):
    first, *others = [best(bundled.where(query)) for query in spellings]
    assert all(other == first for other in others)


@pytest.mark.real_source
@pytest.mark.parametrize("tree", ["real_tree", "old_tree"])
def test_every_entry_resolves(request, tree):
    finder = Finder(request.getfixturevalue(tree))
    coverage = finder.coverage()
    assert (coverage.gaps, coverage.unknown_keys) == ((), {})
    assert finder.workspace.index.problems() == []
    for operator in finder.operators():
        assert finder.where(OpName.parse(operator.op).exact, complete=False).nodes[0].name == operator.op
    assert tuple(best(finder.where("x / y")).values()) == DIVIDE


def test_files_that_the_installed_torch_ships_index_cleanly(tmp_path):
    packaged = Path(pytest.importorskip("torchgen").__file__).parent / "packaged"
    shutil.copytree(packaged / "ATen", tmp_path / "aten/src/ATen")
    shutil.copytree(packaged / "autograd", tmp_path / "tools/autograd")
    finder = Finder(tmp_path)
    assert finder.workspace.index.problems() == []
    assert finder.coverage().unknown_keys == {}
    assert {"THPVariable_div", "aten::div.out", "DivBackward0"} <= set(names(finder.where("x / y")))
    assert finder.where(".item()").nodes[0].name == "THPVariable_item"
