"""Reads from a traceback which function of torch raised an error, and on which tensors. It runs no code."""

from __future__ import annotations

import ast
import dis
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, ModuleType, TracebackType
from typing import Any, NamedTuple

import torch

from opfinder.runtime.places import Place
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.code import operation_at
from opfinder.runtime.worker.observe.indices import out_of_range
from opfinder.runtime.worker.observe.modules import ModuleCall, ModuleTracker
from opfinder.runtime.worker.observe.places import OUR_FOLDER, owner_of, place_of
from opfinder.runtime.worker.observe.tensors import tensors_in

_TORCH = os.path.dirname(torch.__file__)
# The Python code of torch that checks an operator's arguments before it calls that operator.
_CHECKING_CODE = tuple(
    os.path.join(_TORCH, *part.split("/")) for part in ("nn/functional", "nn/modules", "functional")
)
_NATIVE_ERRORS = (RuntimeError, IndexError, ValueError, TypeError)  # what torch turns its C++ errors into
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.MatMult: "matmul",
    ast.Pow: "pow",
}


class FailedCall(NamedTuple):
    """A function of torch that raised, and those of its tensors that variables still hold."""

    name: str
    tensors: dict[str, torch.Tensor]
    arguments: tuple[Any, ...] = ()  # the positional ones, with None for any that cannot be read

    def bad_index(self) -> str | None:
        """Says which index is out of range, if the arguments show that."""
        with suppress(AttributeError, KeyError, TypeError, RuntimeError):  # it is no such operator
            return out_of_range(
                Call(getattr(torch.ops.aten, self.name.removeprefix("aten::")).default, self.arguments, {})
            )
        return None


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next


def _not_ours(error: BaseException) -> list[TracebackType]:
    """A traceback without our frames, and without those through which we made the program's call."""
    kept, follows_ours = [], False
    for entry in _entries(error):
        path = entry.tb_frame.f_code.co_filename
        follows_ours = path.startswith(OUR_FOLDER) or (follows_ours and path == torch._ops.__file__)
        kept += [] if follows_ours else [entry]
    return kept


def place_of_error(error: BaseException) -> Place:
    """The module and the lines at which an error was raised."""
    entries = list(_entries(error))[::-1]
    calls = (
        one.tb_frame.f_locals.get("call")
        for one in entries
        if one.tb_frame.f_code is ModuleTracker._call.__code__
    )
    module: ModuleCall | None = next(calls, None)
    return place_of(((one.tb_frame.f_code.co_filename, one.tb_lineno, None) for one in entries), module)[0]


def hide_our_frames(error: BaseException) -> TracebackType | None:
    """Takes opfinder's frames out of an error's traceback and those of its causes, and returns the first."""
    for one in chain_of(error):
        kept = _not_ours(one)
        for entry, following in zip(kept, [*kept[1:], None], strict=False):
            entry.tb_next = following
        one.__traceback__ = kept[0] if kept else None
    return error.__traceback__


def chain_of(error: BaseException | None) -> list[BaseException]:
    """An error, and those that led to it."""
    chain: list[BaseException] = []
    while error is not None and not any(error is known for known in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _innermost(error: BaseException) -> TracebackType | None:
    entries = _not_ours(error)
    return entries[-1] if entries else None


def has_raise(error: BaseException) -> bool:
    """Whether a `raise` statement, and not native code, began an error."""
    entry = _innermost(error)
    return entry is not None and dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def may_be_native(error: BaseException) -> bool:
    """Whether an error may come from torch's C++ code."""
    return isinstance(error, _NATIVE_ERRORS) and not has_raise(error)


def is_users_own(error: BaseException) -> bool:
    """Whether the user's own code raised an error, given that `failed_call` found no call of torch."""
    entry = _innermost(error)
    if not entry or owner_of(entry.tb_frame.f_code.co_filename) != "user":
        return False
    is_readable = operation_at((entry.tb_frame.f_code, entry.tb_lasti)) is not None
    return not may_be_native(error) or (is_readable and type(error) is not RuntimeError)


def failed_call(error: BaseException) -> FailedCall | None:
    """The call of torch that raised an error; None if other code raised it, or if that cannot be told."""
    entry = _innermost(error)
    if not entry or not isinstance(error, (*_NATIVE_ERRORS, AssertionError)):
        return None
    frame, code = entry.tb_frame, entry.tb_frame.f_code
    if may_be_native(error) and (found := _native_call(operation_at((code, entry.tb_lasti)), frame, error)):
        return found
    if not code.co_filename.startswith(_CHECKING_CODE):
        return None
    values = {name: frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]}
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    owner = values.get("self")
    name = (
        f"torch.nn.{type(owner).__name__}"
        if isinstance(owner, torch.nn.Module)
        else f"{frame.f_globals['__name__']}.{code.co_name}"
    )
    return FailedCall(name, tensors) if tensors else None


def _native_call(operation: ast.AST | None, frame: FrameType, error: BaseException) -> FailedCall | None:
    operands: list[ast.expr]
    match operation:
        case ast.Call(func=function, args=arguments, keywords=keywords):
            operands = [*arguments, *(keyword.value for keyword in keywords)]
            callee = _value(function, frame)
            if inspect.isbuiltin(callee) and (callee.__module__ or "").partition(".")[0] == "torch":
                name = callee.__name__
            elif isinstance(function, ast.Attribute) and _is_method(function, frame, error):
                name, operands = function.attr, [function.value, *operands]
            else:
                return None
        case (
            ast.BinOp(left=left, op=operator, right=right)
            | ast.AugAssign(target=left, op=operator, value=right)
        ):
            name, operands = _OPERATORS.get(type(operator), ""), [left, right]
        case ast.Subscript(value=table, slice=index) if isinstance(_value(table, frame), torch.Tensor):
            name, operands = "index", [table, *(index.elts if isinstance(index, ast.Tuple) else [index])]
        case _:
            return None
    tensors = {}
    for operand in operands:
        items = operand.elts if isinstance(operand, ast.List | ast.Tuple) else [operand]
        for item in items:
            found = tensors_in([_value(item, frame)])
            word = ast.unparse(item).rpartition(".")[2]
            tensors.update({word + (f"[{i}]" if len(found) > 1 else ""): one for i, one in enumerate(found)})
    if not name or not (tensors or isinstance(operation, ast.Call)):
        return None
    return FailedCall(
        f"aten::{name}" if hasattr(torch.ops.aten, name) else f"torch.{name}",
        tensors,
        tuple(_value(one, frame) for one in operands),
    )


def _is_method(function: ast.Attribute, frame: FrameType, error: BaseException) -> bool:
    """Whether it is a tensor's method.

    On a value that no variable holds, only torch's usual error says so.
    """
    receiver = _value(function.value, frame)
    is_tensor = isinstance(receiver, torch.Tensor) or (receiver is None and type(error) is RuntimeError)
    return is_tensor and hasattr(torch._C.TensorBase, function.attr)


def _value(expression: ast.expr, frame: FrameType) -> Any:
    """The value of a variable, or of its attributes and items, as far as reading them runs no code."""
    match expression:
        case ast.Constant(value=constant):
            return constant
        case ast.Name(id=name):
            return frame.f_locals.get(name, frame.f_globals.get(name))
        case ast.Attribute(value=inner, attr=name):
            owner = _value(inner, frame)
            if isinstance(owner, torch.nn.Module):
                return {**vars(owner), **owner._parameters, **owner._buffers, **owner._modules}.get(name)
            if owner is torch._VF:
                owner = torch._C._VariableFunctions
                return getattr(owner, name, None)
            return (
                vars(owner).get(name)
                if isinstance(owner, ModuleType)
                else inspect.getattr_static(owner, name, None)
            )
        case ast.Subscript(value=inner, slice=ast.Constant(value=key)):
            owner = _value(inner, frame)
            if type(owner) in (list, tuple):
                owner = dict(enumerate(owner))
            return owner.get(key) if type(owner) is dict else None
    return None
