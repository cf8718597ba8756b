import pytest

from opfinder.api import Finder
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import line_of, write

SHARD = "torch/csrc/autograd/generated/python_torch_functions_1.cpp"
GLOBS = ["torch/csrc/autograd/generated/python_torch_functions*.cpp"]
TEXT = """\
// THPVariable_div(a, b) {
static PyObject * THPVariable_div(PyObject* self_, PyObject* args, PyObject* kwargs);
static PyObject * THPVariable_declared(PyObject* self_, PyObject* args);
static PyMethodDef functions[] = {
  {"div", castPyCFunctionWithKeywords(THPVariable_div), METH_VARARGS, NULL},
};
static PyObject * THPVariable_div_(PyObject* self_, PyObject* args) {
  return THPVariable_div(self_, args, nullptr);
}
static PyObject * THPVariable_div(PyObject* self_, PyObject* args, PyObject* kwargs) // the definition
{
}
struct structured_div_out_functional final : public at::native::structured_div_out {
};
struct TORCH_API DivBackward0;
struct TORCH_API DivBackward0 : public TraceableFunction {
};
variable_list MulBackward0::apply(variable_list&& grads) {
}
TORCH_IMPL_FUNC(ufunc_add_CPU)(const at::Tensor & self, const at::Tensor & out) {
}
"""


@pytest.mark.parametrize(
    ("name", "line_text"),
    [
        ("THPVariable_div", "// the definition"),
        ("THPVariable_div_", "THPVariable_div_("),
        ("structured_div_out_functional", "final"),
        ("DivBackward0", "TraceableFunction"),
        ("MulBackward0::apply", "grads"),
        ("ufunc_add_CPU", "TORCH_IMPL_FUNC"),
        ("ufunc_add", None),
        ("THPVariable_declared", None),
        ("structured_div_out", None),
        ("Variable_div", None),
        ("TraceableFunction", None),
    ],
)
def test_a_built_checkout_gives_the_definition_or_nothing(tree, name, line_text):
    write(tree, {SHARD: TEXT, SHARD.replace("_1", "Everything"): "\n" + TEXT})
    workspace = open_workspace(tree)
    assert workspace.built(name, GLOBS) == (line_text and (name, SHARD, line_of(tree, SHARD, line_text)))
    assert SHARD not in workspace.index.paths()
    assert workspace.permalink(SHARD, 1) is None


def test_a_query_follows_a_build_and_a_rebuild(tree):
    def binding():
        node = Finder(tree).where("torch.halve").nodes[0]
        return node.name, node.generated, node.path, node.line

    assert binding()[2] != SHARD
    for line in (1, 5):
        write(
            tree, {SHARD: "\n" * (line - 1) + "static PyObject * THPVariable_halve(PyObject* self_)\n{\n}\n"}
        )
        assert binding() == ("THPVariable_halve", True, SHARD, line)


def test_an_unbuilt_tree_has_no_generated_files(tree):
    assert open_workspace(tree).built("THPVariable_div", GLOBS) is None
