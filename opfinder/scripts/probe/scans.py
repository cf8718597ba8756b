"""Scans what each call writes, and reads the results without making a GPU wait.

On a CPU a scan is read at once, while the call's inputs are still there to be looked into. On another device
it joins a queue, which is read in one transfer, once a step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.observe.tensors import fills_storage
from opfinder.scripts.probe.notes import Extremes, Note, Scan, read, scan

READ_AT_ONCE = frozenset({"cpu"})  # types of device
_LONGEST_QUEUE = 20_000  # entries, for a job that has no steps


class Kind(NamedTuple):
    """What is kept of a tensor while its scan waits to be read."""

    device: str
    dtype: torch.dtype
    size: int


class Reading:
    """One tensor that a call read or wrote, with its extremes once they are known."""

    __slots__ = ("extremes", "is_whole", "kind", "note", "rest", "started", "tensor")

    def __init__(self, tensor: torch.Tensor, note: Note) -> None:
        self.tensor: torch.Tensor | None = tensor  # None once it has waited, since it may have changed
        self.kind = Kind(tensor.device.type, tensor.dtype, tensor.numel())
        self.note = note
        self.is_whole = False  # it was scanned, and covers all of its storage
        self.started: Scan | None = None
        self.extremes: Extremes | None = None
        self.rest: Note | None = None  # for a write to a part of a storage: the note of the other parts

    def scan(self) -> Reading:
        """Starts the scan."""
        assert self.tensor is not None
        self.started, self.is_whole = scan(self.tensor), fills_storage(self.tensor)
        return self

    def scan_now(self) -> Extremes | None:
        """The extremes, scanned now if they were not and the tensor is at hand."""
        if (
            self.extremes is None
            and self.tensor is not None
            and (started := self.started or scan(self.tensor))
        ):
            self.extremes = read(started)
        return self.extremes


@dataclass
class Entry:
    """Something to do once some tensors' extremes are known."""

    stamp: Stamp
    inputs: Sequence[Reading]
    outputs: Sequence[Reading]
    resolve: Callable[[Entry], None]
    is_late: bool = field(default=False, init=False)

    def readings(self) -> Iterator[Reading]:
        """The inputs, and then the outputs."""
        yield from self.inputs
        yield from self.outputs


class ScanQueue:
    """Resolves entries in the order in which they depend on each other."""

    def __init__(self, may_wait: bool) -> None:
        self.may_wait = may_wait  # replays wait for the device at every call anyway
        self._entries: list[Entry] = []

    def is_read_at_once(self, tensor: torch.Tensor) -> bool:
        """Whether a scan of this tensor is read as soon as it is made."""
        return self.may_wait or tensor.device.type in READ_AT_ONCE

    def submit(self, entry: Entry) -> None:
        """Resolves an entry now if that needs no waiting, and else at the next `flush`."""
        readings = list(entry.readings())
        if self.may_wait or all(
            one.kind.device in READ_AT_ONCE and not one.note.is_pending for one in readings
        ):
            for reading in readings:
                if reading.started:
                    reading.extremes = read(reading.started)
            entry.resolve(entry)
            return
        entry.is_late = True
        for reading in readings:
            reading.tensor = None
        for reading in entry.outputs:
            reading.note.is_pending = True
        self._entries.append(entry)
        if len(self._entries) >= _LONGEST_QUEUE:
            self.flush()

    def flush(self) -> None:
        """Reads the queue's scans with one transfer from each device, and resolves their entries."""
        entries, self._entries = self._entries, []
        by_device: defaultdict[torch.device, list[Reading]] = defaultdict(list)
        for entry in entries:
            for reading in entry.readings():
                if reading.started:
                    by_device[reading.started[0].device].append(reading)
        for device, readings in by_device.items():
            numbers = _transfer(device, [one for reading in readings for one in reading.started or ()])
            for position, reading in enumerate(readings):
                reading.extremes = Extremes(*numbers[2 * position : 2 * position + 2])
        for entry in entries:
            for reading in entry.outputs:
                reading.note.is_pending = False
            entry.resolve(entry)

    def __len__(self) -> int:
        return len(self._entries)


def _transfer(device: torch.device, scalars: list[torch.Tensor]) -> list[float]:
    """The values of scalars of any float dtypes. This is the only place that waits for a device."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)  # the job may have several streams
    numbers: list[float] = torch.stack(scalars).tolist()
    return numbers
