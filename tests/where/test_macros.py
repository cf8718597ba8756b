"""The macro expander, and the indexer on text of any kind."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfinder.indexers.cpp.directives import read_directives
from opfinder.indexers.cpp.idioms.known import CLAIMS
from opfinder.indexers.cpp.macros import FileExpansion
from opfinder.indexers.registry import index_file


def expansion(text):
    return FileExpansion(read_directives("file.cpp", text), {}, CLAIMS)


@pytest.mark.parametrize(
    ("defines", "use", "expected"),
    [
        (["JOIN(a, b) a##_##b"], "JOIN(x, y)", "x_y"),
        (["JOIN(a, b) a##b"], "JOIN(, y)", "y"),
        (["TEXT(a) #a"], "TEXT(name)", '"name"'),
        (["CALL(f, ...) f(__VA_ARGS__)"], "CALL(g, 1, (2, 3))", "g(1,(2,3))"),
        (["CALL(f, ...) f(0, ##__VA_ARGS__)"], "CALL(g)", "g(0)"),
        (["INNER(a) a##1", "OUTER(a) INNER(a) INNER(b)"], "OUTER(x)", "x1b1"),
        (["NAME core", "RAW(a) a##_x", "COOKED(a) RAW(a)"], "RAW(NAME) COOKED(NAME)", "NAME_xcore_x"),
        (["EACH(f) f(a) f(b)", "ONE(x) x##1;"], "EACH(ONE)", "a1;b1;"),
        (["SELF(a) SELF(a) + 1"], "SELF(x)", "SELF(x)+1"),
        (["PING(a) PONG(a)", "PONG(a) PING(a)"], "PING(x)", "PING(x)"),
        (["WRAP(a) [a]"], '"WRAP(x)" WRAP', '"WRAP(x)"WRAP'),
    ],
)
def test_expands_as_a_preprocessor_does(defines, use, expected):
    text = "".join(f"#define {define}\n" for define in defines) + use
    assert "".join(expansion(text).text.split()) == expected


def test_expansion_that_explodes_is_refused_and_the_file_is_still_read():
    doubling = "".join(f"#define M{level + 1}(a) M{level}(a) M{level}(a)\n" for level in range(40))
    found = index_file("aten/src/ATen/x.cpp", f"#define M0(a) a\n{doubling}M40(x);\nvoid after() {{}}\n", {})
    assert "macros expand to more than" in found.problems[0]
    assert "fn:after" in [key for key, _ in found.rows]


WORDS = st.sampled_from(
    [
        *[
            "AA",
            "BB",
            "CC",
            "a",
            "b",
            "(",
            ")",
            ",",
            "##",
            "#",
            "...",
            "__VA_ARGS__",
            ";",
            "{",
            "}",
            '"',
            "'",
            "1",
        ],
        "\n",
        "\\\n",
    ]
)
TOKENS = st.lists(WORDS, max_size=10).map(" ".join)
DEFINES = st.builds(
    "#define {}{} {}\n".format,
    st.sampled_from(["AA", "BB", "CC"]),
    st.sampled_from(["", "()", "(a)", "(a, b)", "(a, ...)"]),
    TOKENS,
)
DIRECTIVES = st.sampled_from(["#if 0\n", "#ifdef USE_ROCM\n", "#else\n", "#endif\n", "#undef AA\n"])
FILES = st.lists(st.one_of(DEFINES, DIRECTIVES, TOKENS.map("{}\n".format)), max_size=8).map("".join)


@given(FILES)
def test_expansion_ends_and_keeps_every_line_number(text):
    assert expansion(text).text.count("\n") == text.count("\n")


CODE = st.lists(
    st.sampled_from(
        [
            *[
                "Tensor",
                "void",
                "f",
                "g",
                "at::",
                "(",
                ")",
                "{",
                "}",
                "[",
                "]",
                "<",
                ">",
                "<<<",
                ">>>",
                ",",
                ";",
                ".",
                "=",
                "+",
                "?",
                ":",
                "if",
                "else",
                "return",
                "struct",
                "namespace",
            ],
            *(
                "TORCH_IMPL_FUNC",
                "REGISTER_DISPATCH",
                "DEFINE_DISPATCH",
                "AT_DISPATCH_V2",
                "m.def",
                '"a"',
                "\n",
            ),
            *(
                "void f(Tensor x) {",
                "TORCH_LIBRARY(n, m) {",
                "PyMethodDef t[] = {",
                "case 1:",
                "auto x",
                "@",
                "^",
            ),
        ]
    ),
    max_size=25,
).map(" ".join)


@given(CODE, st.sampled_from([".cpp", ".cu", ".mm"]))
def test_broken_cpp_never_breaks_the_indexer(text, suffix):
    found = index_file(f"aten/src/ATen/x{suffix}", f"void first() {{}}\n{text}", {})
    lines = [json.loads(payload)[1] for key, payload in found.rows if key.startswith("fn:")]
    assert all(1 <= line <= text.count("\n") + 2 for line in lines)
