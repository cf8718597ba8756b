"""The values that the script's tensors would have in a free run of the other target."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

import torch


class _Mirror(NamedTuple):
    elements: torch.Tensor  # of the whole storage, so that every view of it has its mirror too
    stands_for: torch.dtype


class Mirrors:
    """Keeps a second copy of a storage, in any dtype, for as long as the storage lives."""

    def __init__(self) -> None:
        self._by_storage: weakref.WeakKeyDictionary[object, _Mirror] = weakref.WeakKeyDictionary()

    def view(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor's mirror, or the tensor itself if it has none."""
        mirror = self._of(tensor)
        if mirror is None or tensor.is_conj() or tensor.is_neg():
            return tensor
        return mirror.elements.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def store(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        """Makes `values`, which have its shape, the mirror of a tensor that was just computed."""
        storage, count = tensor.untyped_storage(), _capacity(tensor)
        is_whole = tensor.numel() == count == _capacity(values) and tensor.stride() == values.stride()
        if is_whole:
            self._by_storage[storage] = _Mirror(values.as_strided((count,), (1,), 0), tensor.dtype)
            return
        mirror = self._of(tensor)
        elements = mirror.elements if mirror else tensor.as_strided((count,), (1,), 0)
        if not mirror or elements.dtype != values.dtype:
            elements = elements.to(values.device, values.dtype, copy=True)
        elements.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(values)
        self._by_storage[storage] = _Mirror(elements, tensor.dtype)

    def forget(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            self._by_storage.pop(tensor.untyped_storage(), None)

    def clear(self) -> None:
        self._by_storage.clear()

    def _of(self, tensor: torch.Tensor) -> _Mirror | None:
        mirror = self._by_storage.get(tensor.untyped_storage())
        # A view in another dtype, and a storage that was resized, have none.
        if mirror and mirror.stands_for == tensor.dtype and len(mirror.elements) == _capacity(tensor):
            return mirror
        return None


def _capacity(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.numel() >= _capacity(tensor)
