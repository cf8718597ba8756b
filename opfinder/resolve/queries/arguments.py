"""What the arguments in a query say: their kinds, which pick an overload, and their values."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from opfinder.aten.dtypes import find_dtype
from opfinder.aten.python_api import Suggestion, suggested_by
from opfinder.aten.python_syntax import LITERAL_KINDS, dotted
from opfinder.aten.value_kinds import DTYPE, FLOAT, INT, INTS, LIST, TENSOR, TENSORS, UNKNOWN, Kind
from opfinder.resolve.linking.overloads import VARIABLE, Arguments
from opfinder.resolve.values import (
    ANYTHING,
    DEFAULTS,
    Constant,
    Given,
    Items,
    Surprise,
    Symbol,
    Unknown,
    Value,
    only,
)

_SUGGESTED_KINDS: dict[Suggestion | None, Kind] = {
    Suggestion.TENSOR: TENSOR,
    Suggestion.MASK: TENSOR,
    Suggestion.INDEX: VARIABLE,
    Suggestion.DIM: INT,
    Suggestion.COUNT: INT,
    None: VARIABLE,
}
_RECEIVER = only(Unknown(kind=TENSOR, is_present=True))


class WrittenCall(NamedTuple):
    """The arguments of a call. A bare name has none that could pick an overload."""

    arguments: Arguments | None = None
    given: Given = DEFAULTS
    dtype: str = ""  # that of a `dtype=` argument
    list_length: int = 0  # that all of its lists have

    def on_tensor(self) -> WrittenCall:
        """The same call as a method, whose receiver comes first."""
        arguments = self.arguments and self.arguments._replace(kinds=[TENSOR, *self.arguments.kinds])
        given = self.given._replace(positional=[lambda: _RECEIVER, *self.given.positional])
        return self._replace(arguments=arguments, given=given)

    def naming(self, attribute: str) -> WrittenCall:
        """The call of `__getattr__` or `__setattr__` for an attribute."""
        return self._replace(given=self.given._replace(positional=[lambda: only(Constant(attribute))]))


def written_call(args: Sequence[ast.expr], keywords: Sequence[ast.keyword] = ()) -> WrittenCall:
    """Reads the arguments. After `...` or a star, more may follow."""
    cut = next((position for position, arg in enumerate(args) if _stands_for_more(arg)), len(args))
    named = {keyword.arg: keyword.value for keyword in keywords if keyword.arg}
    is_whole = cut == len(args) and len(named) == len(keywords) and bool(args or keywords)
    given = Given(
        [partial(_value, arg) for arg in args[:cut]],
        {name: partial(_value, value) for name, value in named.items()},
        more=Surprise.IMPOSSIBLE if is_whole else Surprise.UNUSUAL,
    )
    dtype = find_dtype(dotted(named["dtype"])) if "dtype" in named else None
    kinds = [_argument_kind(value) for value in (*args, *(keyword.value for keyword in keywords))]
    arguments = Arguments(kinds, [keyword.arg or "*" for keyword in keywords])
    lengths = {
        len(value.elts) for value in (*args, *named.values()) if isinstance(value, ast.List | ast.Tuple)
    }
    return WrittenCall(
        arguments if kinds and cut == len(args) else None,
        given,
        dtype=dtype.name if dtype else "",
        list_length=lengths.pop() if len(lengths) == 1 else 0,
    )


def kind_of(node: ast.expr) -> Kind:
    """The kind of an expression's value. Of a variable, only the name can tell."""
    if isinstance(node, ast.Constant):
        return LITERAL_KINDS.get(type(node.value), UNKNOWN)
    if isinstance(node, ast.UnaryOp):
        return kind_of(node.operand)
    if isinstance(node, ast.BinOp):
        return _arithmetic_kind({kind_of(node.left), kind_of(node.right)})
    if isinstance(node, ast.List | ast.Tuple):
        kinds = {kind_of(item) for item in node.elts}
        if INT in kinds:
            return INTS
        return TENSORS if TENSOR in kinds else LIST
    name = dotted(node)
    if name.startswith("torch."):
        return DTYPE if find_dtype(name) else UNKNOWN
    return _SUGGESTED_KINDS.get(suggested_by(name), UNKNOWN)


def _argument_kind(node: ast.expr) -> Kind:
    """Beside other arguments, `k` is attention's keys as often as it is a count."""
    return VARIABLE if dotted(node) == "k" else kind_of(node)


def _arithmetic_kind(operands: set[Kind]) -> Kind:
    if TENSOR in operands or VARIABLE in operands:
        return TENSOR if TENSOR in operands else VARIABLE
    if operands == {INT, FLOAT}:
        return FLOAT
    return operands.pop() if len(operands) == 1 else UNKNOWN


def _stands_for_more(node: ast.expr) -> bool:
    return isinstance(node, ast.Starred) or (isinstance(node, ast.Constant) and node.value is Ellipsis)


def _value(node: ast.expr) -> Value:
    if isinstance(node, ast.Constant):
        return ANYTHING if node.value is Ellipsis else only(Constant(node.value))
    if (
        isinstance(node, ast.UnaryOp)
        and isinstance(node.op, ast.USub)
        and isinstance(node.operand, ast.Constant)
    ):
        number = node.operand.value
        return only(Constant(-number)) if isinstance(number, int | float) else ANYTHING
    if isinstance(node, ast.List | ast.Tuple) and not any(map(_stands_for_more, node.elts)):
        return only(Items(tuple(map(_value, node.elts))))
    name = dotted(node)
    if name.startswith("torch.") and (dtype := find_dtype(name)):
        return only(Symbol(f"ScalarType::{dtype.scalar_type}", is_enumerator=True))
    return only(Unknown(kind=TENSOR if kind_of(node) == TENSOR else UNKNOWN, is_present=True))
