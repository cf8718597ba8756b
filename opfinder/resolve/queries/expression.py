"""Reads a Python expression or statement as the one call that it ends in."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from opfinder.aten.python_syntax import SYMBOLS, TENSOR_ONLY_SYMBOLS, dotted, special_method
from opfinder.aten.value_kinds import INT, TENSOR, UNKNOWN
from opfinder.errors import UsageError
from opfinder.resolve.linking.overloads import VARIABLE, Arguments
from opfinder.resolve.queries.arguments import WrittenCall, kind_of, written_call
from opfinder.support.pasted import parsed

_BUILTINS = ("abs", "len", "float", "int", "bool", "complex", "reversed", "iter", "repr", "pow")
# Left uncompiled, since a plain name needs neither.
_BARE_SYMBOL = r"(?:[-+*/%@&|^<>]|\*\*|//|<<|>>)=?|[=!]="
_BLOCK_HEAD = r"(?:async +)?(?:with|for|if|while) [^\n]*"
_MAY_BE_TENSOR = (TENSOR, VARIABLE, UNKNOWN)


class PythonName(NamedTuple):
    """A name, or a call of one."""

    name: str  # dotted; `.name` for a member of an expression
    call: WrittenCall = WrittenCall()
    assigning: bool = False
    nested: bool = False  # the text has other calls too
    made_by: PythonName | None = None  # the call that `.name` is a member of
    is_called: bool = False
    is_words: bool = False  # it was written with spaces for its underscores


class SpecialMethod(NamedTuple):
    """An operator, an index or a builtin, as the tensor method that Python calls for it."""

    method: str
    call: WrittenCall = WrittenCall()
    operators: tuple[str, ...] = ()  # words for the operators that an index becomes
    nested: bool = False


def parse_expression(text: str) -> PythonName | SpecialMethod | None:
    """What a line of Python asks about; None if it is no Python, or calls nothing."""
    text = f"x {text} y" if re.fullmatch(_BARE_SYMBOL, text) else re.sub(r"^(?=\.[A-Za-z_])", "x", text)
    text = re.sub(r"^@(?=[A-Za-z_].*$)", "", text)
    # Names that are keywords in Python, or have a stray space, are still names.
    if re.fullmatch(r"[A-Za-z_]\w*(?: *\. *\w+)*", text):
        return PythonName(text.replace(" ", ""))
    if re.fullmatch(_BLOCK_HEAD, text) and (text.endswith(":") or ":" not in text):
        text = text.removesuffix(":") + ": pass"
    tree = parsed(text) or parsed(text + _closing_brackets(text))
    if not tree:
        return _unreadable_call(text)
    statements = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    try:
        found = _statement(statements[-1]) if statements else None
    except RecursionError:
        return None
    return found._replace(nested=True) if found and len(statements) > 1 else found


def _closing_brackets(text: str) -> str:
    """What half a call lacks."""
    return "]" * (text.count("[") - text.count("]")) + ")" * (text.count("(") - text.count(")"))


def _unreadable_call(text: str) -> PythonName | None:
    """A signature from the documentation is its name. Of any other call, no argument may be passed over."""
    if "::" in text or not (call := re.fullmatch(r"([A-Za-z_][\w.]*)\s*\((.*)", text, re.S)):
        return None
    if re.search(r"\) *(?:->|\u2192)|(?:^|, *)[*/] *[,)]|\w: [A-Za-z]", call[2]):
        return PythonName(call[1])
    raise UsageError(
        f"the arguments of {call[1][:80]} are not valid Python; mend them, or give the name alone"
    )


def _statement(node: ast.stmt) -> PythonName | SpecialMethod | None:
    if isinstance(node, ast.AugAssign):
        return _operator(SYMBOLS[type(node.op)] + "=", node.target, node.value)
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
        return SpecialMethod("__setitem__", operators=_store_operators(target.slice, node.value))
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
        if dotted(target.value) == "self":
            return _expression(node.value)
        return PythonName(dotted(target) or f".{target.attr}", assigning=True)
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr | ast.Return) and node.value:
        return _expression(node.value)
    if isinstance(node, ast.With | ast.AsyncWith):
        return _expression(node.items[0].context_expr)
    if isinstance(node, ast.For | ast.AsyncFor):
        return PythonName(f"{name}.__iter__") if (name := dotted(node.iter)) else _expression(node.iter)
    if isinstance(node, ast.If | ast.While):
        return _expression(node.test)
    if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.decorator_list:
        return _expression(node.decorator_list[0])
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
        return SpecialMethod(
            "__getitem__", operators=_index_operators(node.slice), nested=_computes(node.value)
        )
    if isinstance(node, ast.Call):
        return _call(node)
    return _name(node) if isinstance(node, ast.Attribute | ast.Name) else None


def _name(node: ast.Attribute | ast.Name) -> PythonName:
    if isinstance(node, ast.Name) or dotted(node):
        return PythonName(dotted(node))
    made_by = _call(node.value) if isinstance(node.value, ast.Call) else None
    return PythonName(
        f".{node.attr}",
        nested=_computes(node.value),
        made_by=made_by if isinstance(made_by, PythonName) else None,
    )


def _operator(symbol: str, *operands: ast.expr) -> SpecialMethod | None:
    kinds = [TENSOR if kind in _MAY_BE_TENSOR else kind for kind in map(kind_of, operands)]
    if symbol in TENSOR_ONLY_SYMBOLS:
        kinds = [TENSOR, TENSOR]
    if TENSOR not in kinds:
        return None
    method, swapped = special_method(symbol, len(kinds), kinds[0] == TENSOR)
    call = written_call(operands[::-1] if swapped else operands)
    call = call._replace(arguments=Arguments(kinds[::-1] if swapped else kinds))
    return SpecialMethod(method, call, nested=any(map(_computes, operands)))


def _call(node: ast.Call) -> PythonName | SpecialMethod | None:
    function, call = node.func, written_call(node.args, node.keywords)
    if isinstance(function, ast.Call):  # a module, made and then called
        made = _call(function)
        if not isinstance(made, PythonName):
            return None
        return made._replace(call=made.call._replace(given=made.call.given._replace(then=call.given)))
    nested = any(map(_computes, (*node.args, *(keyword.value for keyword in node.keywords))))
    if dotted(function) == "next" and node.args and isinstance(node.args[0], ast.Call):
        return _call(node.args[0])  # of an iterator that is made on the spot
    if isinstance(function, ast.Name) and function.id in _BUILTINS and node.args:
        if function.id in ("iter", "len") and kind_of(node.args[0]) == VARIABLE and dotted(node.args[0]):
            return PythonName(f"{dotted(node.args[0])}.__{function.id}__")  # its name may say its class
        kinds = [TENSOR if kind in _MAY_BE_TENSOR else kind for kind in map(kind_of, node.args)]
        return SpecialMethod(f"__{function.id}__", call._replace(arguments=Arguments(kinds)), nested=nested)
    if dotted(function) in ("print", "str"):
        return SpecialMethod("__repr__", nested=nested)
    if not isinstance(function, ast.Name | ast.Attribute):
        return None
    named = _name(function)
    return named._replace(call=call, nested=nested or named.name[0] == ".", is_called=True)


def _computes(node: ast.expr) -> bool:
    return isinstance(node, ast.Call | ast.Subscript | ast.Compare) or (
        isinstance(node, ast.BinOp) and kind_of(node) in _MAY_BE_TENSOR
    )


def _index_operators(index: ast.expr) -> tuple[str, ...]:
    """The operator that each kind of index becomes. One tensor among them decides."""
    operators = []
    for item in index.elts if isinstance(index, ast.Tuple) else [index]:
        if isinstance(item, ast.Slice):
            operators.append("slice")
        elif isinstance(item, ast.Constant) and not isinstance(item.value, int):
            operators.append("unsqueeze" if item.value is None else "alias")
        else:
            operators.append("select" if kind_of(item) == INT else "index")
    if "index" in operators:
        return ("index",)
    return tuple(name for name in operators if name != "alias") or ("alias",)


def _store_operators(index: ast.expr, value: ast.expr) -> tuple[str, ...]:
    """The operator that stores a value at an index."""
    operators = _index_operators(index)
    if operators == ("index",):
        return ("put",)
    # A number is copied into a single element and fills anything larger. Take two indices to leave one.
    is_one_element = len(operators) > 1 and set(operators) == {"select"}
    return ("copy",) if is_one_element or kind_of(value) in _MAY_BE_TENSOR else ("fill",)
