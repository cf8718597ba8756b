"""Gives a sample of each 16-bit weight float32 master weights, and logs how far the two have moved."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from opfinder.runtime.places import CallSite
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.scripts.log import Updates
from opfinder.scripts.replay.accuracy import FLOAT64
from opfinder.scripts.replay.gaps import epsilon
from opfinder.scripts.replay.sampling import Sample, sample_of, spaced

_FOLLOWED = 4096  # elements of each weight
NARROW = (torch.bfloat16, torch.float16)


@dataclass
class _Weight:
    name: str
    first: torch.Tensor
    master: torch.Tensor
    moved: torch.Tensor
    total_update: torch.Tensor  # the sum of the magnitudes
    site: CallSite
    largest_update: float = 0.0
    steps: int = 0
    last_step: int = -1
    is_read_back: bool = False  # after its update, as by an optimizer that keeps what was rounded away


class UpdateTracker:
    """Follows the in-place updates of the narrow weights that are being trained or averaged."""

    def __init__(self, name_of: Callable[[torch.Tensor], str | None]) -> None:
        self._name_of = name_of
        self._trained: weakref.WeakSet[object] = weakref.WeakSet()
        self._by_storage: weakref.WeakKeyDictionary[object, dict[int, _Weight]] = weakref.WeakKeyDictionary()
        self._weights: dict[str, _Weight] = {}  # they outlive the model, for the last report

    def train(self, weights: Iterable[torch.Tensor]) -> None:
        """Notes weights that are being trained."""
        self._trained.update(weight.untyped_storage() for weight in weights if weight.dtype in NARROW)

    def before(self, call: Call, stamp: Stamp) -> None:
        """Applies a call that is about to update weights to their master weights too."""
        if not self._trained:
            return
        if stamp.phase == "optimizer":
            for weight in filter(None, map(self._known, call.tensors)):
                weight.is_read_back = True
        if not any(tensor.untyped_storage() in self._trained for tensor in call.written):
            return
        sample = sample_of(call, _FOLLOWED) or Sample(call, torch.clone)
        is_update = not call.traits.only_moves and (call.traits.is_pointwise or call.traits.is_foreach)
        if not is_update or max(tensor.numel() for tensor in sample.call.tensors) > _FOLLOWED:
            for weight in filter(
                None, map(self._known, call.written)
            ):  # it has master weights, or is reloaded
                self._weights.pop(weight.name, None)
            return
        for tensor, old, new in zip(
            call.written, sample.call.written, FLOAT64.replay(sample.call), strict=False
        ):
            if tensor.untyped_storage() in self._trained and tensor.numel():
                self._update(self._known(tensor) or self._add(tensor, old, stamp), old, new, stamp)

    def after(self, call: Call) -> None:
        """Notes which elements the call has really changed."""
        for tensor in call.written if self._weights else ():
            if weight := self._known(tensor):
                weight.moved |= spaced(tensor, _FOLLOWED) != weight.first

    def records(self) -> list[Updates]:
        """What has become of each weight so far."""
        return [_record(weight) for weight in self._weights.values() if not weight.is_read_back]

    def _known(self, tensor: torch.Tensor) -> _Weight | None:
        return self._by_storage.get(tensor.untyped_storage(), {}).get(int(tensor.storage_offset()))

    def _add(self, tensor: torch.Tensor, old: torch.Tensor, stamp: Stamp) -> _Weight:
        name = self._name_of(tensor) or "a weight"
        name += f" ({len(self._weights) + 1})" if name in self._weights else ""
        moved, master = torch.zeros_like(old, dtype=torch.bool), old.float()
        weight = _Weight(name, old.clone(), master, moved, torch.zeros_like(master), stamp.site_of(tensor))
        self._by_storage.setdefault(tensor.untyped_storage(), {})[int(tensor.storage_offset())] = weight
        self._weights[name] = weight
        return weight

    def _update(self, weight: _Weight, old: torch.Tensor, new: torch.Tensor, stamp: Stamp) -> None:
        update = (new - FLOAT64.wide_copy(old)).float().to(old.device)
        weight.master += update
        weight.total_update += update.abs()
        weight.is_read_back = False
        weight.steps += stamp.step != weight.last_step
        weight.last_step = stamp.step
        if weight.steps <= 2 and (size := float(update.abs().mean())) > weight.largest_update:
            weight.site, weight.largest_update = stamp.site_of(old), size


def _record(weight: _Weight) -> Updates:
    first, frozen = weight.first, ~weight.moved
    lost = frozen & (weight.master != first.float())
    spacing = first.float().abs().log2().floor().exp2() * epsilon(first.dtype)
    return Updates(
        site=weight.site,
        name=weight.name,
        steps=weight.steps,
        size=first.numel(),
        frozen=int(frozen.sum()),
        due=int((frozen & (weight.master.to(first.dtype) != first)).sum()),
        frozen_in_master=int((frozen & ~lost).sum()),
        update=float(weight.total_update[lost].median()) / weight.steps if lost.any() else 0.0,
        spacing=float(spacing[lost].median()) if lost.any() else 0.0,
    )
