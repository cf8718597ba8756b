"""Fully spelled Python functions, such as `torch.linalg.svd`, and the ATen operators that they stand for."""

from __future__ import annotations

from opfinder.aten.names import aten_op
from opfinder.aten.python_api import NAMESPACES, NICKNAMES, TENSOR_NAMESPACE, operator_of

NAMESPACE_BY_PATH = {namespace.path: namespace for namespace in NAMESPACES}


def aten_base(function: str) -> str:
    """`linalg_svd` for `torch.linalg.svd`, and empty for a function that is named after no ATen operator."""
    operator = operator_of(function)
    return operator.base if operator and operator.is_aten else ""


def is_overload(function: str) -> bool:
    """Whether it names one overload, as `torch.ops.aten.div.Tensor` does, and does not pick its own."""
    operator = operator_of(function)
    return operator is not None and operator.python == function


def method(name: str) -> str:
    """`torch.Tensor.div` for `div`."""
    return f"{TENSOR_NAMESPACE.path}.{name}"


def method_name(function: str) -> str | None:
    """`div` for `torch.Tensor.div`, and None for a function that is no member of tensors."""
    namespace, _, name = function.rpartition(".")
    return name if namespace == TENSOR_NAMESPACE.path else None


def functions_named(name: str) -> list[str]:
    """The functions that a bare name such as `relu` or `linalg_svd` may stand for, likeliest first."""
    by_operator_name = [
        f"{namespace.path}.{name.removeprefix(namespace.prefix)}"
        for namespace in NAMESPACES
        if namespace.prefix is not None and name.startswith(namespace.prefix)
    ]
    by_own_name = [f"{namespace.path}.{name}" for namespace in NAMESPACES]
    return list(dict.fromkeys([*by_operator_name, aten_op(name).python_packet, *by_own_name]))


def in_full(function: str) -> str:
    """`torch.nn.functional.relu` for `F.relu`."""
    head, dot, rest = function.partition(".")
    return NICKNAMES.get(head, head) + dot + rest


def abbreviated(code: str) -> str:
    """`F.relu(x)` for `torch.nn.functional.relu(x)`."""
    prefix = f"{NICKNAMES['F']}."
    return f"F.{code.removeprefix(prefix)}" if code.startswith(prefix) else code


def operand_variable(position: int) -> str:
    """The name of a call's tensor operand: `x`, `y`, `z`, `t3`, `t4` and so on."""
    return "xyz"[position] if position < 3 else f"t{position}"
