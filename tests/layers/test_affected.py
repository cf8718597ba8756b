"""From a change to its operators and tests."""

import json
import shlex

import pytest

from opfinder import Finder
from opfinder.model import walk
from tests.sources.trees import assert_refused, commit, edit, line_of

KERNEL = "aten/src/ATen/native/cpu/BlendKernel.cpp"


def at(finder, path, text):
    return f"{path}:{line_of(finder.source.root, path, text)}"


def names(items):
    return [item.name for item in items]


def test_a_line_gives_its_function_and_then_the_nearest_operators(layered):
    found = layered.affected([at(layered, KERNEL, "(a + b) / 2")])
    assert names(found.functions) == ["blend_kernel"]
    assert found.operators[0].startswith("aten::blend") and "aten::soften" in found.operators
    assert "aten::wobble" not in found.operators
    assert names(found.opinfos) == ["blend", "soften"]
    assert names(found.tests) == ["test_blend_of_equals"]
    assert shlex.split(found.commands[-1]) == ["pytest", "test/test_torch.py", "-k", "test_blend_of_equals"]


def test_a_macros_line_reaches_the_code_that_it_makes(layered):
    found = layered.affected([at(layered, KERNEL, "std::op(a)")])
    assert names(found.functions) == ["wobble_kernel"] and found.operators[0].startswith("aten::wobble")


def test_a_rule_reaches_the_operator_that_it_is_registered_for(layered):
    found = layered.affected([at(layered, "torch/_meta_registrations.py", "new_empty")])
    assert {"aten::factor", "aten::sharpen"} <= set(found.operators)
    assert "linalg.factorize" in names(found.opinfos)


@pytest.mark.parametrize(
    "written", ["BlendKernel.cpp:8", f"`{KERNEL}:8:14:`", KERNEL.replace("/", "\\") + ":7-9", f"{KERNEL}#L8"]
)
def test_places_as_people_paste_them(layered, written):
    assert names(layered.affected([written]).functions) == ["blend_kernel"]


def test_a_file_that_is_not_indexed_is_named(layered):
    assert "README.md" in layered.affected([KERNEL, "README.md"]).notes[0]


def test_bad_input_names_its_cause(own_tree, cli):
    def affected(*arguments, **options):
        return cli("affected", *arguments, "--source", own_tree, **options)

    assert_refused(affected(), "no git checkout")
    assert_refused(affected(f"{KERNEL}:9-3"), "names no lines")
    assert_refused(affected("-", input="\n"), "no file was named")
    assert_refused(affected("Nowhere.cpp"), "no indexed file", exit_code=1)
    commit(own_tree)
    assert_refused(affected("--base=--output=x"), "no commit or branch")


def test_an_operators_own_tests(layered, cli):
    assert names(layered.tests("factor").tests) == ["test_factor"]
    answer = json.loads(cli("where", "factor", "--tests", "--json", "--source", layered.source.root).stdout)
    assert answer["opinfos"] == ["linalg.factorize"]


def test_without_a_test_folder_the_entries_are_still_given(bundled):
    found = bundled.affected(["SoftMaxKernel.cpp"])
    assert {"softmax", "nn.functional.cross_entropy"} <= set(names(found.opinfos))
    assert not found.is_broad and "fetch --tests" in found.notes[-1]


def test_a_backward_kernel_reaches_the_forward_operators_tests(bundled):
    kernel = bundled.where("elu_backward").best[0]
    found = bundled.affected([f"{kernel.path}:{kernel.line + 1}"])
    assert "nn.functional.elu" in names(found.opinfos)
    assert "test_ops_gradients.py" in found.commands[0]


def test_a_change_to_what_everything_uses_says_so(real_tree):
    found = Finder(real_tree).affected(["aten/src/ATen/TensorIterator.cpp"])
    assert found.is_broad and len(found.opinfos) <= 40


@pytest.mark.parametrize(
    ("place", "among_the_first", "command"),
    [
        ("cpu/layer_norm_kernel.cpp:55", "test_LayerNorm_general", "test_modules.py -k '_nn_LayerNorm_"),
        ("cpu/FusedAdamKernel.cpp", "test_fused_matches_forloop", "test_optim.py -k '_Adam_"),
        ("cpu/FlashAttentionKernel.cpp", "test_sdpa_with_inf", "test/test_transformers.py"),
        ("cpu/Activation.cpp:990", "test_softplus_low_threshold", "test_unary_ufuncs.py"),
        ("mps/operations/SoftMax.mm", "test_softmax", "test/test_mps.py"),
    ],
)
def test_a_real_kernel_gets_its_own_tests_first(real_tree, place, among_the_first, command):
    found = Finder(real_tree).affected([place])
    assert among_the_first in names(found.tests[:8])
    assert command in "\n".join(found.commands)
    assert not {"test_forward", "test_step"} & set(names(found.tests[:50]))


def test_a_comment_in_a_backward_formula_hides_no_call(own_tree):
    edit(own_tree, "tools/autograd/derivatives.yaml", "(grad, other)", "(grad, /* by */ other)")
    answer = Finder(own_tree).where("blend", backward=True)
    assert "blend_self_backward" in [node.name for node in walk(answer.nodes)]
