"""An operator call as a dispatch mode sees it, and copies of it that can be run again."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch

from opfinder.aten.operator_roles import OperatorRole, operator_role, stores_of_call
from opfinder.aten.schema import Schema, parse_schema

# They take only the shape and dtype of their first argument, or overwrite it.
_IGNORES_SELF = re.compile(r"\w*_like|new_\w+|copy_|fill_?|zero_|uniform_|normal_|bernoulli_|random_")
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_SPARSEST_SPAN = 4  # a layout with wider gaps than this is not worth copying as it is

DRAWS = "draws random numbers"


class UncheckedError(Exception):
    """A call cannot be checked. The message is the reason, and is the same for calls of one kind."""


class OpTraits(NamedTuple):
    """What holds for every call of one overload."""

    schema: Schema
    role: OperatorRole
    is_composite: bool  # it only calls other operators, and arrives whole only in inference mode
    is_pointwise: bool
    may_draw: bool
    ignores_self: bool
    may_write: bool


@cache
def traits_of(op: Any) -> OpTraits:
    schema = parse_schema(str(op._schema))
    # TorchScript's own operators, such as prim::device, are not in the dispatcher.
    keys = ("CompositeImplicitAutograd", "CPU") if torch._C._dispatch_has_kernel(op.name()) else ()
    kernels = [torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys]
    takes_generator = any(parameter.name == "generator" for parameter in schema.parameters)
    return OpTraits(
        schema=schema,
        role=operator_role(schema),
        is_composite=kernels == [True, False],
        is_pointwise=torch.Tag.pointwise in op.tags,
        may_draw=takes_generator or torch.Tag.nondeterministic_seeded in op.tags,
        ignores_self=bool(_IGNORES_SELF.fullmatch(schema.name.base)),
        may_write=bool(stores_of_call(schema, ())),
    )


class Call:
    """An overload with its arguments."""

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op = op
        self.args = args
        self.kwargs = kwargs
        self.traits = traits_of(op)
        self.tensors = list(tensors_in((*args, *kwargs.values())))

    @property
    def name(self) -> str:
        """`aten::add.Tensor`."""
        return str(self.traits.schema.name)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that were passed, by name."""
        names = (parameter.name for parameter in self.traits.schema.parameters)
        return {**dict(zip(names, self.args)), **self.kwargs}  # noqa: B905 (Python 3.9 has no `strict`)

    @property
    def written(self) -> list[torch.Tensor]:
        """The tensors whose elements it stores to."""
        if not self.traits.may_write:
            return []
        schema, arguments = self.traits.schema, self.arguments
        values = [arguments.get(parameter.name) for parameter in schema.parameters]
        return list(tensors_in(values[position] for position in stores_of_call(schema, values)))

    @property
    def reads(self) -> list[torch.Tensor]:
        """The tensors whose elements it reads."""
        if not self.traits.ignores_self and not self.traits.schema.outs:
            return self.tensors
        outs = {parameter.name for parameter in self.traits.schema.outs}
        keywords = [value for name, value in self.kwargs.items() if name not in outs]
        return list(tensors_in((*self.args[self.traits.ignores_self :], *keywords)))

    @property
    def draws(self) -> bool:
        """Whether it draws random numbers. Attention and recurrent layers do so only with dropout."""
        if not self.traits.may_draw:
            return False
        arguments = self.arguments
        switches = [p.name for p in self.traits.schema.parameters if p.name in ("dropout_p", "dropout")]
        return all(arguments.get(name) for name in switches) and arguments.get("train") is not False

    def outputs(self, result: object) -> list[torch.Tensor]:
        """The tensors that it returned, and then those that it only wrote to."""
        returned = list(tensors_in((result,)))
        return returned + [one for one in self.written if not any(one is other for other in returned)]

    def run(self) -> list[torch.Tensor]:
        return self.outputs(self.op(*self.args, **self.kwargs))

    def mapped(self, change: Callable[[Any], Any]) -> Call:
        """The call with `change` applied to each argument, and to each item of a list."""
        return Call(self.op, *mapped_arguments(self.args, self.kwargs, change))

    def with_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Call:
        """The call with other tensors. One that is passed twice stays one tensor."""
        changed = {id(tensor): tensor for tensor in self.tensors}
        changed = {key: change(tensor) for key, tensor in changed.items()}
        return self.mapped(lambda value: changed.get(id(value), value))

    def isolated(self) -> Call:
        """The call on copies of what it writes to, so that running it changes nothing."""
        written = set(map(id, self.written))
        if not written:
            return self
        return self.with_tensors(lambda tensor: copy_of(tensor) if id(tensor) in written else tensor)


def mapped_arguments(
    args: tuple[Any, ...], kwargs: dict[str, Any], change: Callable[[Any], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Applies `change` to each argument, and to each item of a list."""

    def changed(value: Any) -> Any:
        return [change(item) for item in value] if isinstance(value, (list, tuple)) else change(value)

    return tuple(map(changed, args)), {name: changed(value) for name, value in kwargs.items()}


def tensors_in(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary tensor, with elements in strided memory."""
    if type(tensor) not in _PLAIN_TYPES or tensor.layout != torch.strided:
        return False
    return not (tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor())


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def spanned_memory(tensor: torch.Tensor) -> tuple[torch.Tensor, tuple[int, ...]]:
    """The memory from a tensor's first element to its last as a vector, and the strides to view it with."""
    tensor = tensor.resolve_conj().resolve_neg()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))  # noqa: B905
    if not tensor.numel() or span > _SPARSEST_SPAN * tensor.numel():
        tensor, span = tensor.contiguous(), tensor.numel()
    return tensor.as_strided((span,), (1,)), tensor.stride()


def copy_of(tensor: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    """A copy with the same strides, since a kernel may choose its loop by them."""
    memory, strides = spanned_memory(tensor)
    return memory.to(device or tensor.device, copy=True).as_strided(tensor.shape, strides)
