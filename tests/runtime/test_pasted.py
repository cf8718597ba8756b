"""Code as it is pasted: nothing typed is lost, and no output is taken for code."""

import ast

import pytest

from opfinder import Finder
from opfinder.errors import UsageError
from opfinder.runtime.snippet import parse_snippet
from opfinder.support.pasted import pasted_code


@pytest.mark.parametrize(
    ("pasted", "lines"),
    [
        (">>> x = f()\nx + 2", ["x = f()", "x + 2"]),
        ("import torch\n>>> x * 2\ntensor([2.])", ["import torch", "x * 2", ""]),
        (">>> x.shape\ntorch.Size([2])\ny = x.t()", ["x.shape", "", "y = x.t()"]),
        (">>> x\ntensor([[1.],\n        [2.]], grad_fn=<A>)\n>>>x.sum()", ["x", "", "", "x.sum()"]),
        ("In [1]: for i in a:\n   ...:     f(i)\nOut[1]: 3", ["for i in a:", "    f(i)", ""]),
        ("```py\nx\xa0+\xa01\n```", ["", "x + 1", ""]),
        ("`f(x, mode=\u201cfloor\u201d)`.", ['f(x, mode="floor")']),
        ("print('\u201ca\xa0b\u201d')", ["print('\u201ca\xa0b\u201d')"]),
        ('"""\n>>> doc\n"""\nx', ['"""', ">>> doc", '"""', "x"]),
    ],
)
def test_code_and_its_line_numbers(pasted, lines):
    assert pasted_code(pasted).split("\n") == lines


@pytest.mark.parametrize(
    "pasted",
    [
        "In [1]: x = f()\n   x.mul_(3)\nIn [2]: g(x)",
        "In [1]: x = f()\n        x.mul_(3)\n        g(x)\nOut[1]: tensor([3.])",
        "In [1]:\nx = f()\nx.mul_(3)\n\nIn [2]:\ng(x)\nOut[2]:\ntensor([[3.],\n        [3.]])",
        ">>> x = f()\n>>>x.mul_(3)\n>>> g(x)",
        ">>>> x = f()\n>>>> x.mul_(3)\n>>>> g(x)",
        "    >>> x = f()\n    x.mul_(3)\n    tensor([3.])\n    g(x)",
        ">>> x = f()\ntensor([1.],\n       grad_fn=<A>)\nx.mul_(\n    3\n)\n>>> g(x)",
        "(Pdb) x = f()\n\tx.mul_(3)\n(Pdb) g(x)",
        ">>> x = f()\n[2]: x.mul_(3)\n>>> g(x)",
        ">>> x = f()\n>>> x.mul_(\n3)\n>>> g(x)",
        '>>> x = f()\nTraceback (most recent call last):\n  File "a", line 1\n    h(x)\nKeyError: 1\n'
        ">>> x.mul_(3); g(x)",
        ">>> x = f()\nSequential(\n  (0): ReLU()\n)\n>>> x.mul_(3)\ntorch.return_types.max(\n"
        "values=tensor([1.]),\nindices=tensor([0]))\n>>> g(x)",
    ],
)
def test_every_typed_line_is_kept_and_no_printed_one(pasted):
    code = pasted_code(pasted)
    assert ast.unparse(ast.parse(code)) == "x = f()\nx.mul_(3)\ng(x)"
    assert code.count("\n") == pasted.count("\n")


@pytest.mark.parametrize(
    "pasted",
    [
        "In [1]: for i in a:\n            f(i)\n        g(i)",
        ">>> for i in a:\n    f(i)\ng(i)",
        "  >>> for i in a:\n  ...     f(i)\n  g(i)",
    ],
)
def test_a_block_without_continuation_prompts_keeps_its_shape(pasted):
    assert ast.unparse(ast.parse(pasted_code(pasted))) == "for i in a:\n    f(i)\ng(i)"


@pytest.mark.parametrize("line", ["Model(x)", "[x.mul_(3)]", "x.mul_(3), y"])
def test_code_that_resembles_a_printed_value_is_kept(line):
    assert pasted_code(f">>> x = f()\n{line}") == f"x = f()\n{line}"


@pytest.mark.parametrize("line", ["x.mul_(3", "%time x.mul_(3)", "...x.mul_(3)", ">> x[0] = 1", "$ x += 1"])
def test_a_line_that_starts_like_code_and_is_none_is_named(line):
    with pytest.raises(SyntaxError) as raised:
        parse_snippet(f">>> x = f()\n{line}\n>>> g(x)", "<snippet>")
    assert raised.value.lineno == 2


def test_an_argument_that_does_not_parse_is_not_passed_over():
    with pytest.raises(UsageError, match="not valid Python"):
        Finder("bundled").where('torch.div(a, b, rounding_mode=floor")')


@pytest.mark.parametrize("pattern", [" conv2d", "`conv2d`", "F.conv2d", ">>> torch.conv2d"])
def test_a_pattern_of_operators(pattern):
    finder = Finder("bundled")
    assert finder.operators(pattern) == finder.operators("conv2d")
