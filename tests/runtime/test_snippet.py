"""Reading what users type, paste and save."""

import pytest

from opfinder.errors import UsageError
from opfinder.runtime.snippet import decode, parse_snippet


def statements(text):
    snippet = parse_snippet(text, "<snippet>")
    return [snippet.code(index) for index in range(len(snippet.statements))]


@pytest.mark.parametrize(
    "text",
    [
        "y = x + 1; y.sum()",
        "y = x + 1\r\ny.sum()\r\n",
        "y = x + 1\ry.sum()",
        "\ufeffy = x + 1\ny.sum()",
        "    y = x + 1\n\n    y.sum()\n",
        "\ty = x + 1\n\ty.sum()",
        "  y = x + 1\n# a comment at the margin\n  y.sum()",
        ">>> y = x + 1\n>>> y.sum()\ntensor(18.)\n>>>",
        "\n    >>> y = x + 1\r\n    >>> y.sum()\r\n    tensor(18.)",
        "# from the docs\n>>> y = x + 1\n>>> y.sum()",
        ">>>\xa0y = x + 1\n>>>\xa0y.sum()",
        "In [1]: y = x + 1\n\nIn [2]: y.sum()\nOut[2]: tensor(18.)",
    ],
)
def test_ways_of_writing_the_same_statements(text):
    assert statements(text) == ["y = x + 1", "y.sum()"]


def test_continuation_prompts_keep_their_indentation():
    assert statements(">>> for i in range(2):\n...     x += i\n...\n") == ["for i in range(2):\n    x += i"]


def test_an_ellipsis_in_pasted_output_is_not_a_continuation():
    log = ">>> x\ntensor([[1, 2],\n        ...,\n        [3, 4]])\n>>> y\nfirst\n... and more\n"
    assert statements(log) == ["x", "y"]


def test_a_prompt_inside_a_string_is_text():
    assert statements('"""\n>>> example()\n"""\nx') == ['"""\n>>> example()\n"""', "x"]


def test_decorators_belong_to_their_statement():
    assert statements("@torch.no_grad()\ndef f(): pass") == ["@torch.no_grad()\ndef f(): pass"]


@pytest.mark.parametrize("text", ["x +", "return x", "x\0", "(" * 500 + ")" * 500])
def test_what_python_refuses_is_a_syntax_error(text):
    with pytest.raises(SyntaxError):
        parse_snippet(text, "<snippet>")


def test_scripts_are_decoded_as_python_does():
    assert decode("é = 1".encode("utf-8-sig"), "a.py") == "é = 1"
    assert decode("# coding: latin-1\né = 1".encode("latin-1"), "a.py").endswith("é = 1")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_refused_by_name(encoding):
    with pytest.raises(UsageError, match=r"a\.py is not UTF-8"):
        decode("é = 1".encode(encoding), "a.py")
