"""The operators of the installed torch: how Python spells them, and what they take."""

from __future__ import annotations

import inspect
import re
from functools import lru_cache
from typing import Any

import torch

from opfinder.kernels.programs.namespaces import NAMESPACES, TENSOR_PREFIX, aten_name, named_overload

# An argument of this name makes an operator touch the file system.
_FILE_ARGUMENT = "filename"
# Operators whose schemas do not show that they only allocate, move or rearrange.
_PLUMBING = re.compile(r"empty|resize|as_strided|copy|clone|view|squeeze|transpose")


@lru_cache(maxsize=1)
def aten_overloads() -> dict[str, list[str]]:
    """Operator name -> overload names, without the operators that only TorchScript has."""
    overloads: dict[str, list[str]] = {}
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        if qualified.startswith("aten::"):
            name, _, overload = qualified[len("aten::") :].partition(".")
            overloads.setdefault(name, []).append(overload)
    return overloads


def describe(function: str) -> dict[str, Any] | None:
    """The signatures of a fully spelled function, or None if it is not an operator here."""
    found = lookup(function)
    name = aten_name(function)
    schemas = _schemas(name)
    if found is None or inspect.ismodule(found) or inspect.isclass(found):
        return None
    if any(argument.name == _FILE_ARGUMENT for schema in schemas for argument in schema.arguments):
        return None
    if not schemas and not _computes_on_tensors(function, found):
        return None
    if not callable(found):
        takes_self = [_parameter("self", "Tensor")]
        return {"property": True, "signatures": [takes_self]} if function.startswith(TENSOR_PREFIX) else None
    if overload := named_overload(function):
        schemas = [schema for schema in schemas if (schema.overload_name or "default") == overload]
    signatures = [[_from_argument(argument) for argument in schema.arguments] for schema in schemas]
    if not signatures and name.startswith("__"):  # a Python operator
        operands = [_parameter("self", "Tensor"), _parameter("other", "Tensor")]
        signatures += [operands, operands[:1]]
    elif inspect.isfunction(found):  # a Python wrapper may take other arguments than its operator
        signatures.append(_from_signature(inspect.signature(found)))
    elif not signatures and function.startswith(TENSOR_PREFIX):
        signatures.append([_parameter("self", "Tensor")])
    return {"property": False, "signatures": signatures}


def computes(operator: str) -> bool:
    """Whether an operator such as `aten::mm` makes values, and not just views, memory or answers."""
    namespace, _, name = operator.partition("::")
    if namespace != "aten" or _PLUMBING.search(name):
        return False
    results = [result for schema in _schemas(name) for result in schema.returns]
    return any("Tensor" in str(r.type) and (not r.alias_info or r.alias_info.is_write) for r in results)


def lookup(function: str) -> Any:
    found: Any = torch
    try:
        for part in function.split(".")[1:]:
            found = getattr(found, part)
    except (AttributeError, RuntimeError):
        return None
    return found


def _schemas(name: str) -> list[Any]:
    overloads = aten_overloads().get(name, [])
    return [torch._C._get_schema(f"aten::{name}", overload) for overload in overloads]


def _computes_on_tensors(function: str, found: object) -> bool:
    """Tells `F.normalize` and `torch.einsum` from `torch.load`, and from what a module merely imports."""
    namespace, _, name = function.rpartition(".")
    if namespace not in NAMESPACES:
        return False
    if namespace in ("torch.masked", "torch.signal.windows"):
        return name in lookup(namespace).__all__
    overridable = torch.overrides.get_overridable_functions().values()
    return any(found is candidate for functions in overridable for candidate in functions) or (
        function.startswith(TENSOR_PREFIX) and inspect.isdatadescriptor(found)
    )


def _parameter(name: str, kind: str, **details: Any) -> dict[str, Any]:
    return {"name": name, "type": kind, **details}


def _from_argument(argument: Any) -> dict[str, Any]:
    kind = str(argument.real_type)
    optional = kind.startswith("Optional[")
    return _parameter(
        argument.name,
        (kind[len("Optional[") : -1] if optional else kind).replace("SymInt", "int"),
        optional=optional,
        has_default=argument.has_default_value(),
        keyword=argument.kwarg_only,
        length=argument.N,
        out=argument.is_out,
    )


def _from_signature(signature: inspect.Signature) -> list[dict[str, Any]]:
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            annotation = parameter.annotation
            kind = "Tensor" if annotation is parameter.empty else getattr(annotation, "__name__", annotation)
            has_default = parameter.default is not parameter.empty
            keyword = parameter.kind == parameter.KEYWORD_ONLY
            parameters.append(_parameter(parameter.name, str(kind), has_default=has_default, keyword=keyword))
    return parameters
