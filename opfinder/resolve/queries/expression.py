"""Reads a Python expression or statement as the one call that it ends in."""

from __future__ import annotations

import ast
import re
import warnings
from typing import NamedTuple

from opfinder.aten.dtypes import find_dtype
from opfinder.aten.python_api import Suggestion, suggested_by
from opfinder.aten.python_syntax import LITERAL_KINDS, SYMBOLS, TENSOR_ONLY_SYMBOLS, dotted, special_method
from opfinder.aten.value_kinds import DTYPE, FLOAT, INT, INTS, LIST, TENSOR, TENSORS, UNKNOWN, Kind
from opfinder.resolve.linking.overloads import Arguments

_BUILTINS = ("abs", "len", "float", "int", "bool", "complex", "reversed", "iter", "repr", "pow")
_SUGGESTED_KINDS: dict[Suggestion | None, Kind] = {
    Suggestion.TENSOR: TENSOR,
    Suggestion.MASK: TENSOR,
    Suggestion.DIM: INT,
    Suggestion.COUNT: INT,
}
_BARE_SYMBOL = re.compile(r"(?:[-+*/%@&|^<>]|\*\*|//|<<|>>)=?|[=!]=")


class PythonName(NamedTuple):
    """A name, or a call of one."""

    name: str  # dotted; `.name` for a method of an expression
    arguments: Arguments | None = None
    modes: tuple[str, ...] = ()  # string arguments, which often name a branch
    assigning: bool = False
    nested: bool = False  # the expression has other calls too


class SpecialMethod(NamedTuple):
    """An operator, an index or a builtin, as the tensor method that Python calls for it."""

    method: str
    arguments: Arguments | None = None
    modes: tuple[str, ...] = ()
    nested: bool = False


def parse_expression(text: str) -> PythonName | SpecialMethod | None:
    """What a line of Python asks about; None if it is no Python, or calls nothing."""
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
        # A signature from the docs, or half a call.
        unclosed = re.fullmatch(r"([A-Za-z_][\w.]*)\s*\(.*", text, re.S)
        return PythonName(unclosed[1]) if unclosed else None


def _statement(node: ast.stmt) -> PythonName | SpecialMethod | None:
    if isinstance(node, ast.AugAssign):
        return _operator(SYMBOLS[type(node.op)] + "=", node.target, node.value)
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
        return SpecialMethod("__setitem__", modes=_store_operators(target.slice, node.value))
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
        if dotted(target.value) == "self":
            return _expression(node.value)
        return PythonName(f".{target.attr}", assigning=True)
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr | ast.Return) and node.value:
        return _expression(node.value)
    return None


def _expression(node: ast.expr) -> PythonName | SpecialMethod | None:
    if isinstance(node, ast.BinOp):
        return _operator(SYMBOLS[type(node.op)], node.left, node.right)
    if isinstance(node, ast.UnaryOp):
        if isinstance(node.op, ast.Not):
            return SpecialMethod("__bool__")
        return _operator(SYMBOLS[type(node.op)], node.operand)
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
        return SpecialMethod("__contains__")
    if isinstance(node, ast.Compare) and type(node.ops[0]) in SYMBOLS:
        return _operator(SYMBOLS[type(node.ops[0])], node.left, node.comparators[0])
    if isinstance(node, ast.Subscript):
        return SpecialMethod("__getitem__", modes=_index_operators(node.slice), nested=_computes(node.value))
    if isinstance(node, ast.Call):
        return _call(node)
    if isinstance(node, ast.Attribute):
        return PythonName(dotted(node) or f".{node.attr}", nested=_computes(node.value))
    return PythonName(node.id) if isinstance(node, ast.Name) else None


def _operator(symbol: str, *operands: ast.expr) -> SpecialMethod | None:
    kinds = [_kind(operand) or TENSOR for operand in operands]
    if symbol in TENSOR_ONLY_SYMBOLS:
        kinds = [TENSOR, TENSOR]
    if TENSOR not in kinds:
        return None
    method, swapped = special_method(symbol, len(kinds), kinds[0] == TENSOR)
    return SpecialMethod(
        method, Arguments(kinds[::-1] if swapped else kinds), nested=any(map(_computes, operands))
    )


def _call(node: ast.Call) -> PythonName | SpecialMethod | None:
    function = node.func
    if isinstance(function, ast.Call):  # a module, made and then called
        made = _call(function)
        return made._replace(arguments=None) if made else None
    values = [*node.args, *(keyword.value for keyword in node.keywords)]
    kinds = [_kind(value) for value in values]
    nested = any(map(_computes, values))
    if isinstance(function, ast.Name) and function.id in _BUILTINS and node.args:
        return SpecialMethod(
            f"__{function.id}__", Arguments([kind or TENSOR for kind in kinds]), nested=nested
        )
    if dotted(function) in ("print", "str"):
        return SpecialMethod("__repr__", nested=nested)
    if not isinstance(function, ast.Name | ast.Attribute):
        return None
    name = dotted(function) or f".{getattr(function, 'attr', '')}"
    keywords = [keyword.arg or "*" for keyword in node.keywords]
    # A loss's reduction is no branch of its own work, and a device is no branch at all.
    options = [given.value for given in node.keywords if given.arg not in ("reduction", "device")]
    modes = [
        value.value
        for value in (*node.args[1:], *options)
        if isinstance(value, ast.Constant) and isinstance(value.value, str)
    ]
    is_elided = not values or any(ast.unparse(value).startswith(("...", "*")) for value in node.args)
    arguments = None if is_elided else Arguments(kinds, keywords)
    return PythonName(name, arguments, tuple(modes), nested=nested or name[0] == ".")


def _kind(node: ast.expr) -> Kind:
    if isinstance(node, ast.Constant):
        return LITERAL_KINDS.get(type(node.value), UNKNOWN)
    if isinstance(node, ast.UnaryOp):
        return _kind(node.operand)
    if isinstance(node, ast.BinOp):
        return _arithmetic_kind({_kind(node.left), _kind(node.right)})
    if isinstance(node, ast.List | ast.Tuple):
        kinds = {_kind(item) for item in node.elts}
        if INT in kinds:
            return INTS
        return TENSORS if TENSOR in kinds else LIST
    name = dotted(node)
    if name.startswith("torch.") and find_dtype(name):
        return DTYPE
    return _SUGGESTED_KINDS.get(suggested_by(name), UNKNOWN)


def _arithmetic_kind(operands: set[Kind]) -> Kind:
    if TENSOR in operands:
        return TENSOR
    if operands == {INT, FLOAT}:
        return FLOAT
    return operands.pop() if len(operands) == 1 else UNKNOWN


def _computes(node: ast.expr) -> bool:
    return isinstance(node, ast.Call | ast.Subscript | ast.Compare) or (
        isinstance(node, ast.BinOp) and _kind(node) in (TENSOR, UNKNOWN)
    )


def _index_operators(index: ast.expr) -> tuple[str, ...]:
    """The operator that each kind of index becomes. One tensor among them decides."""
    modes = []
    for item in index.elts if isinstance(index, ast.Tuple) else [index]:
        if isinstance(item, ast.Slice):
            modes.append("slice")
        elif isinstance(item, ast.Constant) and not isinstance(item.value, int):
            modes.append("unsqueeze" if item.value is None else "alias")
        else:
            modes.append("select" if _kind(item) == INT else "index")
    if "index" in modes:
        return ("index",)
    return tuple(mode for mode in modes if mode != "alias") or ("alias",)


def _store_operators(index: ast.expr, value: ast.expr) -> tuple[str, ...]:
    """The operator that stores a value at an index."""
    modes = _index_operators(index)
    if modes == ("index",):
        return ("put",)
    # A number is copied into a single element and fills anything larger. Take two indices to leave one.
    is_one_element = len(modes) > 1 and set(modes) == {"select"}
    return ("copy",) if is_one_element or _kind(value) in (TENSOR, UNKNOWN) else ("fill",)
