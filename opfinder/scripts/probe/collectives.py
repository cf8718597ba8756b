"""Follows NaN and infinities into and out of a process. It never makes a collective call of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.tensors import dense_parts, tensors_in
from opfinder.scripts.probe.origins import signature_of
from opfinder.scripts.probe.probe import Probe
from opfinder.scripts.probe.scans import Entry, Reading


def communicate(probe: Probe, call: Call) -> Any:
    """Makes a collective call. Its results arrive later, so they are scanned only when a call reads them."""
    named = call.arguments.items()
    is_receiving = call.traits.base.startswith(("recv", "wait"))
    stamp = None
    with probe.working(call.name):
        probe.join()
        probe.collectives += 1
        stamp = probe.places.stamp(call.name)
        sent = dense_parts(tensors_in(value for name, value in named if not name.startswith("out")))
        if not is_receiving:
            readings = [Reading(tensor, probe.notes.of(tensor)) for tensor in sent]
            for reading in readings:
                if reading.note.source != "received" and (reading.note.source or reading.note.taint):
                    reading.scan()
            probe.queue.submit(Entry(stamp, readings, (), probe.origins.send))
    result = call.op(*call.args, **call.kwargs)
    with probe.working(call.name):
        written = tensors_in([result])
        if call.traits.base.endswith("_"):
            written += tensors_in(value for name, value in named if not name.startswith("in"))
        written = dense_parts(written)
        for note in map(probe.notes.of, written):
            if note.source != "received" or not is_receiving:
                note.source, note.maker, note.bounds = "received", stamp, None
        for tape in probe.thread.tapes:
            tape.leave_out(written)
        probe.excerpts.forget()
        if probe.checks:
            probe.checks.reference_run.restart(written)
    return result


@contextmanager
def watching_shared_memory(probe: Probe) -> Iterator[None]:
    """Sees the tensors that go to another process through a queue, as a DataLoader's batches do."""
    reduce = ForkingPickler._extra_reducers[torch.Tensor]  # type: ignore[attr-defined]

    def reduce_and_note(tensor: torch.Tensor) -> Any:
        if not probe.is_closed:
            with probe.working("a tensor for another process"):
                for part in dense_parts([tensor]):
                    if part.is_cpu and (note := probe.notes.of(part)).taint:
                        send = partial(probe.origins.send, signature=signature_of(part))
                        probe.queue.submit(
                            Entry(probe.places.stamp(""), [Reading(part, note).scan()], (), send)
                        )
        return reduce(tensor)

    ForkingPickler.register(torch.Tensor, reduce_and_note)
    try:
        yield
    finally:
        ForkingPickler.register(torch.Tensor, reduce)
