"""Reads a Python expression or statement as the one call that it ends in."""

from __future__ import annotations

import ast
import re
import warnings
from typing import NamedTuple

from opfinder.aten.python_syntax import LITERAL_KINDS, SYMBOLS, dotted, special_method
from opfinder.aten.value_kinds import DTYPE, INT, INTS, LIST, TENSOR, TENSORS, UNKNOWN
from opfinder.resolve.linking.bindings import Arguments

_BUILTINS = ("abs", "len", "float", "int", "bool", "complex", "reversed", "iter", "repr", "pow")
_DTYPE = re.compile(r"torch\.(?:b?float\d*|u?int\d*|complex\d+|bool|half|double|long|short)")
_INTEGER_NAME = re.compile(r"[ijkn]|dim|axis")
_TENSOR_NAME = re.compile(r"[abtxyz]\d?|input|other|mask|tensor\d?")
_BARE_SYMBOL = re.compile(r"(?:[-+*/%@&|^<>]|\*\*|//|<<|>>)=?|[=!]=")


class PythonName(NamedTuple):
    name: str  # dotted; `.name` for a method of an expression
    arguments: Arguments | None = None
    hints: tuple[str, ...] = ()  # string arguments, which often name a branch
    assigning: bool = False
    nested: bool = False  # the expression has other calls too


class Special(NamedTuple):
    """An operator, an index or a builtin, as the tensor method that Python calls for it."""

    method: str
    arguments: Arguments | None = None
    hints: tuple[str, ...] = ()
    nested: bool = False


def parse_expression(text: str) -> PythonName | Special | None:
    text = f"x {text} y" if _BARE_SYMBOL.fullmatch(text) else re.sub(r"^(?=\.[A-Za-z_])", "x", text)
    # Names that are keywords in Python, or have a stray space, are still names.
    if re.fullmatch(r"[A-Za-z_]\w*(?: *\. *\w+)*", text):
        return PythonName(text.replace(" ", ""))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(text).body
        return _statement(statements[-1]) if statements else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        unclosed = re.fullmatch(
            r"([A-Za-z_][\w.]*)\s*\(.*", text, re.S
        )  # a signature from the docs, or half a call
        return PythonName(unclosed[1]) if unclosed else None


def _statement(node: ast.stmt) -> PythonName | Special | None:
    if isinstance(node, ast.AugAssign):
        return _operator(SYMBOLS[type(node.op)] + "=", node.target, node.value)
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
        return Special("__setitem__", hints=_store_hints(target.slice, node.value))
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
        return (
            _expression(node.value)
            if dotted(target.value) == "self"
            else PythonName(f".{target.attr}", assigning=True)
        )
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr | ast.Return) and node.value:
        return _expression(node.value)
    return None


def _expression(node: ast.expr) -> PythonName | Special | None:
    if isinstance(node, ast.BinOp):
        return _operator(SYMBOLS[type(node.op)], node.left, node.right)
    if isinstance(node, ast.UnaryOp):
        return (
            Special("__bool__")
            if isinstance(node.op, ast.Not)
            else _operator(SYMBOLS[type(node.op)], node.operand)
        )
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
        return Special("__contains__")
    if isinstance(node, ast.Compare) and type(node.ops[0]) in SYMBOLS:
        return _operator(SYMBOLS[type(node.ops[0])], node.left, node.comparators[0])
    if isinstance(node, ast.Subscript):
        return Special("__getitem__", hints=_index_hints(node.slice), nested=_computes(node.value))
    if isinstance(node, ast.Call):
        return _call(node)
    if isinstance(node, ast.Attribute):
        return PythonName(dotted(node) or f".{node.attr}", nested=_computes(node.value))
    return PythonName(node.id) if isinstance(node, ast.Name) else None


def _operator(symbol: str, *operands: ast.expr) -> Special | None:
    kinds = [_kind(operand) or TENSOR for operand in operands]
    if TENSOR not in kinds:
        return None
    method, swapped = special_method(symbol, len(kinds), kinds[0] == TENSOR)
    return Special(method, Arguments(kinds[::-1] if swapped else kinds), nested=any(map(_computes, operands)))


def _call(node: ast.Call) -> PythonName | Special | None:
    function = node.func
    if isinstance(function, ast.Call):  # a module, made and then called
        made = _call(function)
        return made._replace(arguments=None) if made else None
    values = [*node.args, *(keyword.value for keyword in node.keywords)]
    kinds = [_kind(value) for value in values]
    nested = any(map(_computes, values))
    if isinstance(function, ast.Name) and function.id in _BUILTINS and node.args:
        return Special(f"__{function.id}__", Arguments([kind or TENSOR for kind in kinds]), nested=nested)
    if dotted(function) in ("print", "str"):
        return Special("__repr__", nested=nested)
    if not isinstance(function, ast.Name | ast.Attribute):
        return None
    name = dotted(function) or f".{getattr(function, 'attr', '')}"
    keywords = [keyword.arg or "*" for keyword in node.keywords]
    # A loss's reduction is no branch of its own work, and a device is no branch at all.
    modes = [
        *node.args[1:],
        *(given.value for given in node.keywords if given.arg not in ("reduction", "device")),
    ]
    hints = [
        value.value for value in modes if isinstance(value, ast.Constant) and isinstance(value.value, str)
    ]
    is_elided = not values or any(ast.unparse(value).startswith(("...", "*")) for value in node.args)
    arguments = None if is_elided else Arguments(kinds, keywords)
    return PythonName(name, arguments, tuple(hints), nested=nested or name[0] == ".")


def _kind(node: ast.expr) -> str:
    if isinstance(node, ast.Constant):
        return LITERAL_KINDS.get(type(node.value), UNKNOWN)
    if isinstance(node, ast.UnaryOp):
        return _kind(node.operand)
    if isinstance(node, ast.BinOp):
        left, right = _kind(node.left), _kind(node.right)
        return TENSOR if TENSOR in (left, right) else min(left, right)  # of an int and a float, the float
    if isinstance(node, ast.List | ast.Tuple):
        kinds = {_kind(item) for item in node.elts}
        return INTS if INT in kinds else TENSORS if TENSOR in kinds else LIST
    if _DTYPE.fullmatch(dotted(node)):
        return DTYPE
    name = dotted(node)
    return INT if _INTEGER_NAME.fullmatch(name) else TENSOR if _TENSOR_NAME.fullmatch(name) else UNKNOWN


def _computes(node: ast.expr) -> bool:
    return isinstance(node, ast.Call | ast.Subscript | ast.Compare) or (
        isinstance(node, ast.BinOp) and _kind(node) in (TENSOR, UNKNOWN)
    )


def _index_hints(index: ast.expr) -> tuple[str, ...]:
    """The operator that each kind of index becomes. One tensor among them decides."""
    hints = []
    for item in index.elts if isinstance(index, ast.Tuple) else [index]:
        if isinstance(item, ast.Slice):
            hints.append("slice")
        elif isinstance(item, ast.Constant) and not isinstance(item.value, int):
            hints.append("unsqueeze" if item.value is None else "alias")
        else:
            hints.append("select" if _kind(item) == INT else "index")
    return ("index",) if "index" in hints else tuple(hint for hint in hints if hint != "alias") or ("alias",)


def _store_hints(index: ast.expr, value: ast.expr) -> tuple[str, ...]:
    hints = _index_hints(index)
    if hints == ("index",):
        return ("put",)
    # A number is copied into a single element and fills anything larger. Take two indices to leave one.
    is_one_element = len(hints) > 1 and set(hints) == {"select"}
    return ("copy",) if is_one_element or _kind(value) in (TENSOR, UNKNOWN) else ("fill",)
