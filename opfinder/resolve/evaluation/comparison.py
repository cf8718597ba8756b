"""Tests and arithmetic on what is known of values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from opfinder.aten.value_kinds import TENSOR
from opfinder.indexers.facts import last_name
from opfinder.resolve.evaluation.profile import CallProfile, dtype_of_symbol, judge
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.values import (
    ANYTHING,
    FALSE,
    OPEN,
    PREFERABLY,
    RARELY,
    TRUE,
    USUALLY,
    Constant,
    Items,
    Possibility,
    Record,
    Symbol,
    Truth,
    Unknown,
    Value,
    only,
    truth_over,
    union,
)
from opfinder.resolve.words import is_dimension

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
}  # fmt: skip
_RANKS = frozenset({"dim", "ndim", "ndimension"})
_LESS_USUAL_RANKS = (3, 5)  # beside matrices and batches of images
_ELEMENT_COUNTS = frozenset({"numel", "sym_numel"})
_FEW_ELEMENTS = range(2, 65)  # kernels for so many are a special case
_SIZES = _RANKS | _ELEMENT_COUNTS | {"size", "sym_size", "nbytes"}
_ORDINARY_SIZE = 2  # no tensor or list of an ordinary call is smaller
_LAST_DIMENSION = Unknown("last dimension")
_NUMBERS = {"Number", "Real", "Integral"}
_SEQUENCES = {"list", "tuple"}
_ANY_SEQUENCE = {"Sequence", "Iterable", "Sized"}
_PLAIN_TYPES = {
    "bool",
    "int",
    "float",
    "complex",
    "str",
    "dict",
    "Tensor",
    "Size",
    *_SEQUENCES,
    *_ANY_SEQUENCE,
}


def symbol(name: str) -> Symbol:
    """One spelling for each dtype, and whether the name is that of an enumerator."""
    if dtype := dtype_of_symbol(name):
        return Symbol(f"ScalarType::{dtype.scalar_type}", is_enumerator=True)
    return Symbol(name, is_enumerator="::" in name and " " not in name)


class Comparer:
    """Compares values for one kind of call."""

    def __init__(self, catalog: Catalog, profile: CallProfile) -> None:
        self._catalog = catalog
        self.profile = profile

    def truth(self, value: Value) -> Truth:
        """Whether a value counts as true."""
        return truth_over(value, self._truth)

    def compare(self, sign: str, left: Value, right: Value) -> Truth:
        """The truth of a comparison, or of `in`."""
        if sign == "!=":
            return self.compare("==", left, right).negated()
        if sign == "==" and right == only(_LAST_DIMENSION):
            return is_last_dimension(left)
        if len(right) == 1 and not right[0][1]:  # as in a `switch`, which asks once for each of its cases
            truth = truth_over(left, lambda first: self._pair(sign, first, right[0][0]))
        else:
            truth = truth_over(left, lambda first: truth_over(right, partial(self._pair, sign, first)))
        if sign == "==" and truth == OPEN and len(right) == 1 and isinstance(right[0][0], Symbol):
            return judge(right[0][0].name, self.profile)
        return truth

    def _truth(self, possibility: Possibility) -> Truth:
        if isinstance(possibility, Constant):
            return _certainly(bool(possibility.literal))
        if isinstance(possibility, Items):
            return _certainly(bool(possibility.items))
        if isinstance(possibility, Record):
            return USUALLY
        if isinstance(possibility, Unknown) and possibility.name in _SIZES:
            return USUALLY
        return judge(possibility.name, self.profile) if possibility.name else OPEN

    def _pair(self, sign: str, left: Possibility, right: Possibility) -> Truth:
        if sign == "==" and isinstance(left, Symbol) and isinstance(right, Symbol):
            return _same_symbol(left, right)
        if sign == "in":
            truth = FALSE if isinstance(right, Items) else OPEN
            for item in right.items if isinstance(right, Items) else ():
                truth = truth.either(self.compare("==", only(left), item))
            return truth
        if isinstance(right, Unknown) and not isinstance(left, Unknown):
            left, right, sign = right, left, _MIRRORED.get(sign, sign)
        if isinstance(left, Unknown):
            return self._unknown_against(sign, left, right)
        if sign == "==" and Constant(None) in (left, right):
            is_variable = any(isinstance(side, Symbol) and not side.is_enumerator for side in (left, right))
            return OPEN if is_variable else _certainly(left == right)
        left, right = self._numbered(left), self._numbered(right)
        if not isinstance(left, Constant) or not isinstance(right, Constant):
            return OPEN
        is_ordered = isinstance(left.literal, int | float) and isinstance(right.literal, int | float)
        return (
            _certainly(COMPARISONS[sign](left.literal, right.literal)) if is_ordered or sign == "==" else OPEN
        )

    def _unknown_against(self, sign: str, unknown: Unknown, other: Possibility) -> Truth:
        if isinstance(other, Symbol):
            return judge(other.name, self.profile) if sign == "==" else OPEN
        if not isinstance(other, Constant):
            return OPEN
        literal = other.literal
        if literal is None:
            if unknown.is_present:
                return RARELY
            return USUALLY if judge(unknown.name, self.profile) == RARELY else OPEN
        if isinstance(literal, bool) and sign == "==":
            return self._truth(unknown) if literal else self._truth(unknown).negated()
        if isinstance(literal, str):
            return judge(literal, self.profile) if sign == "==" else OPEN
        if unknown.name in _SIZES and literal in (0, 1):
            # A vector is no rarity.
            truth = PREFERABLY if unknown.name in _RANKS and literal == 1 else USUALLY
            return truth if COMPARISONS[sign](_ORDINARY_SIZE, literal) else truth.negated()
        if unknown.name in _RANKS and sign == "==" and literal in _LESS_USUAL_RANKS:
            return OPEN if any(map(is_dimension, self.profile.named)) else PREFERABLY.negated()
        if unknown.name in _ELEMENT_COUNTS and sign != "==" and literal in _FEW_ELEMENTS:
            return PREFERABLY if sign in (">", ">=") else PREFERABLY.negated()
        return OPEN

    def _numbered(self, possibility: Possibility) -> Possibility:
        """An enumerator's number, where its enum is known."""
        if not isinstance(possibility, Symbol) or not possibility.is_enumerator:
            return possibility
        enum, _, name = possibility.name.rpartition("::")
        found = self._catalog.enumerations[enum]
        numbers = {known.first + known.names.index(name) for _, known in found if name in known.names}
        return Constant(numbers.pop()) if len(numbers) == 1 else possibility


def is_last_dimension(dim: Value) -> Truth:
    """Whether a `dim` argument names the last dimension, as that of most calls does."""
    if dim == only(Constant(-1)):
        return USUALLY
    return PREFERABLY.negated() if dim in (only(Constant(0)), only(Constant(-2))) else PREFERABLY


def arithmetic(sign: str, left: Value, right: Value) -> Value:
    return union(
        (_calculated(sign, first, second), max(first_surprise, second_surprise))
        for first, first_surprise in left
        for second, second_surprise in right
    )


def is_instance(value: Value, types: Sequence[str]) -> Truth:
    """Python's `isinstance`, with the types as they are named."""
    return truth_over(value, lambda possibility: _has_type(possibility, set(types)))


@cache
def _same_symbol(left: Symbol, right: Symbol) -> Truth:
    if last_name(left.name) == last_name(right.name):
        return TRUE
    same_enum = left.name.rpartition("::")[0] == right.name.rpartition("::")[0]
    return FALSE if left.is_enumerator and same_enum else OPEN


def _calculated(sign: str, left: Possibility, right: Possibility) -> Value:
    if sign == "-" and isinstance(left, Unknown) and left.name in _RANKS and right == Constant(1):
        return only(_LAST_DIMENSION)
    if not isinstance(left, Constant) or not isinstance(right, Constant):
        return ANYTHING
    first, second = left.literal, right.literal
    if not isinstance(first, int) or not isinstance(second, int) or (second <= 0 and sign in "//%"):
        return ANYTHING
    if sign == "/" and first % second == 0:  # C++ and Python agree on it
        sign = "//"
    return only(Constant(_ARITHMETIC[sign](first, second))) if sign in _ARITHMETIC else ANYTHING


def _has_type(possibility: Possibility, types: set[str]) -> Truth:
    if isinstance(possibility, Unknown) and possibility.kind == TENSOR:
        return USUALLY if "Tensor" in types else RARELY
    if isinstance(possibility, Items):
        if types >= _SEQUENCES or types & _ANY_SEQUENCE:
            return TRUE
        return USUALLY if types & _SEQUENCES else RARELY
    if not isinstance(possibility, Constant):
        return OPEN
    own = {base.__name__ for base in type(possibility.literal).__mro__}
    if own & types or (own & {"int", "float"} and types & _NUMBERS):
        return USUALLY  # a conversion on the way may have been passed over
    return FALSE if types <= _PLAIN_TYPES - {"int", "float", "bool"} and "str" not in own else RARELY


def _certainly(holds: bool) -> Truth:
    return TRUE if holds else FALSE
