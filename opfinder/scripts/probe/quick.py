"""The short way through `--nan-only`, for the usual call: ordinary CPU tensors in which no NaN was seen.

A model makes thousands of small calls in a step, so the checker's own Python code is most of its cost.
"""

from __future__ import annotations

from typing import Any

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.observe.tensors import fills_storage, is_dense, is_inexact
from opfinder.scripts.probe import scans
from opfinder.scripts.probe.bounds import proved_bounds
from opfinder.scripts.probe.calling import TOUCHES_ELEMENTS, Caller
from opfinder.scripts.probe.notes import Extremes, Note, read, scan

_C: Any = torch._C


class QuickCaller(Caller):
    """Writes the notes of finite outputs itself, and leaves every other case to `Caller`."""

    def run(self, call: Call) -> Any:
        probe, traits = self.probe, call.traits
        notes = probe.notes.if_untainted(call.tensors) if self._is_usual(call) else None
        # What a call overwrites cannot be scanned afterwards, so it must have been scanned before.
        if not notes or any(probe.notes.of(tensor).source for tensor in call.written):
            return super().run(call)
        stamp = self.stamp(call)
        bounds = proved_bounds(call, probe.notes) if stamp.phase == "optimizer" else None
        result = self.make(call, stamp)
        if traits.role not in TOUCHES_ELEMENTS:
            self.note_views(call, result, stamp)
        elif isinstance(result, int | float) and result - result == 0:  # it reads a finite number
            probe.recorder.dtypes[traits.name].add(call.tensors[0].dtype)
        elif not self._note_finite(call, result, stamp, notes, bounds):
            self.examine_late(call, result, stamp)
        return result

    def _is_usual(self, call: Call) -> bool:
        """Whether nothing records the call, and no mode or tracer of the job would see our scans."""
        probe, traits = self.probe, call.traits
        if (
            traits.is_foreach
            or not traits.is_aten
            or traits.base.startswith("_amp_")
            or "cpu" not in scans.READ_AT_ONCE
        ):
            return False
        if probe.queue.may_wait or probe.thread.tapes or probe.excerpts.is_growing:
            return False
        return not (
            _C._len_torch_dispatch_stack() or _C._len_torch_function_stack() or _C._get_tracing_state()
        )

    def _note_finite(
        self, call: Call, result: object, stamp: Stamp, notes: list[Note], bounds: Extremes | None
    ) -> bool:
        """Notes the outputs if they are whole, ordinary and finite. Returns whether they are."""
        probe = self.probe
        outputs = [result] if type(result) is torch.Tensor and not call.written else call.outputs(result)
        found: list[Extremes | None] = []
        for output in outputs:
            if not (output.is_cpu and is_dense(output) and fills_storage(output)):
                return False
            started = None if bounds else scan(output)
            found.append(read(started) if started else bounds)
            if found[-1] and not found[-1].is_finite:
                return False
        if not outputs:
            return False
        with probe.lock:
            reads = [(tensor.dtype, note) for tensor, note in zip(call.tensors, notes, strict=True)]
            for output, extremes in zip(outputs, found, strict=True):
                note, _ = probe.notes.written(output, stamp, reads)
                note.bounds, note.source = extremes, None if is_inexact(output) else "unknown"
            probe.recorder.dtypes[call.name].update(
                [dtype for dtype, _ in reads], [one.dtype for one in outputs]
            )
            if stamp.phase == "forward" and found[0]:
                probe.origins.magnitudes.add(stamp, found[0].magnitude)
            probe.count_call(stamp, outputs)
            if call.written or not call.draws:
                probe.excerpts.remember(call, result, stamp)
        return True
