import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.aten.names import OpName

WORDS = st.from_regex(r"_?[A-Za-z][A-Za-z0-9]{0,5}(_[a-z0-9]{1,3})?", fullmatch=True).filter("default".__ne__)
SPECIAL = st.sampled_from(["__and__", "__or__", "__xor__", "__lshift__", "__rshift__"])
NAMES = st.builds(OpName, st.just("aten") | WORDS, WORDS | SPECIAL, st.just("") | WORDS)


@given(NAMES)
def test_every_spelling_reads_back(name):
    for spelling in (str(name), name.short, name.exact, name.python):
        assert OpName.parse(spelling) == name
    assert OpName.parse(name.packet) == name._replace(overload="")


@given(NAMES)
def test_the_in_place_form_leads_back_to_the_functional_one(name):
    assert name.in_place.is_in_place and not name.is_in_place
    assert name.in_place.functional == name == name.functional
    assert name.in_place.in_place == name.in_place


@pytest.mark.parametrize("base", ["__invert__", "__index__", "__int__", "__is__", "__interpolate"])
def test_a_leading_i_does_not_make_a_name_in_place(base):
    assert not OpName("aten", base).is_in_place


@pytest.mark.parametrize("text", ["aten::mm", "aten::add_.Tensor", "aten::__iand__.Scalar", "quantized::add"])
def test_the_python_spelling_is_torchs_own_object(text):
    overload = eval(OpName.parse(text).python, {"torch": torch})
    assert overload.name() == text
