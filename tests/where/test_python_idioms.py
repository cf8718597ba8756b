"""The Python layer and the backward, on the miniature tree."""

import pytest

from opfinder.errors import NotFoundError
from tests.where.trails import best, line_of, names, node


@pytest.mark.parametrize(
    ("query", "entry", "operator"),
    [
        ("nn.Soften", "torch.nn.modules.soft.Soften", "aten::soften"),
        ("nn.Soften(3)(x)", "torch.nn.modules.soft.Soften", "aten::soften"),
        ("F.soften", "torch.nn.functional.soften", "aten::soften"),
        ("torch._C._nn.soften", "THPVariable_soften", "aten::soften"),
        ("torch.jiggle", "torch.functional.jiggle", "aten::jiggle"),
        ("_VF.jiggle", "THPVariable_jiggle", "aten::jiggle"),
        ("torch.linalg.split_up", "torch.linalg.split_up", "aten::factor"),
        ("F.shake", "torch.nn.functional.shake", "aten::wobble"),
        ("optim.Nudge", "torch.optim.nudge.Nudge", "aten::blend_.Tensor"),
        ("x.glimpse()", "THPVariable_glimpse", "aten::glimpse"),
        ("x.quiver()", "THPVariable_quiver", "aten::wobble"),
        ("x.shaky", "PropertyShaky", "aten::wobble"),
        ("x[1]", "THPVariable_getitem", "aten::peek.int"),
        ("x[1] = y", "THPVariable_setitem", "aten::blend_.Tensor"),
        ("x / y", "__truediv__", "aten::blend.Tensor"),
        ("x * y", "__mul__", "aten::mul.Tensor"),
        ("3 / x", "torch._tensor.Tensor.__rtruediv__", "aten::wobble"),
        ("-x", "torch._tensor.Tensor.__neg__", "aten::wobble"),
    ],
)
def test_python_name_leads_to_its_operator(mini, query, entry, operator):
    answer = mini.where(query)
    assert answer.nodes[0].name == entry
    assert node(answer, operator).main and not node(answer, operator).inferred


@pytest.mark.parametrize("name", ["torch.Wobble", "torch._C.TensorBase"])
def test_compiled_class_is_its_type_object_and_not_an_operator_of_that_spelling(mini, name):
    (binding,) = mini.where(name).nodes
    assert binding.role == "binding" and f'"{name}"' in line_of(mini, binding)


def test_flag_that_picks_a_function_shows_both(mini):
    assert {"aten::wobble", "aten::sharpen"} <= set(names(mini.where("F.shake")))


@pytest.mark.parametrize(
    ("query", "overload"),
    [
        ("torch.blend", "aten::blend.Tensor"),
        ("torch.blend(x, 2)", "aten::blend.Tensor"),  # the Scalar overload has no binding
        ("torch.ops.aten.blend(x, 2)", "aten::blend.Scalar"),
        ("torch.blend(x, y, out=z)", "aten::blend.out"),
        ("x.blend(y, finish='matte')", "aten::blend.Tensor_mode"),
        ("torch.ops.aten.blend.Tensor_mode", "aten::blend.Tensor_mode"),
        ("torch.ops.aten.wobble.default", "aten::wobble"),
        ("at::blend_out", "aten::blend.out"),
        ("blend.Scalar", "aten::blend.Scalar"),
    ],
)
def test_arguments_pick_the_overload(mini, query, overload):
    assert mini.where(query).operators[0].op == overload


@pytest.mark.parametrize("finish", ["matte", "gloss"])
def test_string_argument_picks_the_branch(mini, finish):
    assert best(mini.where(f"torch.blend(x, y, finish='{finish}')"))["cpu"] == f"blend_{finish}_kernel"


def test_wrapper_named_after_a_mode_takes_that_mode_and_not_the_default(mini):
    assert best(mini.where("F.treat"))["cpu"] == "wobble_kernel"
    assert best(mini.where("F.treat_blend"))["cpu"] == "blend_kernel"


def test_operator_in_a_namespace_that_lacks_it_is_answered_with_a_note(mini):
    answer = mini.where("torch.soften")
    assert answer.nodes[0].name == "aten::soften"
    assert "does not exist in Python" in answer.notes[0]


def test_backward_has_its_formula_helpers_and_kernels(mini):
    answer = mini.where("aten::blend.Tensor")
    backward = answer.nodes[1]
    assert (backward.role, backward.name) == ("backward", "BlendBackward0")
    assert line_of(answer, backward).startswith("- name: blend.Tensor(")
    assert [child.name for child in backward.children] == [
        "blend_self_backward"
    ]  # not the forward-mode formula
    assert best(mini.where("blend", backward=True)) == {"cpu": "wobble_kernel", "cuda": "wobble_kernel_cuda"}


def test_backward_of_a_composite_is_that_of_its_operators(mini):
    assert sorted(names(mini.where("F.soften"), "backward")) == ["BlendBackward0", "WobbleBackward0"]


@pytest.mark.parametrize(
    ("query", "operator"),
    [
        ("BlendBackward1", "aten::blend.Tensor_mode"),
        ("grad_fn=<WobbleBackward0>", "aten::wobble"),
        ("tensor([1.], grad_fn=<WobbleBackward0>)", "aten::wobble"),
        ("<WobbleBackward0 object at 0x7f00>", "aten::wobble"),
        ("autograd::engine::evaluate_function: WobbleBackward0", "aten::wobble"),
        ("WobbleBackwardAutogradNestedTensor0", "aten::wobble"),
    ],
)
def test_backward_node_by_name(mini, query, operator):
    answer = mini.where(query)
    assert (answer.nodes[0].role, answer.operators[0].op) == ("backward", operator)


def test_operator_that_is_not_differentiable_has_no_backward(mini):
    assert names(mini.where("steady"), "backward") == []
    with pytest.raises(NotFoundError, match="has no backward"):
        mini.where("steady", backward=True)
