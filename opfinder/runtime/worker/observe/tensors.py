"""Finds the memory behind tensors of any kind. Call these functions inside `unobserved`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

_C: Any = torch._C
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_SPARSEST_SPAN = 4  # a layout with wider gaps than this is not worth copying as it is


def tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    """The tensors among the values, and in their lists, tuples and dicts."""
    found: list[torch.Tensor] = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
        elif isinstance(value, dict):
            found += tensors_in(dict.values(value))
    return found


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Whether a tensor is of a subclass that computes its operators itself, as DTensor does."""
    kind = type(tensor)
    return kind not in PLAIN_TYPES and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_strided_memory(tensor: torch.Tensor) -> bool:
    """Whether a tensor's strides describe a storage of its own."""
    if tensor.layout != torch.strided or tensor.is_nested or has_own_dispatch(tensor):
        return False
    return bool(_C._has_storage(tensor)) and not _C._functorch.is_functorch_wrapped_tensor(tensor)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds ordinary numbers in strided memory, so that they can be read."""
    if not has_strided_memory(tensor) or tensor.is_meta or tensor.is_quantized or tensor._is_zerotensor():
        return False
    return bool(tensor.untyped_storage().nbytes() or not tensor.numel())  # FSDP frees a weight's storage


def is_inexact(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds floating-point or complex numbers."""
    return tensor.is_floating_point() or tensor.is_complex()


def dense_parts(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """The dense tensors that hold the values of these: a DTensor's shard, or a sparse tensor's values."""
    found: list[torch.Tensor] = []
    for tensor in tensors:
        found += [tensor] if is_dense(tensor) else dense_parts(_inner_tensors(tensor))
    return found


def _inner_tensors(tensor: Any) -> Iterator[torch.Tensor]:
    if _C._functorch.is_functorch_wrapped_tensor(tensor):
        yield _C._functorch.get_unwrapped(tensor)
    elif isinstance(tensor, torch._subclasses.FakeTensor) or tensor.is_meta:
        return
    elif has_own_dispatch(tensor):
        yield from _wrapped_tensors(tensor)
    elif tensor.is_sparse:
        yield tensor._values()
    elif tensor.is_mkldnn:
        yield tensor.to_dense()
    elif tensor.is_nested or tensor.layout != torch.strided:
        yield tensor.values()


def _wrapped_tensors(tensor: Any) -> list[torch.Tensor]:
    """The tensors within a subclass that has its own dispatch, or a plain view of its own memory."""
    if not getattr(tensor, "completed", True):  # the result of a collective, which has not arrived
        return []
    if hasattr(tensor, "__tensor_flatten__"):
        return tensors_in(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    slots = (getattr(tensor, name, None) for name in getattr(tensor, "__slots__", ()))
    if inner := tensors_in([*vars(tensor).values(), *slots]):
        return inner
    with suppress(RuntimeError):  # a wrapper's storage has no memory
        if tensor.untyped_storage().data_ptr():
            return [torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor)]
    return []


def span_of(tensor: torch.Tensor) -> int:
    """How many elements of memory lie between a tensor's first and its last, both included."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))  # noqa: B905


def in_memory_order(tensor: torch.Tensor) -> torch.Tensor | None:
    """A tensor's elements as a vector, without a copy; None if there are gaps between them."""
    count = tensor.numel()
    return tensor.as_strided((count,), (1,)) if tensor.is_contiguous() or span_of(tensor) == count else None


def spanned_memory(tensor: torch.Tensor) -> tuple[torch.Tensor, tuple[int, ...]]:
    """The memory from a tensor's first element to its last as a vector, and the strides to view it with."""
    tensor = tensor.resolve_conj().resolve_neg()
    span = span_of(tensor)
    if not tensor.numel() or span > _SPARSEST_SPAN * tensor.numel():
        tensor, span = tensor.contiguous(), tensor.numel()
    return tensor.as_strided((span,), (1,)), tensor.stride()


def copy_of(tensor: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    """A copy with the same strides, since a kernel may choose its loop by them."""
    memory, strides = spanned_memory(tensor)
    return memory.to(device or tensor.device, copy=True).as_strided(tensor.shape, strides)


def fills_storage(tensor: torch.Tensor) -> bool:
    """Whether writing to a tensor overwrites all of its storage."""
    return tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes()


def layout_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """What tells the views of one storage apart."""
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()
