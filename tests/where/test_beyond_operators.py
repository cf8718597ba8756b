"""Questions about modules, headers, C++ aliases and Python's own operators, and the search for words."""

import random

import pytest

from opfinder.errors import NotFoundError
from opfinder.model import walk
from tests.trees import finder_for
from tests.where.trails import best, line_of, names

TREE = '''
--- c10/core/Quiet.h
#define KEEP_QUIET(code) \\
  code
namespace c10 {
struct QuietGuard { int depth; };
enum class Volume : int { Low, High };
constexpr Volume kLow = Volume::Low;
typedef QuietGuard Hush;
}
--- torch/csrc/api/include/torch/quiet.h
namespace torch {
using Silence = at::Hush;
using Circle = Loop;
using Loop = Circle;
}
--- torch/tidy.py
import torch

library = torch.library.Library("tidy", "DEF")
library.define("""
    fold(
        Tensor x
    ) -> Tensor
""")


@torch.library.impl(library, "fold", "CPU")
def fold_on_cpu(x):
    return x


@torch.library.custom_op("tidy::sweep", mutates_args=())
def sweep(x):
    """Removes the dust from a tensor."""
    return x


def undocumented(x):
    return x


class Broom:
    """Leaves a floor clean."""

    def __next__(self):
        return self._stroke()

    def _stroke(self):
        raise NotImplementedError


class WideBroom(Broom):
    def _stroke(self):
        return undocumented(self)
'''


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return finder_for(tmp_path_factory, TREE)


def first_screen(answer):
    return [(node.name.rpartition(".")[2], node.path) for node in walk(answer.nodes) if node.main]


@pytest.mark.parametrize(
    ("query", "lines"),
    [
        ("torch::Silence", ["using Silence", "typedef QuietGuard Hush", "struct QuietGuard"]),
        ("torch::QuietGuard", ["struct QuietGuard"]),
        ("at::Volume", ["enum class Volume"]),
        ("torch::kLow", ["constexpr Volume kLow"]),
        ("KEEP_QUIET", ["#define KEEP_QUIET"]),
    ],
)
def test_a_cpp_name_leads_through_namespaces_and_aliases(finder, query, lines):
    answer = finder.where(query)
    found = [line_of(answer, node) for node in walk(answer.nodes)]
    assert len(found) == len(lines) and all(map(str.startswith, found, lines))


def test_a_macro_ends_with_its_last_continued_line(finder):
    macro = finder.where("KEEP_QUIET").nodes[0]
    assert (macro.line, macro.end_line) == (1, 2)


def test_a_loop_of_aliases_ends(finder):
    assert set(names(finder.where("torch::Circle"))) == {"Circle", "Loop"}


def test_an_alias_is_not_found_in_a_namespace_that_lacks_it(finder):
    with pytest.raises(NotFoundError):
        finder.where("c10::Silence")


@pytest.mark.parametrize("query", ["torch/quiet.h", "#include <torch/quiet.h>", '#include "torch/quiet.h"'])
def test_a_header_lists_what_it_declares(finder, query):
    answer = finder.where(query)
    assert answer.file == "torch/csrc/api/include/torch/quiet.h"
    assert names(answer) == ["quiet.h", "Silence", "Circle", "Loop"]


def test_a_member_named_h_is_still_divided(bundled):
    assert best(bundled.where("x/self.h"))["cpu"] == "div_true_kernel"


@pytest.mark.parametrize(
    ("query", "kernel"), [("tidy::fold", "fold_on_cpu"), ("torch.ops.tidy.sweep", "sweep")]
)
def test_an_operator_that_pytorchs_python_defines(finder, query, kernel):
    assert best(finder.where(query))["cpu"] == f"torch.tidy.{kernel}"


def test_an_abstract_method_leads_to_its_overrides(finder):
    assert {"torch.tidy.WideBroom._stroke", "torch.tidy.undocumented"} <= set(names(finder.where("Broom")))


def test_a_module_is_its_file_and_its_public_names(finder):
    answer = finder.where("torch.tidy")
    assert answer.file == "torch/tidy.py"
    assert {"torch.tidy", "torch.tidy.sweep", "torch.tidy.Broom"} <= set(names(answer))


@pytest.mark.parametrize(
    ("words", "found"), [("dust", "sweep"), ("clean floors", "Broom"), ("quiet guards", "QuietGuard")]
)
def test_words_are_searched_in_names_and_docstrings(finder, words, found):
    answer = finder.where(words)
    assert answer.is_search and "search" in answer.notes[0]
    assert [name for name, _ in first_screen(answer)] == [found]


def test_any_declaration_is_found_at_its_line_whatever_its_spacing(tmp_path_factory):
    forms = ["using N{} = a::B < C < int > , 2 > ;", "typedef B N{} ;", "enum class N{} : int {{ X , Y }} ;"]
    draw = random.Random(0)
    text, lines = "", {}
    for number in range(40):
        lines[f"N{number}"] = text.count("\n") + 1
        words = draw.choice(forms).format(number).split()
        text += "".join(word + draw.choice([" ", "  ", "\t", "\n", " /* ; */ "]) for word in words) + "\n"
    finder = finder_for(tmp_path_factory, f"--- c10/core/Names.h\n{text}")
    assert {name: finder.where(name).nodes[0].line for name in lines} == lines


@pytest.mark.parametrize("words", ["dust storm", "the", "dust_"])
def test_a_search_needs_every_word(finder, words):
    with pytest.raises(NotFoundError):
        finder.where(words)


@pytest.mark.parametrize(
    ("query", "name", "path"),
    [
        ("torch._C", "initModule", "torch/csrc/Module.cpp"),
        ("torch._C._distributed_c10d", "_distributed_c10d", "torch/csrc/distributed/c10d/init.cpp"),
        ("nn.functional", "functional", "torch/nn/functional.py"),
        ("torch/extension.h", "h", "torch/extension.h"),
        ("torch::NoGradGuard", "NoGradGuard", "c10/core/GradMode.h"),
        ("torch::Tensor", "Tensor", "aten/src/ATen/templates/TensorBody.h"),
        ("at::cuda::getCurrentCUDAStream", "getCurrentCUDAStream", "c10/cuda/CUDAStream.cpp"),
        ("TORCH_LIBRARY", "TORCH_LIBRARY", "torch/library.h"),
        ("_c10d_functional::all_reduce", "all_reduce", "torch/csrc/distributed/c10d/Functional.cpp"),
        ("torch.ops.higher_order.cond", "cond_op_dense", "torch/_higher_order_ops/cond.py"),
        ("next(iter(loader))", "_next_data", "torch/utils/data/dataloader.py"),
        ("ScriptModule.save()", "ExportModule", "torch/csrc/jit/serialization/export_module.cpp"),
        ("nn.Parameter", "__new__", "torch/nn/parameter.py"),
        ("sdpa", "aten::scaled_dot_product_attention", "aten/src/ATen/native/native_functions.yaml"),
        ("flash attention", "cpu_flash_attention", "aten/src/ATen/native/cpu/FlashAttentionKernel.cpp"),
    ],
)
@pytest.mark.slow
def test_the_first_screen_has_the_place(bundled, query, name, path):
    assert (name, path) in first_screen(bundled.where(query, complete=False))
