"""Reads a Python function: what each statement computes, and what is a check or a docstring."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opfinder.excerpts.reading import Fold, Reading, Statement

_CHECK = re.compile(r"(?:^|[._])(?:check|validate|verify|assert|warn)")
_OPERATOR_MODULES = re.compile(
    r"(?:torch|aten|prims|refs|F|torch\.(?:special|linalg|ops\.\w+))\.\w+(?:\.\w+)?"
)
_NO_WORK = re.compile(
    r"^(?:is_|sym_|empty|_check|result_type|promote|finfo|iinfo|Size|jit|get_|no_grad|compiler)"
)
_ABOUT_SHAPE = re.compile(r"shape|size|dim|len\(|rank|stride|numel|['\"]")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.MatMult)
_METHODS = frozenset(
    """exp log log1p sqrt rsqrt pow abs neg sum mean var norm tanh sigmoid erf add sub mul div addcmul addcdiv
    lerp clamp clamp_min clamp_max reciprocal softmax gather matmul""".split()
)
_LONGEST_OPENING = 4

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class PythonFile(NamedTuple):
    """The definitions of a file by the line of their `def` or `class`, and its top-level ones by name."""

    by_line: dict[int, Definition]
    by_name: dict[str, Definition]

    @classmethod
    def parse(cls, source: Sequence[str]) -> PythonFile:
        """A file that this Python cannot parse has no definitions."""
        try:
            module = ast.parse("\n".join(source))
        except (SyntaxError, ValueError, RecursionError):
            return cls({}, {})
        by_line = {node.lineno: node for node in _statements(module) if isinstance(node, Definition)}
        return cls(by_line, {node.name: node for node in module.body if isinstance(node, Definition)})

    def helpers(self, function: Definition) -> list[Definition]:
        """The functions of this file that a function calls. A decorated one is an operator of its own."""
        calls = (node.func for part in function.body for node in ast.walk(part) if isinstance(node, ast.Call))
        names = dict.fromkeys(name.id for name in calls if isinstance(name, ast.Name))
        found = (self.by_name.get(name) for name in names if not _CHECK.search(name))
        return [
            helper
            for helper in found
            if isinstance(helper, ast.FunctionDef) and (helper.name[0] == "_" or not helper.decorator_list)
        ]


def read_python(definition: Definition) -> Reading:
    reading = Reading(_lines(definition))
    _read(definition, frozenset(), reading)
    if isinstance(definition, ast.ClassDef):  # it is read from its start, and not for its arithmetic
        reading.statements.clear()
    return reading


def _read(node: ast.stmt, around: frozenset[int], reading: Reading) -> None:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        reading.fold(_lines(node), Fold.BOILERPLATE)
    elif _is_check(node):
        reading.fold(_lines(node), Fold.CHECK)
    elif isinstance(node, ast.If) and "has_torch_function" in ast.unparse(node.test):
        reading.fold(_lines(node), Fold.BOILERPLATE)
    elif inner := list(_inner_statements(node)):
        opening = range(node.lineno, max(inner[0].lineno, node.lineno + 1))
        around = around.union(opening if len(opening) <= _LONGEST_OPENING else opening[:1])
        otherwise = getattr(node, "orelse", [])
        for child in inner:
            is_else = child in otherwise and child.col_offset > node.col_offset
            _read(child, around | {otherwise[0].lineno - 1} if is_else else around, reading)
    else:
        reading.statements.append(Statement(_lines(node), around, sum(map(_computes, ast.walk(node)))))


def _computes(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp | ast.AugAssign):
        return isinstance(node.op, _ARITHMETIC) and not _ABOUT_SHAPE.search(ast.unparse(node))
    if not isinstance(node, ast.Call):
        return False
    called = ast.unparse(node.func)
    is_operator = _OPERATOR_MODULES.fullmatch(called) and not _NO_WORK.match(called.partition(".")[2])
    return bool(is_operator) or called.rpartition(".")[2].rstrip("_") in _METHODS


def _is_check(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_is_check, (*node.body, *node.orelse)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return bool(_CHECK.search(ast.unparse(node.value.func)))
    return isinstance(node, ast.Raise | ast.Assert)


def _inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in _inner_statements(node):
        yield child
        yield from _statements(child)


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
