"""What an operator does with data: whether it computes, moves or allocates, and what it writes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

from opfinder.aten.names import OpName
from opfinder.aten.schema import Schema
from opfinder.aten.value_kinds import DTYPE, INT, INTS, STRING

# The kinds of result that describe a tensor, and hold none of its elements.
METADATA_KINDS = (INT, INTS, DTYPE, STRING, "TensorOptions", "MemoryFormat")

_ALLOCATES = re.compile(
    r"""(?:\w*_)?empty(?:_(?:like|strided|permuted|quantized|\w*affine_quantized))?|_?resize\w*|set_\w*
    |record_stream|requires_grad_|\w*assert\w*|\w*with_dims\w*|(?:is|has|_use|can)_\w+
    |_fw_primal|_make_dual|_unpack_dual|_?efficientzerotensor|_coalesced_""",
    re.X,
)
_COPIES = re.compile(
    r"""_?(?:to_copy|copy|copy_from|clone|fill|zero|(?:new_)?(?:zeros|ones|full)|scalar_tensor|type_as
    |item|is_nonzero|local_scalar_dense|pin_memory)(?:_like)?_?""",
    re.X,
)
# Views whose schemas do not say so: in-place ones, unsafe ones, and those of older releases.
_VIEWS = re.compile(
    r"""_?(?:to|contiguous|unsafe_view|unsafe_(?:chunk|split\w*)|detach|broadcast_tensors|atleast_\dd
    |squeeze|unsqueeze|t|transpose|as_strided|rename)_?""",
    re.X,
)
# Their schemas say `Tensor(a!)`, but they change only the shape, strides, storage or flags.
_WRITES_ONLY_METADATA = frozenset(
    """_coalesced_ _resize_output_ as_strided_ detach_ record_stream rename_ requires_grad_ resize_
    resize_as_ resize_as_sparse_ retain_grad set_ set_data sparse_resize_ squeeze_ swapaxes_ swapdims_ t_
    transpose_ unsqueeze_""".split()
)
# Normalisation updates its running statistics, an observer its range and RReLU its noise, unmarked.
_RUNNING_STATE = re.compile(r"running_(?:mean|var|min|max)|noise")
_ONLY_READS_STATE = re.compile(r"backward|jvp|no_training|no_update|functional|quantized")
_TRAINING_FLAGS = ("training", "train", "use_input_stats")


class OperatorRole(Enum):
    """What an operator does with its tensors' elements."""

    COMPUTES = "computes"
    COPIES = "copies"  # copies or fills elements, with no arithmetic
    VIEWS = "views"  # returns the same memory where it can
    ALLOCATES = "allocates"  # allocates, resizes, checks or describes; touches no element


@lru_cache(maxsize=8192)
def operator_role(schema: Schema) -> OperatorRole:
    """Judges by the schema, and by the name where schemas do not show the difference."""
    role = role_by_name(schema.name)
    if schema.result in METADATA_KINDS:
        return OperatorRole.ALLOCATES
    if role is OperatorRole.COMPUTES and schema.returns_view:
        return OperatorRole.VIEWS
    return role


def role_by_name(name: OpName) -> OperatorRole:
    """The role as far as a whole name shows it. Most views show only in their schema."""
    if _COPIES.fullmatch(name.base):
        return OperatorRole.COPIES
    if _ALLOCATES.fullmatch(name.base):
        return OperatorRole.ALLOCATES
    return OperatorRole.VIEWS if _VIEWS.fullmatch(name.base) else OperatorRole.COMPUTES


@lru_cache(maxsize=8192)
def declared_stores(schema: Schema) -> tuple[int, ...]:
    """The positions of the parameters that are marked as written, if their elements are stored to."""
    if schema.name.is_aten and schema.name.base in _WRITES_ONLY_METADATA:
        return ()
    return tuple(position for position, parameter in enumerate(schema.parameters) if parameter.written)


@lru_cache(maxsize=8192)
def undeclared_stores(schema: Schema) -> tuple[int, ...]:
    """The positions of the running state that the operator updates in training without saying so."""
    if not schema.name.is_aten or _ONLY_READS_STATE.search(schema.name.base):
        return ()
    return tuple(
        position
        for position, parameter in enumerate(schema.parameters)
        if _RUNNING_STATE.fullmatch(parameter.name) and not parameter.written
    )


def stores_of_call(schema: Schema, arguments: Sequence[object]) -> tuple[int, ...]:
    """The positions of the arguments that a call with these arguments stores to."""
    undeclared = undeclared_stores(schema)
    if undeclared:
        for parameter, value in zip(schema.parameters, arguments, strict=False):
            if parameter.name in _TRAINING_FLAGS and not value:
                return declared_stores(schema)
    return declared_stores(schema) + undeclared
