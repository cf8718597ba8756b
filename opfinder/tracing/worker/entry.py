"""Learns what a statement's outermost operation is, from the values that it really gets.

`a[0] = 1` enters PyTorch only if `a` is a tensor, and the text cannot tell. So the operands pass
through an identity function that notes their types.
"""

import ast
import inspect
import linecache
import sys
import types
from typing import Any, TypeVar

import torch

from opfinder.aten.python_api import NAMESPACES, TENSOR_NAMESPACE
from opfinder.aten.python_syntax import SYMBOLS, special_method
from opfinder.runtime.snippet import outermost_operation
from opfinder.tracing.protocol import ObservedEntry

_T = TypeVar("_T")
OBSERVER_NAME = "__opfinder_operand__"

_NUMBERS = (int, float, bool, complex)


class EntryObserver:
    """The identity function for one statement, which must find it under `OBSERVER_NAME`."""

    def __init__(self, statement: ast.stmt, namespace: dict[str, Any]) -> None:
        """Rewrites `statement` in place."""
        self._operation = operation = outermost_operation(statement)
        self._types: list[type] = []
        self._callee: ObservedEntry | None = None
        match operation:
            case ast.Call():
                operation.func = _observed(operation.func)
            case ast.BinOp():
                operation.left, operation.right = _observed(operation.left), _observed(operation.right)
            case ast.Compare(comparators=[right]):
                operation.left, operation.comparators = _observed(operation.left), [_observed(right)]
            case ast.UnaryOp():
                operation.operand = _observed(operation.operand)
            case ast.Subscript() | ast.Attribute():
                operation.value = _observed(operation.value)
            case ast.AugAssign(target=ast.Name(id=name)):
                self._types.append(type(namespace.get(name)))
            case ast.AugAssign(target=ast.Subscript() as target):
                target.value = _observed(target.value)

    def __call__(self, operand: _T) -> _T:
        if isinstance(self._operation, ast.Call):
            self._callee = _callee(operand, self._operation)
        self._types.append(type(operand))
        return operand

    def entry(self) -> ObservedEntry | None:
        """What the operation was, once the statement has run; None if it was not PyTorch's."""
        match self._operation, self._types:
            case ast.Call(), _:
                return self._callee
            case ast.Attribute(attr=name), [owner]:
                return _member(owner, name)
            case ast.Subscript(ctx=context), [owner]:
                return _member(owner, "__setitem__" if isinstance(context, ast.Store) else "__getitem__")
            case ast.AugAssign(target=ast.Subscript()), [owner]:
                return _member(owner, "__setitem__")
            case ast.AugAssign(op=op), [owner]:
                symbol = SYMBOLS[type(op)]
                in_place, _ = special_method(f"{symbol}=", operands=2, tensor_on_left=True)
                plain, _ = special_method(symbol, operands=2, tensor_on_left=True)
                return _member(owner, in_place) or _member(owner, plain)
            case ast.UnaryOp(op=ast.Not()), [owner]:
                return _member(owner, "__bool__")
            case ast.UnaryOp(op=op), [owner]:
                method, _ = special_method(SYMBOLS[type(op)], operands=1, tensor_on_left=True)
                return _member(owner, method)
            case ((ast.BinOp(op=op) | ast.Compare(ops=[op])), [left, right]) if type(op) in SYMBOLS:
                method, reflected = special_method(
                    SYMBOLS[type(op)], operands=2, tensor_on_left=left not in _NUMBERS
                )
                return _member(right if reflected else left, method)
        return None


def _observed(operand: ast.expr) -> ast.expr:
    observer = ast.copy_location(ast.Name(OBSERVER_NAME, ast.Load()), operand)
    return ast.copy_location(ast.Call(observer, [operand], []), operand)


def _member(owner: type, name: str) -> ObservedEntry | None:
    if not issubclass(owner, torch.Tensor):
        return None
    member = inspect.getattr_static(owner, name, None)
    if member is not None and member is inspect.getattr_static(torch.Tensor, name, None):
        return _defined(member, f"{TENSOR_NAMESPACE.path}.{name}")
    return _defined(member, None)


def _callee(function: Any, call: ast.Call) -> ObservedEntry | None:
    if isinstance(function, torch.nn.Module):
        kind = type(function)
        builtin = getattr(torch.nn, kind.__name__, None) is kind
        return _defined(kind.forward, f"torch.nn.{kind.__name__}.forward" if builtin else None)
    if isinstance(function, torch._ops.OpOverload):
        return ObservedEntry(function.name())  # type: ignore[no-untyped-call, unused-ignore]
    if not isinstance(function, types.FunctionType | types.BuiltinFunctionType | types.MethodType):
        return None
    names = [function.__name__]
    if isinstance(call.func, ast.Call) and isinstance(spelled := call.func.args[0], ast.Attribute):
        names.insert(0, spelled.attr)  # F.conv2d and torch.linalg.det have other names inside
    if isinstance(owner := getattr(function, "__self__", None), torch.Tensor):
        return _member(type(owner), names[0])
    for name in names:
        for namespace in NAMESPACES:
            module = sys.modules.get(namespace.path)
            if module and vars(module).get(name) is function:
                return _defined(function, f"{namespace.path}.{name}")
    return _defined(getattr(function, "__func__", function), None)


def _defined(function: object, query: str | None) -> ObservedEntry | None:
    """The entry for `query`. A Python function of torch's or the user's adds its place, as a fallback."""
    if isinstance(function, types.FunctionType):
        function = inspect.unwrap(function)
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if isinstance(function, types.FunctionType) and package in ("torch", "__main__"):
        return ObservedEntry(query, function.__qualname__, function.__code__.co_filename, _def_line(function))
    return ObservedEntry(query) if query else None


def _def_line(function: types.FunctionType) -> int:
    """The line of the `def`. Python's own number is that of the first decorator."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    starts = (index for index, line in enumerate(lines) if line.lstrip().startswith(("def ", "async def ")))
    return code.co_firstlineno + (next(starts, 0) if lines and lines[0].lstrip().startswith("@") else 0)
