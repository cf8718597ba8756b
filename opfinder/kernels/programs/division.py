"""Finds the divisions in a program, and rewrites them as products."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass

from opfinder.kernels.programs import syntax


@dataclass(frozen=True)
class _Division:
    dividend: ast.expr
    divisor: ast.expr
    quotient: str = "({}) / ({})"  # how it is written, and how a product in its place would be
    product: str = "({}) * ({})"


def _division(node: ast.AST) -> _Division | None:
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Div):
        return _Division(node.target, node.value, quotient="{} /= {}", product="{} *= {}")
    found = syntax.operation(node)
    if not found or len(found.operands) != 2 or found.keywords:
        return None
    dividend, divisor = found.operands
    if found.name == "div_":
        return _Division(dividend, divisor, quotient="({}).div_({})", product="({}).mul_({})")
    return _Division(dividend, divisor) if isinstance(found.symbol, ast.Div) else None


def times_reciprocal(code: str, *, of_tensors: bool = False) -> str:
    """`code` with each division by a number, or with every division, written `a * (1 / b)`."""

    def changed(node: ast.AST) -> str | None:
        found = _division(node)
        if not found or syntax.number(found.dividend) == 1:
            return None
        divisor = syntax.number(found.divisor)
        is_wanted = of_tensors if divisor is None else _has_reciprocal(divisor)
        if not is_wanted:
            return None
        return found.product.format(ast.unparse(found.dividend), f"1 / ({ast.unparse(found.divisor)})")

    return syntax.rewrite(code, changed)


def divided_by_powers_of_two(code: str) -> str:
    """`code` with the nearest power of two, whose reciprocal is exact, for each number that it divides by."""

    def changed(node: ast.AST) -> str | None:
        found = _division(node)
        divisor = syntax.number(found.divisor) if found else None
        if not found or divisor is None or not _has_reciprocal(divisor):
            return None
        return found.quotient.format(ast.unparse(found.dividend), 2 ** round(math.log2(abs(divisor))))

    return syntax.rewrite(code, changed)


def _has_reciprocal(number: float) -> bool:
    return 0 < abs(number) < math.inf
