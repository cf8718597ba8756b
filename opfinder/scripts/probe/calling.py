"""Makes each operator call of the job, and hands it to the scans and the replays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from opfinder.aten.operator_roles import OperatorRole
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.hiding import unobserved
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.observe.tensors import (
    dense_parts,
    is_dense,
    tensors_in,
)
from opfinder.scripts.probe.bounds import proved_bounds
from opfinder.scripts.probe.notes import Extremes
from opfinder.scripts.probe.origins import Facts
from opfinder.scripts.probe.probe import Probe
from opfinder.scripts.probe.scans import Entry, Reading
from opfinder.scripts.replay.checks import Prepared
from opfinder.scripts.replay.fingerprints import checksum
from opfinder.scripts.replay.purity import may_run_again
from opfinder.scripts.replay.recorder import SeenCall

TOUCHES_ELEMENTS = (OperatorRole.COMPUTES, OperatorRole.COPIES)
_UNSCALES = "_amp_foreach_non_finite_check_and_unscale"
_ACCUMULATES = "torch::autograd::AccumulateGrad"


class _Pending(NamedTuple):
    """What is taken from a call before it runs."""

    inputs: list[list[Reading]]  # one list, or one for each position of a foreach call
    is_plain: bool
    is_selected: bool
    is_repeatable: bool
    prepared: Prepared | None
    bounds: Extremes | None
    checksum: int


class Caller:
    """Takes what it needs of a call before it runs, and examines its outputs afterwards."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe

    def run(self, call: Call) -> Any:
        """Makes a call of the job, and returns its result untouched."""
        probe = self.probe
        if call.traits.role not in TOUCHES_ELEMENTS:
            return self._run_view(call)
        pending = None
        with unobserved(), probe.lock:
            stamp = self.stamp(call)
            try:
                pending = self._before(call, stamp)
            except Exception as error:
                probe.recorder.failed(call.name, error)
        result = self.make(call, stamp)
        with unobserved(), probe.lock:
            try:
                self._after(call, result, stamp, pending)
            except Exception as error:
                probe.recorder.failed(call.name, error)
                if probe.checks:
                    probe.checks.reference_run.restart(dense_parts(call.outputs(result)))
        return result

    def stamp(self, call: Call) -> Stamp:
        """Counts a call that is about to run, and gives its place and time."""
        probe = self.probe
        stamp = probe.places.stamp(call.name)
        probe.places.remember(stamp, call.tensors)
        if not probe.thread.rerun:
            probe.recorder.operators[call.name] += 1
        if stamp.node == _ACCUMULATES and probe.checks and probe.checks.twin:
            gradients = dense_parts(call.tensors)
            if probe.checks.reference_run.has_drift(gradients):
                node: Any = torch._C._current_autograd_node()
                probe.checks.reference_run.take_gradient(
                    gradients, probe.name_of(node.variable) or "a weight"
                )
        return stamp

    def make(self, call: Call, stamp: Stamp) -> Any:
        """Makes the real call, and logs its error if it raises one."""
        probe = self.probe
        try:
            return call.op(*call.args, **call.kwargs)
        except Exception as error:
            with unobserved(), probe.lock, suppress(Exception):
                probe.crashes.refused(call, stamp, error)
                probe.on_refusal(call.reads)
            raise

    def _run_view(self, call: Call) -> Any:
        with unobserved(), self.probe.lock:
            stamp = self.stamp(call)
        result = self.make(call, stamp)
        with self.probe.working(call.name):
            self.note_views(call, result, stamp)
        return result

    def note_views(self, call: Call, result: object, stamp: Stamp) -> None:
        """Notes what a call has returned without computing it: views, or new memory."""
        probe = self.probe
        outputs = tensors_in((result,))
        self._note_dtypes(call, outputs)
        dense = list(filter(is_dense, outputs))
        for tensor in dense:
            probe.notes.viewed(tensor, stamp, call.traits.base)
        if stamp.phase != "forward" and not (
            probe.thread.rerun or probe.thread.tapes or probe.excerpts.is_growing
        ):
            return
        if len(dense) == len(outputs) and all(map(is_dense, call.tensors)):
            if probe.thread.rerun and not call.traits.schema.returns_alias:
                probe.thread.rerun.made(outputs)
            self._record_on_tapes(call, result, stamp)
            probe.excerpts.remember(call, result, stamp)

    def examine_late(self, call: Call, result: object, stamp: Stamp) -> None:
        """Examines a call after it has run. What it overwrote must have been known to be finite."""
        probe = self.probe
        with probe.working(call.name):
            self._after(call, result, stamp, self._before(call, stamp)._replace(bounds=None))

    def _before(self, call: Call, stamp: Stamp) -> _Pending:
        probe = self.probe
        traits, is_plain = call.traits, all(map(is_dense, call.tensors))
        pieces = [call]
        if traits.is_foreach and is_plain:
            pieces = [call.at(position) for position in range(len(call.args[0]))]
        inputs = [
            probe.inputs_of(one.reads if is_plain else dense_parts(one.reads), one.written) for one in pieces
        ]
        if traits.base.startswith(_UNSCALES):
            gradients = probe.inputs_of(dense_parts(call.args[0]), call.args[0])
            probe.queue.submit(Entry(stamp, gradients, (), probe.origins.unscale))
        is_repeatable = is_plain and not call.draws and may_run_again(call, probe.request.options.pure)
        for tape in probe.thread.tapes if is_repeatable else ():
            tape.prepare(call)
        if probe.queue.may_wait and is_plain:
            probe.crashes.check_indices(call, stamp)
        bounds = proved_bounds(call, probe.notes) if stamp.phase == "optimizer" and is_plain else None
        if probe.thread.rerun or any(tensor.is_meta for tensor in call.tensors):
            return _Pending(inputs, is_plain, False, is_repeatable, None, bounds, 0)
        probe.greet()
        is_selected = bool(probe.checks or probe.fingerprints) and probe.is_selected(stamp)
        if probe.checks and is_plain and stamp.phase == "forward":
            # What is updated in place from step to step is a weight too, as a moving average is.
            makers = ((tensor, probe.notes.of(tensor).maker) for tensor in call.written)
            probe.checks.updates.train(
                tensor for tensor, maker in makers if maker and maker.step < stamp.step
            )
        prepared = probe.checks.prepare(call, stamp) if probe.checks and is_selected and is_plain else None
        given = checksum(call.reads) if probe.fingerprints and is_selected and is_plain else 0
        return _Pending(inputs, is_plain, is_selected, is_repeatable, prepared, bounds, given)

    def _after(self, call: Call, result: object, stamp: Stamp, pending: _Pending | None) -> None:
        probe = self.probe
        outputs = call.outputs(result)
        self._note_dtypes(call, outputs)
        if call.traits.base.startswith("_foreach_"):
            _count_writes(call.written)
        if call.traits.base == "_local_scalar_dense" and not probe.thread.rerun:
            probe.on_number(call.args[0])
        if call.traits.base == "_amp_update_scale_":
            probe.places.scaler_updated()
        if not outputs:
            for tape in probe.thread.tapes:
                tape.add(call, result, stamp)
        if not outputs or outputs[0].is_meta:  # a model that is built on the meta device computes nothing
            return
        probe.count_call(stamp, outputs)
        if probe.thread.rerun:
            probe.thread.rerun.made(outputs)
        if not pending:
            probe.record_writes(stamp, [], dense_parts(outputs), Facts(is_opaque=True))
            return
        is_plain = pending.is_plain and all(map(is_dense, outputs))
        prepared = pending.prepared
        before = prepared.call if prepared and not prepared.pick else None if call.written else call
        seen = SeenCall(call, before, outputs, stamp)
        is_repeatable = is_plain and pending.is_repeatable
        if is_repeatable:
            self._record_on_tapes(call, result, stamp)
        for tape in () if is_repeatable else probe.thread.tapes:
            tape.leave_out(dense_parts(outputs))
        makers = [one.note.maker.number for inputs in pending.inputs for one in inputs if one.note.maker]
        self._scan(seen, pending, is_plain, is_repeatable)
        self._replay(seen, pending, is_plain, makers)
        if is_repeatable or call.written:
            probe.excerpts.remember(call, result, stamp)

    def _scan(self, seen: SeenCall, pending: _Pending, is_plain: bool, is_repeatable: bool) -> None:
        probe = self.probe
        call, outputs = seen.call, seen.outputs
        values = (*call.args, *call.kwargs.values())
        facts = Facts(
            only_moves=call.traits.only_moves,
            numbers=tuple(value for value in values if isinstance(value, float) and not math.isfinite(value)),
            seen=seen if is_repeatable and not call.traits.is_foreach else None,
            is_compiled=bool(probe.thread.rerun),
        )
        if _is_still_arriving(call, outputs[0]):
            probe.notes.written(outputs[0], seen.stamp, [])[0].source = "unknown"
            return
        if not is_plain or len(pending.inputs) == 1:
            inputs = [reading for readings in pending.inputs for reading in readings]
            probe.record_writes(seen.stamp, inputs, dense_parts(outputs), facts, pending.bounds)
            return
        for position, inputs in enumerate(pending.inputs):
            piece = call.at(position)
            probe.record_writes(seen.stamp, inputs, piece.written or [outputs[position]], facts)

    def _replay(self, seen: SeenCall, pending: _Pending, is_plain: bool, makers: list[int]) -> None:
        probe = self.probe
        own_error = None
        probe.recorder.selected += pending.is_selected
        if not is_plain:
            kinds = "sparse, quantized or nested"
            probe.recorder.remark("unseen", f"the kernels for {kinds} tensors")
            if probe.checks and pending.is_selected:
                probe.checks.out_of_sight(
                    f"{seen.call.name}, with {kinds} tensors,", dense_parts(seen.outputs)
                )
            return
        if probe.checks and pending.prepared:
            own_error = probe.checks.check(seen, pending.prepared)
        elif probe.checks:
            probe.checks.reference_run.restart(seen.call.written)
        if probe.fingerprints and pending.is_selected:
            probe.fingerprints.add(seen, pending.checksum, makers, own_error)

    def _record_on_tapes(self, call: Call, result: object, stamp: Stamp) -> None:
        self.probe.excerpts.extend(call, result, stamp)
        for tape in self.probe.thread.tapes:
            tape.add(call, result, stamp)

    def _note_dtypes(self, call: Call, outputs: list[torch.Tensor]) -> None:
        if not self.probe.thread.rerun:
            self.probe.recorder.dtypes[call.name].update(
                [tensor.dtype for tensor in (*call.tensors, *outputs)]
            )


def _count_writes(tensors: Sequence[torch.Tensor]) -> None:
    """Tells autograd of a foreach call's writes.

    Its kernel does that itself, but not under a dispatch mode.
    """
    for tensor in tensors:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


def _is_still_arriving(call: Call, output: torch.Tensor) -> bool:
    """Whether a call copies from a device to the CPU without waiting, so that its output is garbage."""
    if call.traits.role is not OperatorRole.COPIES or not call.arguments.get("non_blocking"):
        return False
    return output.is_cpu and not all(tensor.is_cpu for tensor in call.reads)
