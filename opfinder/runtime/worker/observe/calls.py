"""An operator call as a dispatch mode sees it, and copies of it that can be run again."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from opfinder.aten.operator_roles import OperatorRole, operator_role, stores_of_call
from opfinder.aten.schema import Schema, parse_schema
from opfinder.runtime.worker.observe.tensors import copy_of, tensors_in
from opfinder.runtime.worker.tensors import NUMBER_DTYPES

# They take only the shape and dtype of their first argument, or overwrite it.
_IGNORES_SELF = re.compile(
    r"\w*_like|new_\w+|(?:_foreach_)?(?:copy_|zero_)|fill_?|uniform_|normal_|bernoulli_|random_|exponential_"
)
# They only choose among the elements of their inputs, so their results are exact in any dtype.
_SELECTS = re.compile(
    r"""_?(?:foreach_copy|cat|chunk_cat|stack|embedding|index(?:_select|_copy|_fill)?|unsafe_index|gather
    |take|masked_(?:fill|select|scatter)|where|tri[ul]|flip|roll|repeat|constant_pad_nd|relu|a?m(?:in|ax)
    |m(?:in|ax)imum|aminmax|(?:select|slice)_(?:scatter|backward)|threshold_backward|sort|topk|\w+_copy
    |max_pool\dd_with_indices)_?""",
    re.X,
)
_COMMUNICATES = re.compile(r"_?c10d\w*|_dtensor|symm_mem")


class OpTraits(NamedTuple):
    """What holds for every call of one overload."""

    schema: Schema
    name: str  # aten::add.Tensor
    base: str  # add
    is_aten: bool
    role: OperatorRole
    is_composite: bool  # it only calls other operators, and arrives whole only in inference mode
    is_pointwise: bool
    is_foreach: bool  # it does the same for each position of its lists of tensors
    only_moves: bool  # it copies, fills or selects, with no arithmetic
    communicates: bool  # with other processes
    may_draw: bool
    ignores_self: bool
    may_write: bool
    needs_tensors: tuple[int, ...]  # the positions that take a tensor, and no Python number in its place


@cache
def traits_of(op: Any) -> OpTraits:
    """The traits of an `OpOverload`."""
    schema = parse_schema(str(op._schema))
    base, role = schema.name.base, operator_role(schema)
    # TorchScript's own operators, such as prim::device, are not in the dispatcher.
    keys = ("CompositeImplicitAutograd", "CPU") if torch._C._dispatch_has_kernel(op.name()) else ()
    kernels = [torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys]
    takes_generator = any(parameter.name == "generator" for parameter in schema.parameters)
    if schema.name.namespace in ("profiler", "prim"):
        role = OperatorRole.ALLOCATES
    elif not schema.name.is_aten and not schema.returns_view:
        role = OperatorRole.COMPUTES  # ATen's habits of naming say nothing of another library's operator
    return OpTraits(
        schema=schema,
        name=str(schema.name),
        base=base,
        is_aten=schema.name.is_aten,
        role=role,
        is_composite=kernels == [True, False],
        is_pointwise=torch.Tag.pointwise in op.tags,
        is_foreach=base.startswith(("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")),
        only_moves=role is OperatorRole.COPIES or (schema.name.is_aten and bool(_SELECTS.fullmatch(base))),
        communicates=bool(_COMMUNICATES.fullmatch(schema.name.namespace)),
        may_draw=takes_generator or torch.Tag.nondeterministic_seeded in op.tags,
        ignores_self=schema.name.is_aten and bool(_IGNORES_SELF.fullmatch(base)),
        may_write=bool(stores_of_call(schema, ())),
        needs_tensors=()
        if torch._C._should_allow_numbers_as_tensors(base)
        else tuple(
            position for position, one in enumerate(op._schema.arguments) if str(one.type) == "Tensor"
        ),
    )


class Call:
    """An overload with its arguments."""

    __slots__ = ("args", "kwargs", "op", "tensors", "traits", "written")

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op = op
        self.args = args
        self.kwargs = kwargs
        self.traits = traits_of(op)
        self.tensors = tensors_in((*args, *kwargs.values()))
        self.written = self._stored_to() if self.traits.may_write else []

    @property
    def name(self) -> str:
        """The overload's name, such as `aten::add.Tensor`."""
        return self.traits.name

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that were passed, by name."""
        names = (parameter.name for parameter in self.traits.schema.parameters)
        return {**dict(zip(names, self.args)), **self.kwargs}  # noqa: B905 (Python 3.9 has no `strict`)

    def _stored_to(self) -> list[torch.Tensor]:
        schema, arguments = self.traits.schema, self.arguments
        values = [arguments.get(parameter.name) for parameter in schema.parameters]
        return tensors_in(values[position] for position in stores_of_call(schema, values))

    @property
    def reads(self) -> list[torch.Tensor]:
        """The tensors whose elements the call reads."""
        if not self.traits.ignores_self and not self.kwargs:
            return self.tensors
        outs = {parameter.name for parameter in self.traits.schema.outs}
        keywords = [value for name, value in self.kwargs.items() if name not in outs]
        return tensors_in((*self.args[self.traits.ignores_self :], *keywords))

    @property
    def draws(self) -> bool:
        """Whether the call draws random numbers. Attention and recurrent layers do so only with dropout."""
        if not self.traits.may_draw:
            return False
        arguments = self.arguments
        switches = [p.name for p in self.traits.schema.parameters if p.name in ("dropout_p", "dropout")]
        return all(arguments.get(name) for name in switches) and arguments.get("train") is not False

    def outputs(self, result: object) -> list[torch.Tensor]:
        """The tensors that the call returned, and then those that it only wrote to."""
        returned = tensors_in((result,))
        known = set(map(id, returned))
        return returned + [tensor for tensor in self.written if id(tensor) not in known]

    def run(self) -> list[torch.Tensor]:
        """Makes the call, and returns its outputs."""
        return self.outputs(self.op(*self.args, **self.kwargs))

    def with_numbers_as_tensors(self) -> Call:
        """The call as its operator takes it. TorchScript's scalar tensors reach a mode as Python numbers."""
        args = list(self.args)
        for position in self.traits.needs_tensors:
            if position < len(args) and type(args[position]) in NUMBER_DTYPES:
                args[position] = torch.tensor(
                    args[position], dtype=NUMBER_DTYPES[type(args[position])], device="cpu"
                )
        return Call(self.op, tuple(args), self.kwargs)

    def at(self, position: int) -> Call:
        """The part of a foreach call that works on one position of its lists."""
        arguments = (*self.args, *self.kwargs.values())
        parts = [
            value[position : position + 1] if isinstance(value, (list, tuple)) else value
            for value in arguments
        ]
        count = len(self.args)
        return Call(self.op, tuple(parts[:count]), dict(zip(self.kwargs, parts[count:])))  # noqa: B905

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
