"""Picks the overloads that a call's arguments fit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from opfinder.aten.schema import Parameter, Schema, parse_schema
from opfinder.aten.value_kinds import (
    BOOL,
    DTYPE,
    FLOAT,
    INT,
    INTS,
    LIST,
    NONE,
    SCALAR,
    STRING,
    TENSOR,
    TENSORS,
)
from opfinder.indexers.facts import OperatorEntry

MISMATCH = 10
_CONVERSIONS = {
    **{(number, SCALAR): 1 for number in (INT, FLOAT, BOOL)},
    (INT, FLOAT): 1,
    (BOOL, INT): 2,
    (INT, BOOL): 2,
    (FLOAT, INT): 3,
    (INT, INTS): 2,
    (NONE, INTS): 1,
    (SCALAR, FLOAT): 3,
    (SCALAR, INT): 3,
    (TENSOR, TENSORS): 3,
    (DTYPE, "TensorOptions"): 1,
    (INTS, "ArrayRef"): 1,
    ("ArrayRef", INTS): 1,
    ("ArrayRef", TENSORS): 1,
    (STRING, "Device"): 1,
    **{(LIST, kind): 0 for kind in (INTS, TENSORS, "ArrayRef")},
}
_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# Keywords that Python's bindings take beside a schema's, and their other names for a schema's.
_PYTHON_ONLY = {"requires_grad", "*"}
_KEYWORD_ALIASES = {"input": "self", "axis": "dim", "keepdims": "keepdim"}


@lru_cache(maxsize=4096)
def conversion_cost(given: str, wanted: str) -> int:
    if given == wanted or not wanted:
        return 0
    if (cost := _CONVERSIONS.get((given, wanted))) is not None:
        return cost
    if not given or given in (NONE, LIST):
        return 2 * wanted.startswith("Dimname")
    if len(given) > 1 and (len(wanted) > 1 or wanted not in (TENSOR, TENSORS)):
        return 2  # classes have aliases, bases and constructors that the index does not know
    return MISMATCH if len(wanted) == 1 or wanted.startswith("Dimname") else 4


def fit_cost(given: Sequence[str], wanted: Sequence[str]) -> int:
    return sum(map(conversion_cost, given, wanted))


def _argument_cost(given: str, wanted: Parameter) -> int:
    lacks_value = given == NONE and not wanted.optional and wanted.kind != "TensorOptions"
    return MISMATCH if lacks_value else conversion_cost(given, wanted.kind)


def _count_cost(given: int, wanted: Sequence[Parameter]) -> int:
    missing = sum(not argument.has_default for argument in wanted[given:])
    return MISMATCH * (missing + max(given - len(wanted), 0))


def _cpp_parameters(schema: Schema, form: str) -> Sequence[Parameter]:
    inputs = list(schema.inputs)
    names = [argument.name for argument in inputs]
    if "layout" in names and "pin_memory" in names:  # C++ callers pass these four as one
        at = names.index("layout") - 1
        inputs[at : at + 4] = [inputs[at]._replace(kind="TensorOptions", default="{}")]
    if form == "method" and "self" in names[: len(inputs)]:
        inputs.insert(0, inputs.pop(names.index("self")))
    return (*schema.outs, *inputs) if form == "out" else (*inputs, *schema.outs)


def cpp_cost(entry: OperatorEntry, given: Sequence[str], form: str) -> int:
    """`form` is `method`, `function`, `out` (out arguments first) or `outf` (last)."""
    schema = parse_schema(entry.schema)
    spelled_out = (*schema.inputs, *schema.outs)
    return min(
        sum(map(_argument_cost, given, wanted)) + _count_cost(len(given), wanted)
        for wanted in (_cpp_parameters(schema, form), *([spelled_out] if form == "function" else ()))
    )


def python_cost(entry: OperatorEntry, given: Sequence[str], keywords: Sequence[str], is_method: bool) -> int:
    """`given` ends with the values of `keywords`. Missing arguments cost little: people leave them out."""
    schema = parse_schema(entry.schema)
    positional = [argument for argument in schema.inputs if not argument.keyword_only]
    if is_method:
        positional.sort(key=lambda argument: argument.name != "self")
    values = list(given[: len(given) - len(keywords)])
    if positional and positional[-1].kind == INTS and set(values[len(positional) - 1 :]) <= {INT, ""}:
        values = values[: len(positional)]  # `x.view(2, 3)` stands for a list
    cost = MISMATCH * (max(len(values) - len(positional), 0) + (bool(schema.outs) != ("out" in keywords)))
    unfilled = {
        argument.name: argument for argument in schema.inputs if argument not in positional[: len(values)]
    }
    pairs = list(zip(values, positional, strict=False))
    for keyword, kind in zip(keywords, given[len(given) - len(keywords) :], strict=True):
        if argument := unfilled.pop(keyword, None) or unfilled.pop(_KEYWORD_ALIASES.get(keyword, ""), None):
            pairs.append((kind, argument))
        elif keyword != "out" and keyword not in _PYTHON_ONLY:
            cost += MISMATCH
    for kind, argument in pairs:
        wraps_number = argument.kind == TENSOR and kind in (INT, FLOAT, BOOL, SCALAR)
        cost += 4 if wraps_number else _argument_cost(kind, argument)
    return cost + 3 * sum(
        not argument.has_default and argument.name not in _OPTIONS for argument in unfilled.values()
    )


class Ordinariness(NamedTuple):
    is_out: bool
    has_named_dimensions: bool
    lacks_self: bool
    required: int
    numbers: int


def ordinariness(entry: OperatorEntry) -> Ordinariness:
    """Sorts first the overload that a bare name most likely means."""
    schema = parse_schema(entry.schema)
    required = [argument for argument in schema.inputs if not argument.has_default]
    return Ordinariness(
        bool(schema.outs),
        any(argument.kind.startswith("Dimname") for argument in schema.inputs),
        not any(argument.name == "self" for argument in required),
        len(required),
        sum(argument.kind in (SCALAR, FLOAT) for argument in required),
    )
