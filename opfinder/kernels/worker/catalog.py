"""The operators of the installed torch: how Python spells them, and what they take."""

from __future__ import annotations

import inspect
from functools import lru_cache
from typing import Any

import torch

from opfinder.aten.names import OpName, aten_op, is_aten_op
from opfinder.aten.operator_roles import OperatorRole, operator_role
from opfinder.aten.schema import Schema, parse_schema
from opfinder.aten.value_kinds import TENSOR, TENSORS
from opfinder.kernels.programs.functions import NAMESPACE_BY_PATH, aten_base, is_overload, method_name
from opfinder.kernels.protocol import CallParameter, FunctionDescription, Signature

# An argument of this name makes an operator touch the file system.
_FILE_ARGUMENT = "filename"
_UNARY: Signature = (CallParameter(name="self"),)
_BINARY: Signature = (*_UNARY, CallParameter(name="other"))


@lru_cache(maxsize=1)
def aten_overloads() -> dict[str, list[OpName]]:
    """The overloads of each ATen operator by its base name, without those that only TorchScript has."""
    overloads: dict[str, list[OpName]] = {}
    for text in filter(is_aten_op, sorted(torch._C._dispatch_get_all_op_names())):
        name = OpName.parse(text)
        overloads.setdefault(name.base, []).append(name)
    return overloads


def describe(function: str) -> FunctionDescription | None:
    """The signatures of a fully spelled function, or None if it is not an operator here."""
    found = lookup(function)
    if found is None or inspect.ismodule(found) or inspect.isclass(found):
        return None
    schemas = _torch_schemas(aten_base(function))
    if any(argument.name == _FILE_ARGUMENT for schema in schemas.values() for argument in schema.arguments):
        return None
    if not schemas and not _computes_on_tensors(function, found):
        return None
    if not callable(found):
        return FunctionDescription((_UNARY,), is_property=True) if method_name(function) else None
    declared = tuple(
        tuple(map(_schema_parameter, schema.arguments))
        for name, schema in schemas.items()
        if not is_overload(function) or name.python == function
    )
    return FunctionDescription(declared + _undeclared_signatures(function, found, bool(declared)))


def _undeclared_signatures(function: str, found: object, has_schema: bool) -> tuple[Signature, ...]:
    """The ways to call a function that no schema gives."""
    if not has_schema and aten_op(aten_base(function)).is_special_method:
        return _BINARY, _UNARY
    if inspect.isfunction(found):  # a Python wrapper may take other arguments than its operator
        return (_python_signature(inspect.signature(found)),)
    if not has_schema and method_name(function):
        return (_UNARY,)
    return ()


def computes(event: str) -> bool:
    """Whether a profiler's event is an ATen operator that computes tensors, and no mere view or copy."""
    if not is_aten_op(event):
        return False
    schemas = _torch_schemas(OpName.parse(event).base).values()
    return any(_computes_a_tensor(parse_schema(str(schema))) for schema in schemas)


def _computes_a_tensor(schema: Schema) -> bool:
    returns_tensor = any(result.kind in (TENSOR, TENSORS) for result in schema.returns)
    return returns_tensor and operator_role(schema) is OperatorRole.COMPUTES


def lookup(function: str) -> Any:
    """The object that a name under `torch.` stands for, or None."""
    root, *path = function.split(".")
    if root != "torch":
        return None
    found: Any = torch
    try:
        for part in path:
            found = getattr(found, part)
    except (AttributeError, RuntimeError):
        return None
    return found


def _torch_schemas(base: str) -> dict[OpName, Any]:
    names = aten_overloads().get(base, [])
    return {name: torch._C._get_schema(name.packet, name.overload) for name in names}


def _computes_on_tensors(function: str, found: object) -> bool:
    """Tells `F.normalize` and `torch.einsum` from `torch.load`, and from what a module merely imports."""
    path, _, name = function.rpartition(".")
    if path not in NAMESPACE_BY_PATH:
        return False
    if NAMESPACE_BY_PATH[path].prefix is None:  # written in Python
        return name in lookup(path).__all__
    if method_name(function) and inspect.isdatadescriptor(found):
        return True
    overridable = torch.overrides.get_overridable_functions().values()
    return any(found is candidate for functions in overridable for candidate in functions)


def _schema_parameter(argument: Any) -> CallParameter:
    declared = str(argument.real_type).replace("SymInt", "int")
    optional = declared.startswith("Optional[")
    return CallParameter(
        name=argument.name,
        type=declared.removeprefix("Optional[").removesuffix("]") if optional else declared,
        optional=optional,
        has_default=argument.has_default_value(),
        keyword_only=argument.kwarg_only,
        length=argument.N,
        is_out=argument.is_out,
    )


def _python_signature(signature: inspect.Signature) -> Signature:
    return tuple(
        CallParameter(
            name=parameter.name,
            type=_annotated_type(parameter),
            has_default=parameter.default is not parameter.empty,
            keyword_only=parameter.kind == parameter.KEYWORD_ONLY,
        )
        for parameter in signature.parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    )


def _annotated_type(parameter: inspect.Parameter) -> str:
    if parameter.annotation is parameter.empty:
        return "Tensor"
    return str(getattr(parameter.annotation, "__name__", parameter.annotation))
