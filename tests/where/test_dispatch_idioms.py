"""From a yaml entry to its kernels, on the miniature tree."""

import re
import shutil

import pytest

from opfinder import Finder
from tests.where.trails import best, line_of, names, node


def test_structured_operator_leads_through_meta_impl_and_stub(mini):
    answer = mini.where("torch.blend")
    binding = answer.nodes[0]
    assert (binding.role, binding.generated) == ("binding", True)
    assert "def should_generate_py_binding" in line_of(answer, binding)
    assert [(child.role, child.name) for child in node(answer, "aten::blend.out").children] == [
        ("meta", "blend_Tensor"),
        ("impl", "blend_out"),
    ]
    assert node(answer, "blend_out").devices == ("cpu", "cuda")
    assert "DEFINE_DISPATCH(blend_stub)" in line_of(answer, node(answer, "blend_stub"))
    assert best(answer) == {"cpu": "blend_kernel", "cuda": "blend_kernel_cuda"}


def test_in_place_form_shares_the_meta_function_and_the_backward(mini):
    answer = mini.where("x.blend_(y)")
    assert {"blend_Tensor", "BlendBackward0"} <= set(names(answer))
    assert answer.operators[0].writes == ("self",)


def test_own_table_wins_over_the_delegate(mini):
    answer = mini.where("blend", ["sparse"])
    assert list(answer.answer) == ["sparsecpu", "sparsecuda"]
    assert [child.name for child in node(answer, "aten::blend.Tensor").children] == ["blend_sparse"]
    assert node(answer, "blend_sparse").path.endswith(".cpp")  # not the declaration in the header


def test_mps_kernel_is_read_from_objective_c(mini):
    answer = mini.where("blend", ["mps"])
    assert [found.name for found in answer.answer["mps"]] == ["blend_out_mps", "additionWithPrimaryTensor"]


def test_ufunc_is_the_answer_behind_its_generated_loops(mini):
    answer = mini.where("mul")
    assert best(answer) == {"cpu": "mul", "cuda": "mul"}
    assert "T mul(T left" in line_of(answer, answer.answer["cpu"][0])
    loop = node(answer, "CUDAFunctor_mul")
    assert loop.generated and "compute_ufunc_cuda_functors" in line_of(answer, loop)
    assert [len(node(answer, name).children) for name in ("mul_kernel", "CUDAFunctor_mul")] == [2, 1]


@pytest.mark.parametrize(
    ("op", "function"),
    [("aten::soften", "soften"), ("aten::soften.out", "soften_out"), ("aten::blend.Scalar", "blend")],
)
def test_entry_without_a_table_implies_its_function(mini, op, function):
    (implementation,) = mini.where(op).nodes[0].children
    assert (implementation.role, implementation.name, implementation.devices) == ("impl", function, ())


def test_composite_beside_backend_kernels_is_in_the_trail_but_not_the_answer(mini):
    answer = mini.where("grid_product")
    assert not node(answer, "grid_product_anywhere").main
    assert best(answer) == {"cpu": "grid_product_cpu", "cuda": "grid_product_cuda"}


@pytest.mark.parametrize(
    ("op", "generator", "origin"),
    [
        ("aten::stretch.out", "gen_composite_out_kernel", "aten::stretch"),
        ("aten::peek_copy.int", "GenCompositeViewCopyKernel", "aten::peek.int"),
    ],
)
def test_generated_kernel_points_at_its_generator_and_goes_on(mini, op, generator, origin):
    answer = mini.where(op)
    (kernel,) = answer.nodes[0].children
    assert kernel.generated and generator in line_of(answer, kernel)
    assert kernel.children[0].name == origin


def test_lazy_stub_gives_the_real_kernel(mini):
    answer = mini.where("factor")
    assert best(answer) == {"cpu": "factor_kernel", "cuda": "factor_on_gpu"}
    assert names(answer, "kernel") == ["factor_kernel", "factor_on_gpu"]
    assert names(answer, "library") == ["sgetrf_", "cusolverDnSgetrf"]


def test_stubs_of_one_name_keep_their_own_kernels(mini):
    assert "slim_gloss_kernel" not in names(mini.where("aten::blend.Tensor_mode"))
    assert best(mini.where("slim::blend_gloss_stub")) == {"cpu": "slim_gloss_kernel"}


def test_throwing_placeholder_loses_to_the_real_body(mini):
    answer = mini.where("sharpen")
    assert [child.name for child in node(answer, "sharpen").children] == ["cudnnSharpenForward"]
    assert answer.answer["cpu"] == ()
    assert "aten::sharpen has no kernel for CPU; it has kernels for CUDA" in answer.notes


def test_operator_for_sparse_tensors_only_is_shown_for_those(mini):
    answer = mini.where("_only_sparse")
    assert node(answer, "only_sparse_cpu").devices == ("sparsecpu",)
    assert any("sparsecpu" in note for note in answer.notes)


def test_sparse_kernel_that_only_forwards_stays_on_its_key(mini):
    assert [child.name for child in node(mini.where("hand_on"), "aten::blend.Tensor").children] == [
        "blend_sparse"
    ]


def test_sparse_kernel_is_the_answer_before_the_dense_kernels_of_its_values(mini):
    answer = mini.where("_only_sparse")
    assert list(best(answer).values()) == ["only_sparse_cpu"]
    assert "aten::wobble" in names(answer)


def test_torch_library_operator(mini):
    answer = mini.where("packed::blend")
    assert "m.def(" in line_of(answer, answer.nodes[0])
    assert node(answer, "PackedBlend::run").devices == ("quantizedcpu",)
    assert names(mini.where("torch.ops.packed.blend")) == names(answer)


def test_missing_definition_is_said_and_never_guessed(mini):
    (missing,) = mini.where("aten::lost").nodes[0].children
    assert (missing.name, missing.path) == ("lost_cpu", None)
    assert "no definition" in missing.note


def test_python_override_is_noted(mini):
    note = "torch/_native/wobble.py:2 can replace the CUDA kernel of aten::wobble from Python"
    assert note in mini.where("wobble").notes
    assert note in mini.where("F.shake").notes
    assert note not in mini.where("wobble", ["cpu"]).notes


def test_coverage_lists_gaps_and_unknown_keys(mini):
    coverage = mini.coverage()
    assert [(gap.owner, gap.kernel) for gap in coverage.gaps] == [("aten::lost", "lost_cpu")]
    assert list(coverage.unknown_keys) == ["from_the_future"]
    assert (coverage.entries["not found"], coverage.entries["generated"]) == (1, 3)


@pytest.mark.parametrize(
    "damage", ["  dispatch: [", "\tdispatch: x", '  tags: "open', "  a: b: c", "<<<<<<< HEAD"]
)
def test_broken_yaml_entry_is_named_and_the_others_are_kept(mini_tree, tmp_path, damage):
    table = shutil.copytree(mini_tree, tmp_path / "tree") / "aten/src/ATen/native/native_functions.yaml"
    entry = "- func: jiggle(Tensor self) -> Tensor\n"
    table.write_text(table.read_text().replace(entry, f"{entry}{damage}\n"))
    finder = Finder(tmp_path / "tree")
    assert any(re.search(r"line \d+: (broken YAML|a merge conflict)", notice) for notice in finder.notices)
    answer = finder.where("aten::glimpse")
    assert line_of(answer, answer.nodes[0]).startswith("- func: glimpse")


def test_backend_that_registers_only_the_out_form_serves_the_functional_one(mini_tree, tmp_path):
    (tmp_path / "backend.cpp").write_text(
        "Tensor& blend_on_chip(const Tensor& a, const Tensor& b, Tensor& out) { return out; }\n"
        'TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("blend.out", blend_on_chip); }\n'
        'TORCH_LIBRARY(chip, m) { m.def("shrink(Tensor x) -> Tensor"); }\n'
    )
    finder = Finder(mini_tree, extra=[tmp_path])
    assert best(finder.where("blend", ["privateuse1"])) == {"privateuse1": "blend_on_chip"}
    assert best(finder.where("blend", ["xpu"])) == {}
    assert finder.where("shrink").nodes[0].name == "chip::shrink"
