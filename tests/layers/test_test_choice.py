"""Which tests and pytest commands `affected` gives."""

import pytest

from opfinder import Finder
from tests.sources.trees import line_of, write

NATIVE = "aten/src/ATen/native"
KERNEL = f"{NATIVE}/cpu/BlendKernel.cpp:9"
INTERNAL = "torch/testing/_internal"
NN_TESTS = '''\
import numpy as np
import torch
import torch.nn.functional as F
from torch.nn import (
    Soften as Smooth,
)

class Net(torch.nn.Module):
    def forward(self, x):
        return torch.blend(x, x)

class TestNN(TestCase):
    def test_blend_in_name_only(self):
        """torch.blend(a, b)
def test_in_a_string(): torch.blend(a, b)
"""
        self.blend(np.blend(1))  # torch.blend(a, b)

    def test_forward(self):
        torch.factor(x)

    def test_soften(self):
        F.soften(a, b)

    def _check(self):
        return torch.ops.aten.blend.Tensor(a, b)

    def test_by_a_helper(self):
        self._check()

    def test_by_a_model(self):
        Net()(x)

    def test_Soften_module(self):
        Smooth()(x)

    def test_blend_method(self):
        (a + b).blend(c)

    @parametrize(
        "function", [torch.blend]
    )
    def test_blend(self, function, device):
        function(a, b)

    @onlyCUDA
    def test_blend_large(self, device):
        torch.blend(a, b)
'''
CALLER = "import torch\n\ndef test_blend_there():\n    torch.blend(a, b)\n"


@pytest.fixture
def finder(own_tree):
    (own_tree / "test/test_torch.py").unlink()
    files = {
        "test/test_nn.py": NN_TESTS,
        **dict.fromkeys(("test/test_mps.py", "test/test_cuda.py", "test/onnx/test_export.py"), CALLER),
        f"{INTERNAL}/common_modules.py": "module_db = [ModuleInfo(torch.nn.Soften, inputs)]\n",
    }
    return Finder(write(own_tree, files))


def files_of(found):
    return [word for command in found.commands for word in command.split() if word.endswith(".py")]


def test_tests_are_chosen_by_what_they_call_nearest_first(finder):
    tests = {test.name: test for test in finder.affected([KERNEL]).tests}
    assert set(tests) == {
        *("test_blend", "test_blend_method", "test_soften", "test_Soften_module"),
        *("test_by_a_helper", "test_by_a_model", "test_blend_there"),
    }
    assert list(tests)[:2] == ["test_blend", "test_blend_method"] and list(tests)[-1] == "test_blend_there"
    assert [name for name, test in tests.items() if test.inferred] == ["test_blend_method"]
    assert tests["test_Soften_module"].calls == "torch.nn.modules.soft.Soften"
    assert tests["test_blend"].line == line_of(finder.source.root, "test/test_nn.py", "def test_blend(")


@pytest.mark.parametrize(
    ("place", "suites"),
    [
        (KERNEL, "ops binary_ufuncs modules nn"),
        ("cuda/BlendKernel.cu", "ops binary_ufuncs modules nn cuda"),
        ("mps/Blend.mm", "mps modules"),
    ],
)
def test_the_commands_are_for_the_changed_device(finder, place, suites):
    files = {file for file in files_of(finder.affected([place])) if "gradients" not in file}
    assert files == {f"test/test_{suite}.py" for suite in suites.split()}


def test_a_class_counts_for_less_if_its_changed_method_is_not_called(own_tree):
    tests = "from torch.optim import Nudge\ndef test_made(): Nudge()\ndef test_used(): Nudge().rest()\n"
    files = {"torch/optim/nudge.py": "class Nudge:\n    def rest(self): ...\n", "test/test_optim.py": tests}
    found = Finder(write(own_tree, files)).affected(["nudge.py:2"])
    assert [(test.name, test.inferred) for test in found.tests] == [("test_used", False), ("test_made", True)]


def test_a_source_files_macro_is_not_its_namesake_in_another_file(own_tree):
    text = "#define CASE(x) x\nvoid {}() {{ CASE(1); }}\n"
    files = {f"{NATIVE}/{name}.cpp": text.format(name) for name in ("first", "second")}
    assert [node.name for node in Finder(write(own_tree, files)).affected(["first.cpp:1"]).functions] == [
        "first"
    ]


def test_a_python_functions_tests_include_those_of_its_operator_and_its_module(own_tree):
    tests = "import torch\ndef test_op(): torch.ops.aten.soften(a, b)\ndef test_module(): torch.nn.Soften()\n"
    found = Finder(write(own_tree, {"test/test_nn.py": tests})).tests("F.soften")
    assert [test.name for test in found.tests] == ["test_op", "test_module"]


def test_a_reference_suite_gets_only_the_entries_of_its_class(finder):
    assert "pytest test/test_binary_ufuncs.py -k _blend_" in finder.affected([KERNEL]).commands


def test_without_the_entries_text_every_reference_suite_is_run(bundled):
    command = bundled.affected(["UnaryGeometricSinKernel.cu"]).commands[0]
    assert "test/test_unary_ufuncs.py" in command and "_sin_" in command


def test_a_decompositions_helper_gets_the_decomposition_suite_and_no_eager_test(finder):
    text = "import torch\naten = torch.ops.aten\n\ndef _half(x):\n    return x / 2\n\n"
    text += "@register_decomposition(aten.blend)\ndef blend(a, b):\n    return _half(a + b)\n"
    root = write(finder.source.root, {"torch/_decomp/decompositions.py": text})
    found = Finder(root).affected(["_decomp/decompositions.py:5"])
    assert found.commands[0].startswith("pytest test/test_decomp.py -k '_blend_")
    assert "test/test_nn.py" not in files_of(found)


def test_an_optimizer_gets_the_tests_that_run_for_each_one(own_tree):
    files = {
        "torch/optim/optimizer.py": "class Optimizer: ...\n",
        "torch/optim/drift.py": "import torch\nfrom .optimizer import Optimizer\n\n"
        "class Drift(Optimizer):\n    def step(self):\n        torch.blend(self.a, self.b)\n",
        f"{INTERNAL}/common_optimizers.py": "optim_db = [OptimizerInfo(\n    Drift,\n)]\n",
        "test/test_optim.py": "@optims(optim_db)\ndef test_converges(optim_info): ...\n",
        "test/test_indexing.py": "def test_step():\n    x[::2].step()\n",
    }
    found = Finder(write(own_tree, files)).affected([KERNEL])
    assert [test.name for test in found.tests] == ["test_blend_of_equals", "test_converges"]
    assert "pytest test/test_optim.py -k _Drift_" in found.commands


@pytest.mark.parametrize(
    ("text", "selection"),
    [("aten.blend.Tensor", " -k test_by_a_helper"), ("@parametrize", " -k test_blend"), ("import numpy", "")],
)
def test_a_changed_test_file_runs_the_tests_that_changed(finder, text, selection):
    line = line_of(finder.source.root, "test/test_nn.py", text)
    assert finder.affected([f"test_nn.py:{line}"]).commands == (f"pytest test/test_nn.py{selection}",)


@pytest.mark.parametrize(("line", "entry"), [(2, "soften"), (5, "blend"), (8, "soften")])
def test_a_changed_opinfo_entry_or_sample_function_runs_that_entry(own_tree, line, entry):
    text = "def samples():\n    yield 1\n\nop_db = [\n    OpInfo('blend'),\n"
    text += "    OpInfo(\n        'soften',\n        sample_inputs_func=samples,\n    ),\n]\n"
    root = write(own_tree, {f"{INTERNAL}/common_methods_invocations.py": text})
    found = Finder(root).affected([f"common_methods_invocations.py:{line}"])
    assert [one.name for one in found.opinfos] == [entry]
