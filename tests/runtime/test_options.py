"""The shapes and dtypes that `trace` and `run` both take."""

import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.aten.dtypes import DTYPES
from opfinder.errors import UsageError
from opfinder.runtime.options import COMMON_DTYPES, OPERAND_DTYPES, parse_dtypes, parse_shape, parse_shapes

NAMES = st.sampled_from([None, "x", "y", "weight"])


def option(name, value):
    return f"{name}={value}" if name else value


@given(
    NAMES,
    st.lists(st.integers(0, 10**6), max_size=5),
    st.sampled_from(["x", "X", "\N{MULTIPLICATION SIGN}", ",", ", ", " x "]),
    st.sampled_from(["{}", "({})", "({},)", "[{}]", "({}", " {} ", "torch.Size([{}])"]),
)
def test_a_shape_reads_the_same_in_every_notation(name, sizes, separator, brackets):
    text = brackets.format(separator.join(map(str, sizes)))
    assert parse_shape(option(name, text)) == (name, tuple(sizes))


@pytest.mark.parametrize(
    ("given_shapes", "expected"),
    [
        ((), ()),
        ("2x3", ((None, (2, 3)),)),
        ((2, 3), ((None, (2, 3)),)),
        (torch.Size([2, 3]), ((None, (2, 3)),)),
        ([(2, 3), "y=4", ()], ((None, (2, 3)), ("y", (4,)), (None, ()))),
    ],
)
def test_the_python_api_takes_one_shape_or_several(given_shapes, expected):
    assert parse_shapes(given_shapes) == expected


@pytest.mark.parametrize("shapes", ["2,-1", "2,,3", "2 3", "1.5", "2x", "9" * 19, [(2, -1)], [2, (3, 4)]])
def test_what_is_no_shape_is_refused_with_an_example(shapes):
    with pytest.raises(UsageError, match="; write "):
        parse_shapes(shapes)


SPELLINGS = [
    (spelling, dtype.name)
    for dtype in DTYPES
    if dtype.name in OPERAND_DTYPES
    for spelling in (dtype.name, *dtype.aliases, dtype.name.upper(), f"torch.{dtype.name}")
]


@given(st.lists(st.tuples(NAMES, st.sampled_from(SPELLINGS)), max_size=4))
def test_dtypes_read_the_same_listed_or_repeated(wanted):
    options = [option(name, spelling) for name, (spelling, _) in wanted]
    expected = tuple((name, dtype) for name, (_, dtype) in wanted)
    assert parse_dtypes(options) == parse_dtypes(", ".join(options)) == expected


def test_all_and_torchs_own_dtypes():
    assert [dtype for _, dtype in parse_dtypes("ALL")] == list(COMMON_DTYPES)
    assert parse_dtypes(torch.half) == parse_dtypes([torch.half]) == ((None, "float16"),)


@pytest.mark.parametrize("text", ["float31", "qint8", "x="])
def test_a_dtype_without_random_values_is_refused_with_the_choices(text):
    with pytest.raises(UsageError, match=r"use one of .*bfloat16"):
        parse_dtypes(text)


@pytest.mark.parametrize("parse", [parse_shapes, parse_dtypes])
@given(st.text() | st.text("=,xX019 ()[]half"))
def test_any_text_is_read_or_refused(parse, text):
    with contextlib.suppress(UsageError):
        assert all(name != "" for name, _ in parse(text))
