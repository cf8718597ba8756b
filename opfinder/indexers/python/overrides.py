"""Kernels that Python code registers over ATen's own, with `register_op_override("aten", op, key)`."""

import ast

from opfinder.aten.names import ATEN, OpName
from opfinder.aten.python_syntax import dotted
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import OVERRIDES, Registration

_LoopValues = dict[str, list[str]]  # the literals that each loop variable runs over


def index_overrides(module: ast.Module, found: Extraction) -> None:
    _search(module, {}, found)


def _search(node: ast.AST, looped: _LoopValues, found: Extraction) -> None:
    if isinstance(node, ast.For):
        looped = looped | _loop_values(node)
    elif isinstance(node, ast.Call) and dotted(node.func).endswith("register_op_override"):
        for registration in _registrations(node, looped):
            found.add(OVERRIDES, registration.target, registration)
    for child in ast.iter_child_nodes(node):
        _search(child, looped, found)


def _registrations(call: ast.Call, looped: _LoopValues) -> list[Registration]:
    args = [_literals(arg, looped) for arg in call.args]
    if [ATEN] not in args[:-2]:
        return []
    ops, keys, *_ = args[args.index([ATEN]) + 1 :]
    key = keys[0] if keys else ""
    return [Registration(target=str(OpName.parse(op)), key=key, kernel="", line=call.lineno) for op in ops]


def _literals(node: ast.expr, looped: _LoopValues) -> list[str]:
    return [str(node.value)] if isinstance(node, ast.Constant) else looped.get(dotted(node), [])


def _loop_values(loop: ast.For) -> _LoopValues:
    values: _LoopValues = {}
    for row in _elements(loop.iter):
        for name, value in zip(_elements(loop.target), _elements(row), strict=False):
            values.setdefault(dotted(name), []).extend(_literals(value, {}))
    return values


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
