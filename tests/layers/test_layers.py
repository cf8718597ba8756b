"""Each idiom that registers a layer, on the miniature tree."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfinder import Finder
from opfinder.errors import NotFoundError
from opfinder.model import LAYERS
from opfinder.resolve.layers.fused_names import fused_operators
from tests.where.trails import line_of


def layer(finder, query, name):
    answer = finder.where(query, layers=True)
    return answer, answer.layers[name]


def test_layers_come_in_the_order_of_a_call_and_only_when_asked_for(layered):
    assert tuple(layered.where("blend", layers=True).layers) == LAYERS
    assert not layered.where("blend").layers


def test_autocast_gives_each_devices_policy_through_a_shared_list(layered):
    answer, rules = layer(layered, "blend", "autocast")
    by_device = {rule.devices: rule for rule in rules}
    assert by_device[("cpu",)].note.startswith("promote")
    assert by_device[("cuda",)].note.startswith("fp32")
    assert "_(blend, Tensor)" in line_of(answer, by_device[("cuda",)])
    assert "CastPolicy::fp32" in line_of(answer, by_device[("cuda",)].children[0])


def test_a_rule_is_not_lent_to_another_overload(layered):
    assert layer(layered, "aten::blend.Tensor_mode", "autocast")[1] == ()


def test_a_batching_rule_is_found_at_the_macros_use(layered):
    answer, [rule] = layer(layered, "blend", "vmap")
    assert line_of(answer, rule).strip() == "BATCHES(blend, Tensor, blend_batch_rule)"
    assert [code.name for code in rule.children] == ["blend_batch_rule"]


def test_without_a_batching_rule_the_slow_fallback_is_named(layered):
    _, [rule] = layer(layered, "factor", "vmap")
    assert "slow fallback" in rule.note
    assert [code.name for code in rule.children] == ["one_sample_at_a_time"]


def test_a_composite_has_the_layers_of_the_operator_that_it_calls(layered):
    _, [own, inner, *_] = layer(layered, "soften", "vmap")
    assert own.note.startswith("decomposed") and inner.note.startswith("of ")


@pytest.mark.parametrize(("op", "function"), [("blend", "blend_Tensor"), ("factor", "same_shape")])
def test_meta_functions_in_both_languages(layered, op, function):
    _, nodes = layer(layered, op, "meta")
    assert function in [found.name for node in nodes for found in (node, *node.children)]


def test_a_lowering_is_followed_through_a_loop_and_a_factory(layered):
    answer, [rule] = layer(layered, "blend", "lowering")
    assert "register_each_element(getattr" in line_of(answer, rule)
    assert "def per_element" in line_of(answer, rule.children[0])


@pytest.mark.parametrize(
    ("op", "words"), [("sharpen", "decomposed"), ("row_product", "lowered"), ("factor", "eager kernel")]
)
def test_what_compile_does(layered, op, words):
    assert words in layered.where(op, layers=True).compiled


def test_a_key_that_is_no_backend_gives_its_layer(layered):
    answer = layered.where("blend", ["Autograd", "Meta", "AutocastCPU"]).answer
    assert [node.name for node in answer["autograd"]] == ["BlendBackward0"]
    assert [node.name for node in answer["meta"]] == ["blend_Tensor"]
    assert [node.devices for node in answer["autocastcpu"]] == [("cpu",)]


@pytest.mark.parametrize("name", ["triton_poi_fused_blend_row_product_0", "cpp_fused_blend_row_product_12"])
def test_a_generated_kernel_gives_its_operators_and_their_lowerings(layered, name):
    answer = layered.where(name)
    assert [operator.op for operator in answer.operators] == ["aten::blend.Tensor", "aten::row_product"]
    assert {node.path for node in answer.answer["inductor"]} == {"torch/_inductor/lowering.py"}


def test_words_of_a_generated_kernel_that_are_no_operators_are_named(layered):
    assert "no operator was found for glaze" in layered.where("cpp_fused_blend_glaze_0").notes
    with pytest.raises(NotFoundError, match="holds no operator"):
        layered.where("cpp_fused_glaze_0")


OPERATORS = ["add", "_to_copy", "native_layer_norm", "native_layer_norm_backward", "norm", "_softmax"]


@given(st.lists(st.sampled_from(OPERATORS), min_size=1, max_size=8))
def test_a_generated_name_gives_back_the_operators_that_it_was_made_of(operators):
    name = f"triton_red_fused_{'_'.join(operators)}_3"
    assert fused_operators(name, OPERATORS.__contains__) == (operators, [])


def test_the_command_prints_every_layer(layered, cli):
    arguments = ("where", "blend", "--layers", "--source", layered.source.root)
    labels = [line.split()[0] for line in cli(*arguments).stdout.splitlines() if line[:1].islower()]
    assert labels[1:] == [*LAYERS, "torch.compile"]
    assert list(json.loads(cli(*arguments, "--json").stdout)["layers"]) == list(LAYERS)


def test_real_layers_that_were_once_answered_wrongly(bundled):
    assert bundled.where("layer_norm", ["Autograd"]).best[0].name == "NativeLayerNormBackward0"
    assert "addmm" in [node.name for node in bundled.where("addmm", ["Meta"]).answer["meta"]]


def test_an_old_tree_has_layers(old_tree):
    layers = Finder(old_tree).where("addmm", layers=True).layers
    assert layers["autocast"] and layers["autograd"][0].name == "AddmmBackward0"
