"""Code as it is pasted: nothing typed is lost, and no output is taken for code."""

import pytest

from opfinder import Finder
from opfinder.errors import UsageError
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


def test_an_argument_that_does_not_parse_is_not_passed_over():
    with pytest.raises(UsageError, match="not valid Python"):
        Finder("bundled").where('torch.div(a, b, rounding_mode=floor")')


@pytest.mark.parametrize("pattern", [" conv2d", "`conv2d`", "F.conv2d", ">>> torch.conv2d"])
def test_a_pattern_of_operators(pattern):
    finder = Finder("bundled")
    assert finder.operators(pattern) == finder.operators("conv2d")
