"""The state of one watched process, which all the parts of its probe share."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from opfinder.runtime.protocol import Environment, Greeting
from opfinder.runtime.worker.devices import why_unavailable
from opfinder.runtime.worker.observe.hiding import unobserved
from opfinder.runtime.worker.observe.operands import name_of
from opfinder.runtime.worker.observe.places import Places, Stamp
from opfinder.runtime.worker.observe.tensors import (
    fills_storage,
)
from opfinder.runtime.worker.startup import environment
from opfinder.scripts.log import Ended, Greeted, Joined, Progress
from opfinder.scripts.probe.crashes import Crashes
from opfinder.scripts.probe.notes import Extremes, Notes
from opfinder.scripts.probe.origins import Facts, Origins
from opfinder.scripts.probe.rerun import Rerun
from opfinder.scripts.probe.scans import Entry, Reading, ScanQueue
from opfinder.scripts.replay.budget import Budget
from opfinder.scripts.replay.checks import Checks
from opfinder.scripts.replay.excerpts import Excerpts
from opfinder.scripts.replay.fingerprints import FingerprintWriter
from opfinder.scripts.replay.recorder import Recorder
from opfinder.scripts.replay.tape import Tape
from opfinder.scripts.replay.twins import start_twin
from opfinder.scripts.replay.updates import NARROW
from opfinder.scripts.request import ProbeRequest

if TYPE_CHECKING:
    from opfinder.scripts.replay.compiled import CompileCheck

_TRACING_MODES = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.FUNCTIONAL)
_PROGRESS_SECONDS = 1.0


class ThreadState(threading.local):
    """What one thread of the job is in the middle of."""

    def __init__(self) -> None:
        self.is_watched = False
        self.opaque_depth = 0  # within a compiled graph or a kernel, whose calls are let through
        self.rerun: Rerun | None = None  # the calls are ours: a compiled graph is being run op by op
        self.tapes: list[Tape] = []  # those that are recording


class Probe:
    """All the state of a watched process.

    An error of its own is logged as a gap, and never reaches the job.
    """

    def __init__(self, request: ProbeRequest) -> None:
        self.request = request
        self.places = Places()
        self.notes = Notes()
        self.thread = ThreadState()
        self.is_closed = False
        self.on_number: Callable[[torch.Tensor], None] = lambda _: None
        self.on_refusal: Callable[[list[torch.Tensor]], None] = lambda _: None
        self.name_of = partial(name_of, self.places.modules)
        self.begin()

    def begin(self) -> None:
        """Starts this process's log. A forked child does so again, and keeps what is known of the tensors."""
        options = self.request.options
        self.lock = threading.RLock()
        self.recorder = Recorder(self.request)
        self.budget = Budget(options.memory)
        self.excerpts = Excerpts(self.budget)
        self.origins = Origins(self.recorder, self.excerpts, self.name_of)
        self.queue = ScanQueue(may_wait=not options.nan_only or bool(self.request.fingerprint_formats))
        self.crashes = Crashes(self.recorder, self.places, self.notes)
        self.fingerprints: FingerprintWriter | None = None
        self.checks: Checks | None = None
        self.compile_check: CompileCheck | None = None
        self.collectives = 0  # how many have run, as for `graphs`
        self.graphs = 0
        self._has_greeted = self._has_joined = False
        self._started = time.monotonic()
        self._progress_due = self._counts_due = 0.0

    @contextmanager
    def working(self, subject: str) -> Iterator[None]:
        """Hides the block from the job. An error in it ends the block, and is logged as a gap."""
        with unobserved(), self.lock:
            try:
                yield
            except Exception as error:
                self.recorder.failed(subject, error)

    @contextmanager
    def rerunning(self, rerun: Rerun, tape: Tape | None) -> Iterator[None]:
        """Takes the calls of the block as ours.

        Their scans are read at once, and only `tape` records them.
        """
        thread, queue = self.thread, self.queue
        outer = thread.rerun, thread.tapes, queue.may_wait
        thread.rerun, thread.tapes, queue.may_wait = rerun, [tape] if tape else [], True
        try:
            yield
        finally:
            thread.rerun, thread.tapes, queue.may_wait = outer

    def is_idle(self) -> bool:
        """Whether calls are let through unread: within an opaque call or a capture, or on fake tensors."""
        if (
            self.is_closed
            or self.thread.opaque_depth
            or any(map(torch._C._get_dispatch_mode, _TRACING_MODES))
        ):
            return True
        if is_capturing():
            self.recorder.remark("gap", "the calls in a CUDA graph were not seen; switch its capture off")
            self.recorder.remark("unseen", "the calls in a CUDA graph")
            return True
        return False

    def inputs_of(
        self, tensors: Sequence[torch.Tensor], written: Sequence[torch.Tensor] = ()
    ) -> list[Reading]:
        """Readings of what a call is about to read.

        Values of unknown origin are scanned if they will be gone.
        """
        readings = []
        for tensor in tensors:
            reading = Reading(tensor, self.notes.of(tensor))
            is_overwritten = any(tensor is one for one in written)
            if reading.note.source and (is_overwritten or not self.queue.is_read_at_once(tensor)):
                reading.scan()
            if is_overwritten:
                reading.tensor = None
            readings.append(reading)
        return readings

    def record_writes(
        self,
        stamp: Stamp,
        inputs: list[Reading],
        outputs: Sequence[torch.Tensor],
        facts: Facts,
        bounds: Extremes | None = None,
    ) -> None:
        """Gives the outputs of a call new notes, and scans them unless `bounds` proves them finite."""
        readings = []
        for tensor in outputs:
            note, old = self.notes.written(tensor, stamp, [(one.kind.dtype, one.note) for one in inputs])
            reading = Reading(tensor, note)
            if old and old.source == "received" and facts.only_moves:
                # gloo delivers some results by a copy from a buffer of its own, which no watched call made.
                for given in (one.note for one in inputs if not one.note.maker):
                    given.source, given.maker = old.source, old.maker
            if old and not fills_storage(tensor):
                reading.rest, note.source = old, old.source
            if bounds:
                reading.extremes = bounds
            elif not reading.scan().started:
                note.source = "unknown"  # its bytes may yet be viewed as floats
                if facts.only_moves and len(inputs) == 1 and inputs[0].kind[1:] == reading.kind[1:]:
                    reading.rest, note.source = inputs[0].note, inputs[0].note.source  # as a deep copy makes
            readings.append(reading)
        self.queue.submit(Entry(stamp, inputs, readings, partial(self.origins.resolve, facts=facts)))

    def record_opaque(
        self, stamp: Stamp, inputs: list[Reading], outputs: Sequence[torch.Tensor], facts: Facts
    ) -> None:
        """Records a call whose inside was not seen, such as a compiled graph or a Triton launch."""
        self.count_call(stamp, outputs)
        self.record_writes(stamp, inputs, outputs, facts)
        self.excerpts.forget()
        for tape in self.thread.tapes:
            tape.leave_out(outputs)
        if self.checks and not self.thread.rerun and self.is_selected(stamp):
            self.recorder.selected += 1
            self.checks.out_of_sight(stamp.op, outputs)
        elif self.checks:
            self.checks.reference_run.restart(outputs)

    def count_call(self, stamp: Stamp, outputs: Sequence[torch.Tensor]) -> None:
        """Counts a call that has computed something, and now and then logs how far the process is."""
        self.places.calls += 1
        if self.thread.rerun:
            return
        self.greet()
        recorder = self.recorder
        recorder.calls += 1
        recorder.steps = stamp.step + 1
        recorder.narrow += bool(outputs) and outputs[0].dtype in NARROW
        if (elapsed := time.monotonic() - self._started) >= self._progress_due:
            self._progress_due = elapsed + _PROGRESS_SECONDS
            is_behind = not all(map(self.queue.is_read_at_once, outputs)) or bool(self.queue)
            recorder.append(Progress(calls=recorder.calls, step=stamp.step, is_behind=is_behind))
            self.origins.log_open()
            self.is_closed |= not self.request.scratch.exists()  # the job has left this process running
            if elapsed >= self._counts_due:
                self._counts_due = 2 * elapsed  # so that a long job logs little
                self._log_counts()

    def greet(self) -> None:
        """Sets up the replays at the first call, so that a process that computes nothing starts no worker."""
        if self._has_greeted:
            return
        self._has_greeted = True
        options, device = self.request.options, self.request.options.host.settings.device
        is_loader = torch.utils.data.get_worker_info() is not None
        # A loader computes on the CPU whatever the targets are, and cannot use a GPU after a fork.
        twin, other = (None, None) if is_loader else start_twin(self.request)
        host: Environment | str = (
            environment("cpu") if is_loader else why_unavailable(device) or environment(device)
        )
        self.recorder.append(Greeted(host=host, other=_as_logged(other), is_loader=is_loader))
        if not options.nan_only:
            self.checks = Checks(twin, self.recorder, self.budget, self.excerpts, self.name_of)
        if options.backend and not is_loader:
            from opfinder.scripts.replay import compiled  # it imports the compiler

            self.compile_check = compiled.CompileCheck(options.backend, self.recorder)
        if self.request.fingerprint_formats and not is_loader:
            self.fingerprints = FingerprintWriter(self.recorder)
        self.join()

    def join(self) -> None:
        """Logs the process's rank, once torch or a launcher's variables tell it."""
        if self._has_joined:
            return
        distributed = torch.distributed
        rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        if distributed.is_available() and distributed.is_initialized():
            rank, size = str(distributed.get_rank()), str(distributed.get_world_size())
        if rank.isdecimal() and size.isdecimal():
            self._has_joined = True
            self.recorder.append(Joined(rank=int(rank), world_size=int(size)))

    def end_step(self) -> None:
        """Lets go of what was kept of a step."""
        self.excerpts.forget()
        self.budget.next_step()
        if self.checks:
            self.checks.reference_run.end_step()

    def finish(self) -> None:
        """Reads what is still on a device, and ends the log."""
        try:
            self.queue.flush()  # while still open, since a compiled graph may be run again under watch
        finally:
            self.is_closed = True
        self.origins.finish()
        self._log_counts()
        self.recorder.append(Ended())
        if self.checks and self.checks.twin:
            with suppress(RuntimeError):  # as Python exits, it has already ended the worker's thread
                self.checks.twin.replayer.close()

    def _log_counts(self) -> None:
        for record in self.checks.updates.records() if self.checks else ():
            self.recorder.append(record)
        magnitudes = self.origins.magnitudes
        self.recorder.append(self.recorder.counts(magnitudes.losses, magnitudes.loss_stamp))

    def is_selected(self, stamp: Stamp) -> bool:
        """Whether --module and --steps ask for a call to be run again."""
        options = self.request.options
        return options.selects_step(stamp.step) and options.selects_module(stamp.place.module)


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured, during which nothing may be read from the device."""
    cuda: Any = torch.cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def _as_logged(greeting: Greeting | None) -> Environment | str | None:
    return greeting if greeting is None or isinstance(greeting, Environment) else greeting.reason
