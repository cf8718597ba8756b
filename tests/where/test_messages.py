"""Errors, warnings and tracebacks lead to the line that makes them."""

import json
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder import Finder
from opfinder.errors import NotFoundError
from tests.trees import finder_for
from tests.where.trails import line_of

TREE = r"""
--- native/native_functions.yaml
- func: knit(Tensor self, Tensor other) -> Tensor
  dispatch:
    CPU: knit_cpu
    CUDA: knit_cuda
    SparseCPU: knit_sparse
- func: purl(Tensor self) -> Tensor
--- native/Knit.cpp
namespace at::native {
const char* const UNRAVELLED = "the yarn has come loose from its needle";

static std::string tangle_message(int knots) {
  return c10::str("found ", knots, " knots where the pattern allows none at all");
}

Tensor knit_cpu(const Tensor& self, const Tensor& other) {
  TORCH_CHECK(self.size(0) == other.size(0), "rows must have one length, but got ",
              self.size(0), " and ", other.size(0), " stitches");
  TORCH_CHECK_INDEX(self.dim() > 0, UNRAVELLED);
  TORCH_CHECK(self.numel() < 99, tangle_message(self.numel()));
  TORCH_INTERNAL_ASSERT(other.dim() == wanted_rank);
  TORCH_WARN_ONCE("knitting by hand is slow, and will be removed");
  if (self.dim() == 7) {
    std::ostringstream text;
    text << "a scarf of width " << self.size(1) << " is too wide to wear";
    throw std::runtime_error(text.str());
  }
  std::stringstream loops;
  for (int row : rows) {
    loops << "wanted loops " << row << "==" << 2 << " at row=" << row;
  }
  PyErr_SetString(PyExc_AssertionError, loops.str().c_str());
  PyErr_Format(PyExc_TypeError, "cannot cast on %d loops of %s wool", 1, kind);
  return self;
}

Tensor purl(const Tensor& self) {
  TORCH_CHECK(self.dim() == 1, "rows must have one length, but got ", 1, " and ", 2, " stitches");
  return self;
}
}
--- native/cuda/Knit.cu
__global__ void knit_kernel(int stitch) { CUDA_KERNEL_ASSERT(stitch >= 0 && stitch < row_length); }
Tensor knit_cuda(const Tensor& self, const Tensor& other) {
  TORCH_CHECK(self.is_cuda(), "the needles are on another device than ", self.device());
}
--- native/sparse/Knit.cpp
Tensor knit_sparse(const Tensor& self, const Tensor& other) {
  TORCH_CHECK(self.is_cpu(), "the needles are on another device than ", self.device());
}
--- native/Needles.cpp
void check_needles(const Tensor& self) {
  TORCH_CHECK(self.is_cpu(), "the needles are on another device than ", self.device());
}
void check_ball(const Tensor& self, const char* const label = "first", bool strict = true) {
  TORCH_CHECK(self.dim() > 1, "the ", label, " ball of wool must be round");
}
void check_hook(const Tensor& self) {
  TORCH_CHECK(self.is_floating_point(), "no hook of ", self.dtype(), " can pull a loop along ", self.dim());
  TORCH_CHECK(self.numel(), "no hook of any size fits");
}
--- native/nested/Needles.cpp
void check_nested_hook(const Tensor& self) {
  TORCH_CHECK(self.is_floating_point(), "no hook of Long can pull a loop along 0");
  TORCH_CHECK(self.numel(), "no hook of any size fits snugly");
}
--- native/mps/Knit.mm
std::string describe(MPSShape* shape) {
  std::string text;
  for (NSNumber* size in shape) {
    text += std::to_string(size.unsignedLongValue) + ",";
  }
  return text;
}
Spool::Spool(const Tensor& self) {
  TORCH_CHECK(self.is_mps(), "the spool was wound on another device");
}
--- native/Purl.cpp
Tensor& purl_out(const Tensor& self, Tensor& out) {
  TORCH_CHECK(self.dim() == out.dim(), "a row of ", self.dim(), " cannot be joined to this border");
}
--- aten/src/ATen/Loom.cpp
void Loom::join(const Tensor& row) {
  TORCH_CHECK(row.dim() == rank_, "a row of ", row.dim(), " cannot be joined to this border");
}
--- torch/_refs/__init__.py
def check_hook(x):
    raise RuntimeError(f"no hook of Long can pull a loop along {x.ndim}")
--- torch/nn/loss.py
import torch
import warnings

def _count(stitches):
    if stitches == 0:
        raise ValueError(f"expected some stitches to count, but got {stitches} of them")

class SnagError(RuntimeError):
    def __init__(self, row):
        super().__init__(f"Yarn snagged badly\nRow: {row}")

def trace_stitch(x):
    unimplemented(f"cable stitch: {x}")

def mend(x):
    _count(len(x))
    warnings.warn("mending %s holes is only for a while" % len(x))
    return torch.knit(x, x)
"""
TRACEBACK = """Traceback (most recent call last):
  File "/home/me/loss.py", line 6, in <module>
    y = mend(x)
  File "/env/site-packages/torch/nn/loss.py", line 900, in mend
    return torch.purl(x)
           ^^^^^^^^^^^^^
"""
ROWS = "RuntimeError: rows must have one length, but got 3 and 4 stitches"


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return finder_for(tmp_path_factory, TREE)


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (ROWS, "TORCH_CHECK(self.size(0) == other.size(0)"),
        ("rows must have one length, but got", "TORCH_CHECK(self.size(0) == other.size(0)"),
        ("IndexError: the yarn has come loose from its needle", "TORCH_CHECK_INDEX"),
        ("found 120 knots where the pattern allows none at all", "tangle_message(self.numel())"),
        (
            'other.dim() == wanted_rank INTERNAL ASSERT FAILED at "/b/ATen/native/Knit.cpp":1, please',
            "INTERNAL",
        ),
        (
            "a.py:3: UserWarning: knitting by hand is slow, and will be removed\n  y = knit(x)",
            "TORCH_WARN_ONCE",
        ),
        ("RuntimeError: a scarf of width 80 is too wide to wear", "throw std::runtime_error"),
        ("AssertionError: wanted loops 3==2 at row=1", "loops.str()"),
        ("SnagError: Yarn snagged badly\nRow: 7", "super().__init__"),
        ("Unsupported: cable stitch: 4", "unimplemented("),
        ("TypeError: cannot cast on 4 loops of merino wool", "PyErr_Format"),
        (
            "Knit.cu:9: knit_kernel: block: [0,0,0] Assertion `stitch >= 0 && stitch < row_length` failed.",
            "ASSERT",
        ),
        ("RuntimeError: the second ball of wool must be round", "ball of wool"),
        ("ValueError: expected some stitches to count, but got 0 of them", "raise ValueError"),
        ("UserWarning: mending 2 holes is only for a while", "warnings.warn"),
    ],
)
def test_each_way_to_make_a_message(finder, message, code):
    answer = finder.where(message)
    assert code in line_of(answer, answer.raised[0]) and not answer.raised[0].inferred


def test_the_answer_has_the_condition_the_values_and_the_callers(finder, cli):
    found = json.loads(cli("where", "--source", finder.source.root, "--json", "-", input=ROWS).stdout)
    first = found["raised"][0]
    assert (first["role"], first["name"]) == ("raise", "knit_cpu")
    assert first["condition"] == "self.size(0) == other.size(0)"
    assert first["values"][1] == {"expression": "other.size(0)", "value": "4"}
    assert found["reached_from"] == ["aten::knit"]


def test_a_check_after_an_objective_c_loop_is_in_its_own_function(finder):
    assert (
        finder.where("RuntimeError: the spool was wound on another device").raised[0].name == "Spool::Spool"
    )


def test_a_private_function_of_python_is_reached_from_a_public_one(finder):
    answer = finder.where("ValueError: expected some stitches to count, but got 0 of them")
    assert (answer.raised[0].condition, answer.reached_from) == ("stitches != 0", ("torch.nn.loss.mend",))


@pytest.mark.parametrize(
    ("paste", "function"),
    [
        ("the needles are on another device than meta", "check_needles"),
        ("the needles are on another device than cuda:1", "knit_cuda"),
        (
            "RuntimeError: the needles are on another device than meta\nframe #3: knit_sparse(int) + 0x1",
            "knit_sparse",
        ),
        (TRACEBACK + ROWS, "purl"),
    ],
    ids=["dense CPU", "device", "C++ frame", "Python frame"],
)
def test_places_that_share_a_text_are_ranked_by_the_rest(finder, paste, function):
    assert finder.where(paste).raised[0].name == function


def test_code_that_many_operators_pass_comes_before_one_operator(finder):
    raised = finder.where("RuntimeError: a row of 3 cannot be joined to this border").raised
    assert [site.name for site in raised] == ["Loom::join", "purl_out"]


HOOK = "RuntimeError: no hook of Long can pull a loop along 0"


@pytest.mark.parametrize(
    ("paste", "path"),
    [
        (HOOK, "native/Needles.cpp"),
        (f"{HOOK}\nframe #3: check_nested_hook(int) + 0x1", "nested/Needles.cpp"),
        (f'  File "/env/torch/_refs/__init__.py", line 2, in check_hook\n{HOOK}', "_refs/__init__.py"),
        ("RuntimeError: no hook of any size fits snugly", "nested/Needles.cpp"),
    ],
    ids=["no hint", "C++ frame", "Python frame", "the paste goes on"],
)
def test_a_copy_that_spells_a_value_out_is_first_only_with_evidence(finder, paste, path):
    assert finder.where(paste).raised[0].path.endswith(path)


def test_another_versions_wording_matches_weakly(finder):
    answer = finder.where("RuntimeError: rows must have one and the same length, but got 3 and 4 stitches")
    assert answer.raised[0].inferred and "weak" in answer.notes[0]


def test_unknown_words_get_the_raise_that_the_traceback_quotes(finder):
    code = 'raise ValueError(f"expected some stitches to count, but got {stitches} of them")'
    frame = f'  File "/env/site-packages/torch/nn/loss.py", line 900, in _count\n    {code}\n'
    answer = finder.where(f"{frame}ValueError: nothing")
    assert code in line_of(answer, answer.raised[0]) and not answer.raised[0].inferred


def test_an_unknown_message_gets_the_innermost_frame_by_its_name(finder):
    answer = finder.where(TRACEBACK + "KeyError: 'labels'")
    assert (answer.nodes[0].name, answer.raised) == ("torch.nn.loss.mend", ())


@pytest.mark.parametrize(
    "paste",
    [
        'File "/home/me/loss.py", line 6, in mend',
        'File "loss.py", line 6, in mend',
        "/home/me/extension/Knit.cpp:10",
        "ValueError: the rows of my own table must have headers",
    ],
)
def test_the_users_own_files_and_messages_are_not_pytorchs(finder, paste):
    with pytest.raises(NotFoundError):
        finder.where(paste)


@pytest.mark.parametrize(
    "message",
    [
        "IndexError: list index out of range",
        "ValueError: operands could not be broadcast together with shapes (3,) (4,)",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "ZeroDivisionError: division by zero",
        "how do I make my model faster on the GPU",
    ],
)
def test_no_unrelated_answer_in_the_real_source(bundled, message):
    with pytest.raises(NotFoundError, match="no message of PyTorch"):
        bundled.where(message)


def test_a_path_gives_the_operators_of_the_file(bundled):
    answer = bundled.where("aten/src/ATen/native/cuda/SoftMax.cu")
    assert {"aten::_softmax.out", "aten::_log_softmax.out"} <= {operator.op for operator in answer.operators}


@pytest.mark.parametrize("code", ["x.mm(3)", "torch.mm", "self.mm"])
def test_code_is_no_file(bundled, code):
    assert bundled.where(code, complete=False).operators[0].op == "aten::mm"


PROVOKED = [
    (lambda: torch.ones(2, 3) @ torch.ones(4, 5), "LinearAlgebra.cpp"),
    (lambda: torch.ones(3) + torch.ones(4), "ExpandUtils.cpp"),
    (lambda: torch.ones(6).view(4), "InferSize.h"),
    (lambda: torch.ones(2).sum(3), "WrapDimUtils.h"),
    (lambda: torch.ones(2, requires_grad=True).add_(1), "VariableTypeUtils.h"),
    (lambda: torch.ones(2, requires_grad=True).numpy(), "tensor_numpy.cpp"),
    (lambda: torch.maximum(torch.ones(2), 1), "python_arg_parser.cpp"),
    (lambda: torch.ones(2).sum(colour=1), "python_arg_parser.cpp"),
    (lambda: torch.ones(2, dtype=torch.long).mul_(0.5), "TensorIterator.cpp"),
    (lambda: torch.ones(1).add_(torch.ones(3)), "TensorIterator.cpp"),
    (lambda: torch.ones(3)[5], "TensorIndexing.h"),
    (lambda: torch.ones(2).sum().backward(), "python_engine.cpp"),
    (lambda: torch.ones(2, 2, 2).t(), "TensorShape.cpp"),
    (lambda: torch.cat([torch.ones(2), torch.ones(2, 2)]), "TensorShape.h"),
    (lambda: torch.linalg.lu_solve(*torch.linalg.lu_factor(torch.eye(2)), torch.ones(2)), "AlgebraUtils.h"),
    (lambda: torch.nn.BatchNorm1d(2)(torch.ones(1, 2)), "functional.py"),
    (lambda: torch.nn.Linear(2, 2).load_state_dict({}), "module.py"),
    (lambda: torch.nn.functional.softmax(torch.ones(2)), "functional.py"),
    (lambda: torch.ones(2, 2, dtype=torch.long).softmax(1), "SoftMaxKernel.cpp"),
]


@pytest.mark.parametrize(("fail", "file"), PROVOKED, ids=[file for _, file in PROVOKED])
def test_errors_of_the_real_torch(bundled, fail, file):
    with pytest.raises(Exception) as raised, warnings.catch_warnings():
        warnings.simplefilter("error")
        fail()
    assert bundled.where(f"{raised.typename}: {raised.value}").raised[0].path.endswith(file)


@pytest.mark.real_source
def test_values_in_the_real_source(real_tree):
    first = Finder(real_tree).where("mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)").raised[0]
    assert ("mat2.sizes()[0]", "4") in first.values


def each_line(prefix):
    return lambda text: "\n".join(prefix + line for line in text.split("\n"))


DECORATIONS = [
    lambda text: f"```python\n{text}\n```",
    lambda text: f"\n\n{text}\n\n",
    lambda text: text.replace(" ", "\xa0"),
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\ufeff" + text.replace("'", "\u2019"),
    each_line("[rank3]: "),
    each_line("2026-03-01 10:00:00,123 - ERROR - "),
    each_line("> "),
]
OF_CODE = [
    str,
    "`{}`".format,
    "{}.".format,
    ">>> {}\ntensor([1., 2.])".format,
    "In [3]: {}\nOut[3]: 7".format,
]
OF_MESSAGES = [str, "{}.".format, lambda text: text.replace(" but ", "\nbut ")]
PASTES = st.one_of(
    st.builds(
        lambda code, wrap: (code, wrap(code)),
        st.sampled_from(["torch.knit(x, y)", "x.purl('a')", "aten::knit"]),
        st.sampled_from(OF_CODE),
    ),
    st.builds(
        lambda text, wrap: (text, wrap(text)),
        st.sampled_from([ROWS, TRACEBACK + ROWS]),
        st.sampled_from(OF_MESSAGES),
    ),
)


@given(PASTES, st.lists(st.sampled_from(DECORATIONS), max_size=3, unique=True))
def test_decorating_a_query_never_changes_its_answer(finder, paste, decorations):
    clean, pasted = paste
    for decorate in sorted(decorations, key=DECORATIONS.index):
        pasted = decorate(pasted)
    expected, found = finder.where(clean), finder.where(pasted)
    assert (found.best, found.answer) == (expected.best, expected.answer)
