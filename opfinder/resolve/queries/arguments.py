"""Reads the arguments of a call in a query, such as `torch.div(a, 2, rounding_mode="floor")`.

Each argument has a kind (tensor, int, string), which picks the operator's overload, and a value (2, "floor"),
which picks branches in the source. Nothing is executed, so all that is known of a variable is its name.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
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
    """What a query says about the arguments of its call. The defaults are those of a bare name."""

    arguments: Arguments | None = (
        None  # their kinds; None if some are left out, so that no overload is picked
    )
    given: Given = DEFAULTS  # their values
    dtype: str = ""  # the value of a `dtype=` argument
    list_length: int = 0  # the length of its lists, if all agree: `size=(4, 4)` asks for a 2-D kernel

    def on_tensor(self) -> WrittenCall:
        """The call with a tensor as its first argument, as `x.add(y)` is `add(x, y)`."""
        arguments = self.arguments and self.arguments._replace(kinds=[TENSOR, *self.arguments.kinds])
        given = self.given._replace(positional=[lambda: _RECEIVER, *self.given.positional])
        return self._replace(arguments=arguments, given=given)

    def naming(self, attribute: str) -> WrittenCall:
        """The call with an attribute's name as its argument, as Python passes one to `__getattr__`."""
        return self._replace(given=self.given._replace(positional=[lambda: only(Constant(attribute))]))


def written_call(args: Sequence[ast.expr], keywords: Sequence[ast.keyword] = ()) -> WrittenCall:
    """Reads a call's positional and keyword arguments.

    `...`, `*args` and `**kwargs` stand for arguments that are not shown, and so do empty brackets.
    """
    positional = list(takewhile(lambda arg: not _stands_for_more(arg), args))
    named = {keyword.arg: keyword.value for keyword in keywords if keyword.arg}
    shows_all_positional = len(positional) == len(args)
    shows_all = shows_all_positional and len(named) == len(keywords) and bool(args or keywords)
    given = Given(
        [partial(_value, arg) for arg in positional],
        {name: partial(_value, value) for name, value in named.items()},
        more=Surprise.IMPOSSIBLE if shows_all else Surprise.UNUSUAL,
    )
    dtype = find_dtype(dotted(named["dtype"])) if "dtype" in named else None
    kinds = _argument_kinds([*args, *(keyword.value for keyword in keywords)])
    arguments = Arguments(kinds, [keyword.arg or "*" for keyword in keywords])
    lengths = {
        len(value.elts) for value in (*args, *named.values()) if isinstance(value, ast.List | ast.Tuple)
    }
    return WrittenCall(
        arguments if kinds and shows_all_positional else None,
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
    if name.endswith("s") and suggested_by(name[:-1]) == Suggestion.TENSOR:  # `xs`, `tensors`
        return TENSORS
    return _SUGGESTED_KINDS.get(suggested_by(name), UNKNOWN)


def _argument_kinds(nodes: Sequence[ast.expr]) -> list[Kind]:
    """The kinds of a call's arguments.

    A letter suggests a count only where the other names are conventional too: `k` in `topk(x, k)`, but not
    in `matmul(q, k)`.
    """
    suggestions = [suggested_by(node.id) if isinstance(node, ast.Name) else "" for node in nodes]
    return [
        VARIABLE if suggestion == Suggestion.COUNT and None in suggestions else kind_of(node)
        for node, suggestion in zip(nodes, suggestions, strict=True)
    ]


def _arithmetic_kind(operands: set[Kind]) -> Kind:
    """The kind of `a + b` or the like, from those of its operands. A tensor wins over a number."""
    if TENSOR in operands or VARIABLE in operands:
        return TENSOR if TENSOR in operands else VARIABLE
    if operands == {INT, FLOAT}:
        return FLOAT
    return operands.pop() if len(operands) == 1 else UNKNOWN


def _stands_for_more(node: ast.expr) -> bool:
    return isinstance(node, ast.Starred) or (isinstance(node, ast.Constant) and node.value is Ellipsis)


def _value(node: ast.expr) -> Value:
    """The value of a literal, a list or a dtype. Any other argument is unknown, but taken not to be None."""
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
