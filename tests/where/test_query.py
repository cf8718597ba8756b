"""What people paste: spellings that mean the same, mistakes, and text of any kind."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfinder.errors import NotFoundError, OpfinderError, UsageError
from opfinder.resolve.queries.query import LONGEST_CODE, parse_query
from opfinder.support.pasted import LONGEST_PASTE
from tests.where.trails import best

PIECES = [
    *[
        "torch",
        ".",
        "F",
        "nn",
        "x",
        "y",
        "3",
        "(",
        ")",
        "[",
        "]",
        ",",
        "=",
        ":",
        "::",
        "/",
        "**",
        "@",
        "-",
        "~",
        "<",
        ">",
        "'",
        '"',
        "`",
        "*",
        "_",
        "blend",
        "wobble",
        "aten",
        "Backward0",
    ],
    *(" ", "\n", "\\", "\0", "\udcff", "grad_fn=<", "void ", "_Z", "Blend.cpp:", "Assertion `", "` failed"),
    *(" not implemented for ", "Could not run '", "out=", "finish='matte'", "not ", " in ", "lambda", "..."),
]
QUERIES = st.one_of(st.text(max_size=40), st.lists(st.sampled_from(PIECES), max_size=12).map("".join))


@pytest.mark.parametrize(
    "query",
    [
        *(
            "blend",
            "BLEND",
            "Torch.Blend",
            "  torch.blend  ",
            "`torch.blend`",
            "'blend'",
            "\u201cblend\u201d",
        ),
        *(
            "```blend```",
            "torch . blend",
            "torch.blend()",
            "torch.blend(",
            "torch.blend(...)",
            "\ufeffblend\r\n",
        ),
        *(
            ">>> z = torch.blend(x, y)",
            "x.blend(y);",
            ".blend()",
            "Tensor.blend",
            "tensor.blend",
            "self.w.blend(y)",
        ),
        *(
            "torch.blend(input, other, *, out=None) \u2192 Tensor",
            "torch.Tensor.blend",
            "(x + 1).blend(y)",
            "/",
        ),
        *(
            "aten::blend",
            "aten::blend.Tensor",
            "ATEN::BLEND.TENSOR",
            "at::blend(a, b)",
            "torch::blend",
            "aten.blend",
        ),
        *("torch.ops.aten.blend.Tensor", "aten::blend.Tensor(Tensor self, Tensor other) -> Tensor"),
    ],
)
def test_spellings_of_one_operator(mini, query):
    answer = mini.where(query)
    assert answer.query == query
    assert answer.operators[0].op == "aten::blend.Tensor"
    assert best(answer)["cpu"] == "blend_kernel"


@pytest.mark.parametrize("query", ["blned", "torch.blendd", "x.blen(y)", "aten::bledn"])
def test_near_match_is_suggested_and_never_answered(mini, query):
    with pytest.raises(NotFoundError) as raised:
        mini.where(query)
    assert raised.value.suggestions[0] == "blend"


def test_unknown_overload_lists_the_known_ones(mini):
    with pytest.raises(NotFoundError, match="no overload Matrix") as raised:
        mini.where("aten::blend.Matrix")
    assert "aten::blend.Scalar" in raised.value.suggestions


@pytest.mark.parametrize("query", ["np.blend", "torch.nn.blend", "torch.nowhere.blend", "1 / 2"])
def test_name_in_the_wrong_place_is_not_found(mini, query):
    with pytest.raises(NotFoundError):
        mini.where(query)


def test_query_is_never_executed(mini, tmp_path):
    marker = tmp_path / "ran"
    answer = mini.where(f"torch.blend(open({str(marker)!r}, 'w'), y)")
    assert not marker.exists()
    assert "outermost call" in answer.notes[0]


@pytest.mark.parametrize(
    ("query", "cause"), [("", "empty"), ("x" * (LONGEST_PASTE + 1), "over the limit")], ids=["empty", "huge"]
)
def test_empty_or_huge_query_is_refused(query, cause):
    with pytest.raises(UsageError, match=cause):
        parse_query(query)


@pytest.mark.parametrize("piece", ["(", "-", "x[", "x+", "x.", "a::", "<", "x(y)", "Assertion `", "a/"])
def test_longest_query_of_one_repeated_piece_ends(mini, piece):
    try:
        assert mini.where((piece * LONGEST_CODE)[: LONGEST_CODE - 1] + "x").nodes
    except OpfinderError as error:
        assert len(str(error)) < 300


@given(QUERIES)
def test_any_text_gives_an_answer_or_one_of_our_errors(mini, query):
    try:
        assert mini.where(query).nodes
    except OpfinderError as error:
        assert str(error)
