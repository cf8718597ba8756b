"""Reads what the program's source says at an instruction, without running any of it."""

from __future__ import annotations

import ast
import itertools
import linecache
import warnings
from functools import lru_cache
from types import CodeType

_OPERATIONS = (ast.Call, ast.BinOp, ast.AugAssign, ast.Subscript, ast.Compare, ast.UnaryOp)


def operation_at(instruction: tuple[CodeType, int] | None) -> ast.AST | None:
    """The call or operator that an instruction carries out. Python knows that from 3.11 on."""
    if instruction is None or not hasattr(instruction[0], "co_positions"):
        return None
    code, offset = instruction
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
    found = [
        node
        for node in _operations("".join(linecache.getlines(code.co_filename)))
        if (node.end_lineno, node.end_col_offset) == (end_line, end_column)
        and (node.lineno, node.col_offset) <= (line or 0, column or 0)
    ]
    return max(found, key=lambda node: (node.lineno, node.col_offset), default=None)


def called_name(instruction: tuple[CodeType, int] | None) -> str | None:
    """The last name of the function that an instruction calls: `flatten` for `x.flatten(1)`."""
    match operation_at(instruction):
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return None


@lru_cache(maxsize=16)
def _operations(text: str) -> list[ast.expr | ast.stmt]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has shown them when it compiled the file
        try:
            return [node for node in ast.walk(ast.parse(text)) if isinstance(node, _OPERATIONS)]
        except (SyntaxError, ValueError):  # the file has changed since
            return []
