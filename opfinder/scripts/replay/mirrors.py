"""The values that the job's tensors have in the reference run, and how far they have drifted."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

import torch

from opfinder.scripts.drift import Drift
from opfinder.scripts.replay.budget import Budget, bytes_of


class _Mirror:
    """A second copy of a whole storage, so that every view of it has its reference values too."""

    def __init__(
        self, elements: torch.Tensor, stands_for: torch.dtype, drift: Drift, budget: Budget, is_borrowed: bool
    ) -> None:
        self.elements = elements
        self.stands_for = stands_for
        self.drift = drift
        self.is_borrowed = is_borrowed  # the elements are a weight of the job, which must not be written to
        self._budget = budget
        self._bytes = 0 if is_borrowed else bytes_of([elements])
        budget.held += self._bytes

    def __del__(self) -> None:
        self._budget.held -= self._bytes


class Mirrors:
    """Keeps a storage's reference values, in any dtype, for as long as the storage lives."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._by_storage: weakref.WeakKeyDictionary[object, _Mirror] = weakref.WeakKeyDictionary()

    def drifts(self, tensors: Iterable[torch.Tensor]) -> list[Drift]:
        """The drifts of those tensors that differ between the runs."""
        return [mirror.drift for tensor in tensors if (mirror := self._of(tensor))]

    def view(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor's reference values, or the tensor itself if it has none."""
        mirror = self._of(tensor)
        if mirror is None or tensor.is_conj() or tensor.is_neg():
            return tensor
        return mirror.elements.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def store(self, tensor: torch.Tensor, values: torch.Tensor, drift: Drift) -> None:
        """Makes `values`, which have its shape, the reference values of a tensor that was just computed."""
        count, mirror = _capacity(tensor), self._of(tensor)
        is_borrowed = False
        if tensor.numel() == count == _capacity(values) and tensor.stride() == values.stride():
            elements, is_borrowed = (
                values.as_strided((count,), (1,), 0),
                isinstance(values, torch.nn.Parameter),
            )
        else:
            elements = mirror.elements if mirror else tensor.as_strided((count,), (1,), 0)
            if not mirror or mirror.is_borrowed or elements.dtype != values.dtype:
                self._budget.check(count * values.element_size(), values.device)
                elements = elements.to(values.device).to(values.dtype, copy=True)
            elements.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(values)
        self.forget([tensor])  # so that it counts as the newest
        self._by_storage[tensor.untyped_storage()] = _Mirror(
            elements, tensor.dtype, drift, self._budget, is_borrowed
        )

    def forget(self, tensors: Iterable[torch.Tensor]) -> None:
        """Lets the reference run go on from the job's own values of these tensors."""
        for tensor in tensors:
            self._by_storage.pop(tensor.untyped_storage(), None)

    def shrink(self, most_bytes: int, spared: int = 0) -> bool:
        """Forgets the oldest until the rest fit, or only `spared` are left. Returns whether it forgot any."""
        if self._budget.held <= most_bytes or len(self._by_storage) <= spared:
            return False
        storages = list(self._by_storage)
        for storage in storages[: len(storages) - spared]:
            self._by_storage.pop(storage, None)
            if self._budget.held <= most_bytes:
                break
        return True

    def clear(self) -> None:
        """Forgets all."""
        self._by_storage.clear()

    def _of(self, tensor: torch.Tensor) -> _Mirror | None:
        mirror = self._by_storage.get(tensor.untyped_storage())
        # A view in another dtype, and a storage that was resized, have none.
        if mirror and mirror.stands_for == tensor.dtype and len(mirror.elements) == _capacity(tensor):
            return mirror
        return None


def _capacity(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()
