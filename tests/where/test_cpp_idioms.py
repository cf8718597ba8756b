"""Macros, name lookup and redispatch in C++ bodies, on the miniature tree."""

import pytest

from tests.where.trails import best, line_of, names, node


@pytest.mark.parametrize(
    ("query", "name", "use", "macro"),
    [
        ("wobble", "wobble_out", "THROUGH_STUB(wobble)", "THROUGH_STUB"),
        ("wobble", "wobble", "SHAPE_LIKE_INPUT(wobble)", "SHAPE_LIKE_INPUT"),
        ("wobble", "wobble_kernel", "LOOP_AND_REGISTER(wobble)", "LOOP_AND_REGISTER"),
        ("_each_double", "each_double_slow", "EACH_OF_LIST(double)", "EACH_OF_LIST"),
        ("_as_Narrow", "_as_Narrow", "FOR_EACH_KIND(DEFINE_AS)", "FOR_EACH_KIND"),
    ],
    ids=["pasted impl", "meta", "kernel and registration", "nested and variadic", "X-macro from a header"],
)
def test_code_that_a_macro_makes_has_its_use_and_the_macro(mini, query, name, use, macro):
    answer = mini.where(query)
    made = node(answer, name)
    assert line_of(answer, made) == use
    assert f"#define {macro}" in line_of(answer, made.macro)


@pytest.mark.parametrize(
    ("query", "function", "callees"),
    [
        ("aten::soften", "soften", ["aten::blend.Tensor", "aten::wobble", "aten::mul.Tensor"]),
        ("aten::soften.out", "soften_out", ["aten::blend.out"]),
        ("aten::jiggle", "jiggle", ["aten::wobble.out", "into_new"]),
        ("aten::stretch", "stretch_symint", ["aten::wobble", "soften"]),
        ("aten::blend.Scalar", "blend", ["aten::blend.Tensor", "wrap_number"]),
        ("grid_product_anywhere", "grid_product_anywhere", ["aten::mul.Tensor"]),
    ],
    ids=[
        "lambda, method, operator",
        "_outf",
        "passed",
        "at::cpu, at::native",
        "by a result's type",
        "at::_ops",
    ],
)
def test_redispatch(mini, query, function, callees):
    children = node(mini.where(query), function).children
    assert [child.name for child in children] == callees
    assert not any(child.inferred for child in children)


def test_method_of_an_unknown_receiver_is_inferred(mini):
    answer = mini.where("second_hand")
    assert node(answer, "aten::wobble").inferred
    assert answer.answer["cpu"][0].inferred


@pytest.mark.parametrize("query", ["steady", "blend_kernel"])
def test_arithmetic_on_elements_is_no_operator_call(mini, query):
    assert "aten::wobble" not in [child.name for child in mini.where(query).nodes[0].children]
    assert "wobble_out" not in names(mini.where(query))


def test_file_local_function_hides_its_namesake(mini):
    assert names(mini.where("row_product"), "library") == ["cblas_sscal"]


def test_float_version_comes_first_and_the_others_stay_in_the_trail(mini):
    answer = mini.where("grid_product")
    assert [nodes[1].name for nodes in answer.answer.values()] == ["sgemm_", "cublasSgemm"]
    assert sorted(names(answer, "library")) == ["cublasDgemm", "cublasSgemm", "dgemm_", "sgemm_"]
    assert "cublasSgemm(" in line_of(answer, node(answer, "cublasSgemm"))


@pytest.mark.parametrize(
    ("query", "arithmetic"),
    [("blend", "BlendFunctor"), ("wobble", "wobble_string"), ("blend_matte_stub", "blend_matte_rows")],
    ids=["functor", "jiterator string", "launch"],
)
def test_cuda_arithmetic_follows_its_kernel(mini, query, arithmetic):
    assert mini.where(query).answer["cuda"][1].name == arithmetic


def test_branches_have_conditions_and_the_usual_one_leads(mini):
    answer = mini.where("product")
    assert node(answer, "aten::row_product").condition == "self.dim() == 3 && other.dim() == 1"
    assert best(answer)["cpu"] == "grid_product_cpu"


def test_rare_branch_is_in_the_trail_but_not_on_the_main_way(mini):
    assert not node(mini.where("product", ["sparsecpu"]), "aten::_only_sparse").inferred
    assert "aten::_only_sparse" not in names(mini.where("product", complete=False))


def test_function_of_several_operators_is_its_own_answer(mini):
    assert best(mini.where("aten::soften")) == {"cpu": "soften", "cuda": "soften"}


def test_dtypes_and_numeric_traits_are_read_from_the_kernel(mini):
    answer = mini.where("blend")
    assert set(answer.answer["cpu"][0].dtypes) == {
        *("uint8", "int8", "int16", "int32", "int64", "bfloat16", "float32", "float64")
    }
    assert "scalar-reciprocal" in [trait.kind for trait in answer.answer["cuda"][0].traits]


def test_each_step_is_expanded_once(mini):
    answer = mini.where("aten::stretch")
    assert names(answer).count("aten::wobble") > 1
    assert names(answer).count("wobble_kernel") == 1
