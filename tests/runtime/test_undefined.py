"""The names that a snippet gets for free, those that it lacks, and what they seem to hold."""

import ast
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.aten.python_api import Suggestion
from opfinder.runtime.undefined import suggested_contents, undefined_names
from opfinder.runtime.worker.namespace import PROVIDED, provided_values


@pytest.mark.parametrize("code", ["x * np.pi", "x + inf", "x * pi + nan", "F.relu(x) * math.e"])
def test_a_provided_name_is_no_operand(code):
    assert list(undefined_names(ast.parse(code).body)) == ["x"]


def test_a_command_can_provide_more():
    assert undefined_names(ast.parse("pass; x.to(device)").body, ["device"]) == {"x": 1}


def test_a_worker_has_every_provided_name():
    values = provided_values()
    assert list(values) == list(PROVIDED)
    assert (values["F"], values["np"], values["pi"]) == (torch.nn.functional, np, math.pi)


NAME = st.sampled_from(["a", "b", "c", "d", "pi"])
FORMS = st.sampled_from(
    ["{} = {} + {}", "{} += {} * {}", "{}, {} = {}, 1", "[{0} + {1} for {0} in [{2}]]", "({} := {}) + {}"]
)


@given(st.lists(st.builds(str.format, FORMS, NAME, NAME, NAME), max_size=5))
def test_the_undefined_names_are_those_that_python_misses(lines):
    code = "\n".join(lines)
    missed = []
    while True:
        try:
            exec(code, {"pi": 1, **dict.fromkeys(missed, 1)})
            break
        except NameError as error:
            missed.append(error.name)
    assert list(undefined_names(ast.parse(code).body)) == missed


@pytest.mark.parametrize(
    ("code", "name", "expected"),
    [
        ("x[:k]", "k", Suggestion.COUNT),
        ("x / d_k", "d_k", Suggestion.COUNT),
        ("n.bit_length()", "n", Suggestion.COUNT),
        ("k @ q", "k", Suggestion.TENSOR),
        ("q @= k", "k", Suggestion.TENSOR),
        ("q @ k.T", "k", Suggestion.TENSOR),
        ("alpha[0]", "alpha", Suggestion.TENSOR),
        ("shape[0]", "shape", Suggestion.SHAPE),
        ("attn_mask.any()", "attn_mask", Suggestion.MASK),
        ("logits + 1", "logits", None),
    ],
)
def test_use_overrules_the_name(code, name, expected):
    assert suggested_contents(ast.parse(code).body)[name] is expected
