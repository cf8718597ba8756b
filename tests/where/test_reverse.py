"""From a kernel, a place or an error back to the operators, on the miniature tree."""

import pytest

from opfinder.errors import NotFoundError
from tests.where.trails import names

BLENDS = ("aten::blend.Tensor", "aten::blend.out", "aten::blend_.Tensor")
MATTE = ("aten::blend.Tensor_mode",)


@pytest.mark.parametrize(
    ("query", "definition", "operators"),
    [
        ("blend_stub", "blend_stub", BLENDS),
        ("blend_kernel_cuda", "blend_kernel_cuda", BLENDS),
        ("at::native::structured_blend_out::impl", "blend_out", BLENDS),
        ("cpu/BlendKernel.cpp:8", "blend_kernel", BLENDS),
        ("/home/me/pytorch/aten/src/ATen/native/cpu/BlendKernel.cpp:8:3: error", "blend_kernel", BLENDS),
        (
            "void at::native::(anonymous namespace)::blend_matte_rows<float>(float*, int)",
            "blend_matte_rows",
            MATTE,
        ),
        ("void at::native::some_loop<4, at::native::BlendFunctor<float> >(int)", "BlendFunctor", BLENDS),
        ("_ZN2at6native16blend_matte_rowsIfEEvPT_i", "blend_matte_rows", MATTE),
        ("CUDAFunctor_mul", "CUDAFunctor_mul", ("aten::mul.Tensor", "aten::mul.out")),
        ("RuntimeError: \"blend_cpu\" not implemented for 'Half'", "blend_kernel", BLENDS),
        ("\"grid_product_cpu\" not implemented for 'Int'", "grid_product_cpu", ("aten::grid_product",)),
        (
            'BlendKernel.cu:99: f: block: [0,0,0] Assertion `count > 0 && "no rows"` failed.',
            "blend_matte_rows",
            MATTE,
        ),
    ],
)
def test_gives_the_definition_and_the_operators_that_reach_it(mini, query, definition, operators):
    answer = mini.where(query)
    assert answer.nodes[0].name == definition
    assert answer.reached_from == operators


def test_dtype_error_says_what_is_admitted(mini):
    note = mini.where("\"grid_product_cpu\" not implemented for 'Int'").notes[0]
    assert note.endswith("admits float16, float32, float64")


def test_missing_kernel_error_picks_its_backend(mini):
    answer = mini.where("Could not run 'aten::wobble' with arguments from the 'SparseCUDA' backend.")
    assert list(answer.answer) == ["sparsecuda"]
    assert any("no kernel for" in note for note in answer.notes)


def test_line_of_the_yaml_gives_its_entry(mini):
    assert mini.where("native_functions.yaml:5").nodes[0].name == "aten::blend.Tensor"


def test_callers_shows_the_ways_down(mini):
    answer = mini.callers("sgemm_")
    assert names(answer) == ["aten::grid_product", "grid_product_cpu", "multiply", "sgemm_"]


def test_callers_of_an_operator_include_composites_and_formulas(mini):
    assert {"aten::soften", "aten::stretch", "BlendBackward0"} <= set(mini.callers("wobble").reached_from)


def test_namesake_in_another_file_has_its_own_callers(mini):
    assert mini.callers("Elsewhere.cpp:4").reached_from == ()
    assert mini.callers("Products.cpp:17").reached_from[0] == "aten::row_product"


@pytest.mark.parametrize("query", ["Nowhere.cpp:3", "Blend.cpp:9999", "Assertion `never` failed"])
def test_unknown_place_is_not_found(mini, query):
    with pytest.raises(NotFoundError):
        mini.where(query)
