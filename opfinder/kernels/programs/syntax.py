"""Reads and rewrites the Python text of a program. Nothing here executes it."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from opfinder.aten.python_syntax import dotted
from opfinder.kernels.programs.namespaces import TENSOR_PREFIX, aten_name

# Names that a worker defines for every program.
PROVIDED = frozenset({"torch", "F", "nn", "math", "inf", "nan", "device"})
# Python's binary operators, and the torch function that does the same.
SYMBOLS: dict[type[ast.operator], str] = {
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
_MODULES = {"F": "torch.nn.functional", "nn": "torch.nn"}
_CONSTANTS = {"inf": math.inf, "nan": math.nan}


@dataclass(frozen=True)
class Operation:
    """A program that is one call, method call or binary operator."""

    form: Literal["operator", "function", "method"]
    function: str  # in full: torch.div, torch.Tensor.div, torch.nn.functional.relu
    operands: tuple[ast.expr, ...]  # a method's receiver comes first
    keywords: tuple[ast.keyword, ...] = ()

    @property
    def name(self) -> str:
        return aten_name(self.function)

    @property
    def symbol(self) -> ast.operator | None:
        if len(self.operands) != 2 or self.keywords:
            return None
        name = _SYNONYMS.get(self.name, self.name)
        return next((symbol() for symbol, function in SYMBOLS.items() if function == name), None)

    def as_operator(self) -> str | None:
        return (
            ast.unparse(ast.BinOp(self.operands[0], self.symbol, self.operands[1])) if self.symbol else None
        )

    def as_call(self, callee: str, *extra: str, skip: int = 0) -> str:
        arguments = [*map(ast.unparse, (*self.operands[skip:], *self.keywords)), *extra]
        return f"{callee}({', '.join(arguments)})"


@dataclass(frozen=True)
class Division:
    dividend: ast.expr
    divisor: ast.expr
    quotient: str = "({}) / ({})"  # how it is written, and how a product in its place would be
    product: str = "({}) * ({})"

    def by(self, divisor: str) -> str:
        return self.quotient.format(ast.unparse(self.dividend), divisor)

    def as_product(self, factor: str) -> str:
        return self.product.format(ast.unparse(self.dividend), factor)


def division(node: ast.AST) -> Division | None:
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Div):
        return Division(node.target, node.value, "{} /= {}", "{} *= {}")
    found = operation(node)
    if not found or len(found.operands) != 2 or found.keywords:
        return None
    dividend, divisor = found.operands
    if found.name == "div_":
        return Division(dividend, divisor, "({}).div_({})", "({}).mul_({})")
    return Division(dividend, divisor) if isinstance(found.symbol, ast.Div) else None


def expression(code: str) -> ast.expr | None:
    """None if `code` has statements."""
    body = ast.parse(code).body
    return body[0].value if len(body) == 1 and isinstance(body[0], ast.Expr) else None


def operation(node: ast.AST | None) -> Operation | None:
    if isinstance(node, ast.BinOp) and type(node.op) in SYMBOLS:
        return Operation("operator", f"torch.{SYMBOLS[type(node.op)]}", (node.left, node.right))
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    function = dotted(node.func)
    if function and function.partition(".")[0] in PROVIDED:
        return Operation("function", in_full(function), tuple(node.args), tuple(node.keywords))
    operands = (node.func.value, *node.args)
    return Operation("method", TENSOR_PREFIX + node.func.attr, operands, tuple(node.keywords))


def in_full(function: str) -> str:
    head, dot, rest = function.partition(".")
    return _MODULES.get(head, head) + dot + rest


def number(node: ast.AST) -> int | float | None:
    """The value of a real literal such as 3, -0.5 or -inf."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = number(node.operand)
        return None if value is None else -value
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return None if isinstance(node.value, bool) else node.value
    return _CONSTANTS.get(node.id) if isinstance(node, ast.Name) else None


def variables(code: str) -> list[str]:
    """The names that `code` reads before it binds them, in order of appearance."""
    reader = _Reader()
    reader.visit(ast.parse(code))
    return list(dict.fromkeys(reader.unbound))


class _Reader(ast.NodeVisitor):
    def __init__(self) -> None:
        # `input` is PyTorch's own name for a first operand.
        self.bound = {*PROVIDED, *dir(builtins)} - {"input"}
        self.unbound: list[str] = []

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.bound.add(node.id)
        elif node.id not in self.bound:
            self.unbound.append(node.id)

    def visit_Assign(self, node: ast.Assign) -> None:
        for part in (node.value, *node.targets):
            self.visit(part)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(ast.Name(node.target.id, ast.Load()) if isinstance(node.target, ast.Name) else node.target)
        self.visit(node.value)

    def visit_alias(self, node: ast.alias) -> None:
        self.bound.add(node.asname or node.name.partition(".")[0])

    def visit_arg(self, node: ast.arg) -> None:
        self.bound.add(node.arg)

    def generic_visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            self.bound.add(node.name)
        for generator in getattr(node, "generators", ()):  # written after what uses its names
            self.visit(generator.iter)
            self.visit(generator.target)
        super().generic_visit(node)


def rewrite(code: str, change: Callable[[ast.AST], str | None]) -> str:
    """`code` with each node replaced for which `change` gives new text, innermost first."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            text = change(self.generic_visit(node))
            if not text:
                return node
            return (
                ast.parse(text).body[0] if isinstance(node, ast.stmt) else ast.parse(text, mode="eval").body
            )

    return ast.unparse(Rewriter().visit(ast.parse(code)))


def substitute(code: str, replacements: Mapping[str, str]) -> str:
    return rewrite(code, lambda node: replacements.get(node.id) if isinstance(node, ast.Name) else None)


def with_scalars(code: str, change: Callable[[float], float]) -> str:
    """`code` with each fractional literal changed."""

    def changed(node: ast.AST) -> str | None:
        is_float = isinstance(node, ast.Constant) and isinstance(node.value, float)
        return repr(change(number(node) or 0.0)) if is_float else None

    return rewrite(code, changed)
