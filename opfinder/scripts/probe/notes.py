"""What is known of each storage: which call last wrote to it, and whether its values are finite."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import torch

from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.observe.tensors import PLAIN_TYPES, in_memory_order, is_inexact
from opfinder.scripts.log import Source

if TYPE_CHECKING:
    from opfinder.scripts.probe.origins import Taint

_MOST_VIEWS = 8
_MOST_WRITES = 4
# They hand over memory that was filled outside any operator: by NumPy, a file or a list of numbers.
_BRINGS_IN = ("lift_fresh", "lift", "set_")


class Extremes(NamedTuple):
    """The lowest and the highest element. Both are NaN if any element is."""

    lowest: float
    highest: float

    @property
    def is_finite(self) -> bool:
        """Whether every element is."""
        return -math.inf < self.lowest and self.highest < math.inf

    @property
    def has_nan(self) -> bool:
        """Whether any element is NaN."""
        return self.lowest != self.lowest

    @property
    def magnitude(self) -> float:
        """The largest absolute value."""
        return max(-self.lowest, self.highest)


Scan = tuple[torch.Tensor, torch.Tensor]  # the extremes, still on the device


def scan(tensor: torch.Tensor) -> Scan | None:
    """Starts to find a dense tensor's extremes, and does not wait. None if it cannot hold a NaN."""
    if not is_inexact(tensor) or not tensor.numel():
        return None
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    elif tensor.element_size() == 1:  # float8 has no kernel for this
        tensor = tensor.to(torch.bfloat16)
    flat = tensor if tensor.is_contiguous() else in_memory_order(tensor)
    return torch.aminmax(tensor if flat is None else flat)


def read(started: Scan) -> Extremes:
    """Waits for one scan."""
    return Extremes(started[0].item(), started[1].item())


class Note:
    """A storage as one write left it. The next write gets a new note."""

    __slots__ = (
        "bounds",
        "has_device_from",
        "has_dtype_from",
        "is_pending",
        "maker",
        "source",
        "taint",
        "views",
        "writes",
    )

    def __init__(self, maker: Stamp | None, source: Source | None) -> None:
        self.maker = maker
        self.source = source  # how values came in that no scan has seen; None once all were scanned
        self.bounds: Extremes | None = None  # all its values lie between these
        self.taint: Taint | None = None
        self.is_pending = False  # its scan has not been read yet
        self.views: dict[object, Stamp] | None = None  # by shape and strides
        self.writes: tuple[Stamp, ...] = ()  # the latest in place
        self.has_dtype_from = self.has_device_from = maker  # the call that first gave it these

    def made(self, tensor: torch.Tensor) -> Stamp | None:
        """The call that made this view of the storage."""
        return (self.views or {}).get((tensor.shape, tensor.stride())) or self.maker


class Notes:
    """A note for each storage, for as long as the storage lives."""

    def __init__(self) -> None:
        self._by_storage: weakref.WeakKeyDictionary[object, Note] = weakref.WeakKeyDictionary()

    def of(self, tensor: torch.Tensor) -> Note:
        """A dense tensor's note. One that no call was seen to make gets a blank one."""
        storage = tensor.untyped_storage()
        note = self._by_storage.get(storage)
        if note is None:
            note = self._by_storage[storage] = Note(None, "unknown")
        return note

    def if_untainted(self, tensors: Iterable[torch.Tensor]) -> list[Note] | None:
        """The notes of ordinary CPU tensors; None if any is of another kind, is new, or is tainted."""
        notes = []
        for tensor in tensors:
            if type(tensor) not in PLAIN_TYPES or not tensor.is_cpu or tensor.is_nested:
                return None
            note = self._by_storage.get(tensor.untyped_storage()) if tensor.layout is torch.strided else None
            if note is None or note.taint or note.is_pending:
                return None
            notes.append(note)
        return notes

    def written(
        self, tensor: torch.Tensor, stamp: Stamp, reads: Iterable[tuple[torch.dtype, Note]]
    ) -> tuple[Note, Note | None]:
        """Gives a tensor that a call has written a new note.

        Returns that, and the one before if it had one.
        """
        storage, note = tensor.untyped_storage(), Note(stamp, None)
        old = self._by_storage.get(storage)
        self._by_storage[storage] = note
        if old:
            note.has_dtype_from, note.has_device_from = old.has_dtype_from, old.has_device_from
            note.writes = (*old.writes[1 - _MOST_WRITES :], stamp)
            return note, old
        for dtype, given in reads:
            if note.has_dtype_from is stamp and dtype == tensor.dtype:
                note.has_dtype_from = given.has_dtype_from
            if note.has_device_from is stamp and stamp.op != "aten::_to_copy":
                note.has_device_from = given.has_device_from
        return note, None

    def viewed(self, tensor: torch.Tensor, stamp: Stamp, base: str) -> None:
        """Notes a tensor that a call has returned without computing it: a view, or new memory."""
        storage = tensor.untyped_storage()
        note = self._by_storage.get(storage)
        if "empty" in base or (note is None and base in _BRINGS_IN):
            is_literal = base != "set_" and tensor.numel() == 1  # such as torch.tensor(float("inf"))
            source: Source = "unwritten" if "empty" in base else "literal" if is_literal else "loaded"
            self._by_storage[storage] = Note(stamp, source)
        elif note and base.startswith("resize"):
            note.source = note.source or "unwritten"
        elif note and base != "detach" and stamp.phase == "forward":
            if note.views is None or len(note.views) >= _MOST_VIEWS:
                note.views = {}
            note.views.setdefault((tensor.shape, tensor.stride()), stamp)
