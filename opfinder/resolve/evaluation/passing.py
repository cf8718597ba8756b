"""Hands the arguments of a call to an operator's parameters, with the schema's defaults for the rest."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache, partial

from opfinder.aten.dtypes import find_dtype
from opfinder.aten.schema import Parameter, Schema
from opfinder.aten.value_kinds import INTS, TENSOR
from opfinder.resolve.linking.overloads import KEYWORD_ALIASES, TENSOR_OPTIONS
from opfinder.resolve.values import (
    ANYTHING,
    Constant,
    Given,
    Items,
    Lazy,
    Possibility,
    Surprise,
    Symbol,
    Unknown,
    Value,
    anything,
    only,
    union,
)

_NONE = only(Constant(None))


def bound_to_schema(given: Given, schema: Schema, order: Sequence[Parameter]) -> Given:
    """A value for every parameter, both by name and in the order in which a kernel takes them.

    `order` has the parameters that the call's positional arguments are for.
    """
    passed = {parameter.name: value for parameter, value in zip(order, given.positional, strict=False)}
    if order and order[-1].kind == INTS and len(given.positional) > len(order):  # as in `x.view(2, 3)`
        passed[order[-1].name] = partial(_as_list, given.positional[len(order) - 1 :])
    if any(parameter.kind == "TensorOptions" for parameter in order[: len(given.positional)]):
        passed |= dict.fromkeys(TENSOR_OPTIONS, anything)  # C++ passes these as one
    passed |= {KEYWORD_ALIASES.get(name, name): value for name, value in given.keywords.items()}
    passed |= given.keywords
    values: dict[str, Lazy] = {
        parameter.name: partial(_value_of, parameter, passed.get(parameter.name), given.more)
        for parameter in (*schema.inputs, *schema.outs)
    }
    return Given(list(values.values()), values, surprise=given.surprise)


def with_default(default: Value, more: int) -> Value:
    """A parameter that a call leaves out, as far as the call is known."""
    if more == Surprise.UNUSUAL and default == _NONE:  # it stands for "not given", and is no usual value
        more = Surprise.SECOND_CHOICE
    return union([(default, Surprise.NONE), (ANYTHING, more)]) if more else ANYTHING


def _as_list(items: Sequence[Lazy]) -> Value:
    return only(Items(tuple(item() for item in items)))


def _value_of(parameter: Parameter, passed: Lazy | None, more: int) -> Value:
    value = ANYTHING
    if passed:
        value = passed()
    elif parameter.default is not None:
        value = with_default(_default(parameter.default), more)
    if parameter.kind == TENSOR and value == with_default(_NONE, Surprise.UNUSUAL):
        value = ANYTHING  # a bare name says nothing of a bias or a mask, which are given as often as not
    return union((only(_converted(possibility, parameter)), surprise) for possibility, surprise in value)


def _converted(possibility: Possibility, parameter: Parameter) -> Possibility:
    if isinstance(possibility, Unknown):
        is_present = possibility.is_present or not parameter.optional
        return Unknown(possibility.name, parameter.kind, is_present)
    if isinstance(possibility, Constant) and possibility.literal is not None:
        if parameter.kind == INTS:
            return Items((only(possibility),) * (parameter.length or 1))
        if parameter.kind == TENSOR:  # a number, which the binding wraps
            return Unknown(kind=TENSOR, is_present=True)
    return possibility


@lru_cache(maxsize=256)
def _default(written: str) -> Value:
    """A default as a schema spells it."""
    if written in ("Mean", "Sum"):
        return only(Symbol(f"Reduction::{written}", is_enumerator=True))
    if dtype := find_dtype(written):
        return only(Symbol(f"ScalarType::{dtype.scalar_type}", is_enumerator=True))
    try:
        literal = ast.literal_eval(written)
    except (ValueError, SyntaxError):
        return ANYTHING
    if isinstance(literal, list):
        return only(Items(tuple(only(Constant(item)) for item in literal)))
    return only(Constant(literal))
