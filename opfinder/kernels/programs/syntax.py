"""Reads and rewrites the Python text of a program. Nothing here executes it."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from opfinder.aten.names import aten_op
from opfinder.aten.python_syntax import dotted
from opfinder.kernels.programs.functions import aten_base, in_full, method
from opfinder.runtime.undefined import undefined_names
from opfinder.runtime.worker import namespace

# The names that a run's worker defines for every program.
PROVIDED = frozenset({*namespace.PROVIDED, "device"})
# Python's binary operators, and the torch function that does the same.
_FUNCTION_OF_SYMBOL: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
}
_SYNONYMS = {"divide": "div", "true_divide": "div", "multiply": "mul", "subtract": "sub"}
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}


@dataclass(frozen=True)
class Operation:
    """A program that is one call, method call or binary operator."""

    form: Literal["operator", "function", "method"]
    function: str  # in full: torch.div, torch.Tensor.div, torch.nn.functional.relu
    operands: tuple[ast.expr, ...]  # a method's receiver comes first
    keywords: tuple[ast.keyword, ...] = ()

    @property
    def name(self) -> str:
        """The base name of its ATen operator; empty if it is named after none."""
        return aten_base(self.function)

    @property
    def has_other_forms(self) -> bool:
        """Whether it is an out-of-place operator on operands, which may have `out=` and in-place forms."""
        return self.name.isidentifier() and not self.name.endswith("_") and bool(self.operands)

    @property
    def symbol(self) -> ast.operator | None:
        """The Python operator that does the same."""
        if len(self.operands) != 2 or self.keywords:
            return None
        name = _SYNONYMS.get(self.name, self.name)
        return next((symbol() for symbol, function in _FUNCTION_OF_SYMBOL.items() if function == name), None)

    def as_operator(self) -> str | None:
        """`x / y` for `torch.div(x, y)`. None if Python has no such operator."""
        if self.symbol is None:
            return None
        return ast.unparse(ast.BinOp(self.operands[0], self.symbol, self.operands[1]))

    def as_call(self, callee: str, *extra: str, without_receiver: bool = False) -> str:
        """A call of `callee` with the same arguments, and then the `extra` ones."""
        operands = self.operands[1:] if without_receiver else self.operands
        arguments = [*map(ast.unparse, (*operands, *self.keywords)), *extra]
        return f"{callee}({', '.join(arguments)})"

    def in_place(self, tensors: Collection[str], *, cloned: bool) -> str | None:
        """`x.div_(y)` or `x.clone().div_(y)`. None unless the first operand is one of `tensors`."""
        if not self.has_other_forms:
            return None
        first = self.operands[0]
        if not isinstance(first, ast.Name) or first.id not in tensors:
            return None
        receiver = f"{first.id}.clone()" if cloned else first.id
        return self.as_call(f"{receiver}.{aten_op(self.name).in_place.base}", without_receiver=True)


def expression(code: str) -> ast.expr | None:
    """The syntax tree of a program that is one expression; None if it has statements."""
    body = ast.parse(code).body
    return body[0].value if len(body) == 1 and isinstance(body[0], ast.Expr) else None


def sole_operation(code: str) -> Operation | None:
    """The outermost operation of a program that is one expression."""
    return operation(expression(code))


def operation(node: ast.AST | None) -> Operation | None:
    """The operation that a node is, if it is a binary operator or a call of a dotted name or a method."""
    if isinstance(node, ast.BinOp) and type(node.op) in _FUNCTION_OF_SYMBOL:
        return Operation("operator", f"torch.{_FUNCTION_OF_SYMBOL[type(node.op)]}", (node.left, node.right))
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    function = dotted(node.func)
    if function and function.partition(".")[0] in PROVIDED:
        return Operation("function", in_full(function), tuple(node.args), tuple(node.keywords))
    operands = (node.func.value, *node.args)
    return Operation("method", method(node.func.attr), operands, tuple(node.keywords))


def number(node: ast.AST) -> int | float | None:
    """The value of a real literal such as 3, -0.5 or -inf."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = number(node.operand)
        return None if value is None else -value
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return None if isinstance(node.value, bool) else node.value
    return _CONSTANTS.get(node.id) if isinstance(node, ast.Name) else None


def variables(code: str) -> list[str]:
    """The operands of a program: the names that it reads before it binds them, in that order."""
    # An operand may share its name with a module, as in `signal.mean()`.
    return list(undefined_names(ast.parse(code).body, also_provided=PROVIDED, modules=()))


def rewrite(code: str, change: Callable[[ast.AST], str | None]) -> str:
    """`code` with each node replaced for which `change` gives new text, innermost first."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            text = change(self.generic_visit(node))
            if not text:
                return node
            if isinstance(node, ast.stmt):
                return ast.parse(text).body[0]
            return ast.parse(text, mode="eval").body

    return ast.unparse(Rewriter().visit(ast.parse(code)))


def substitute(code: str, replacements: Mapping[str, str]) -> str:
    """`code` with other text in place of some variables."""
    return rewrite(code, lambda node: replacements.get(node.id) if isinstance(node, ast.Name) else None)


def with_scalars(code: str, change: Callable[[float], float]) -> str:
    """`code` with each fractional literal changed."""

    def changed(node: ast.AST) -> str | None:
        if isinstance(node, ast.Constant) and isinstance(node.value, float):
            return repr(change(node.value))
        return None

    return rewrite(code, changed)
