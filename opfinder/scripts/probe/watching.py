"""Puts all the parts of a probe in place, around a block of code or for the life of a process."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opfinder.runtime.worker.observe.hiding import intercepted
from opfinder.runtime.worker.observe.modules import ModuleCall
from opfinder.runtime.worker.observe.tensors import is_dense, tensors_in
from opfinder.runtime.worker.observe.tracebacks import hide_our_frames
from opfinder.scripts.probe.collectives import watching_shared_memory
from opfinder.scripts.probe.functions import watching_functions
from opfinder.scripts.probe.graphs import watching_graphs
from opfinder.scripts.probe.mode import WatchMode
from opfinder.scripts.probe.opaque import watching_triton
from opfinder.scripts.probe.probe import Probe
from opfinder.scripts.probe.sinks import Sinks
from opfinder.scripts.replay.tape import Tape
from opfinder.scripts.request import ProbeRequest

_watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()


class Watcher:
    """A probe with its hooks. It follows the process into its threads and its forked children."""

    def __init__(self, request: ProbeRequest) -> None:
        self.probe = Probe(request)
        self.after_fork: Callable[[], None] = lambda: None
        self._has_compiled_module = False
        self._sinks = Sinks(self.probe)
        self._mode = WatchMode(self.probe)
        self.probe.places.around_module = self._call_module
        self.probe.on_refusal = partial(
            self._sinks.reaches, sink="operand", what="an operator that refuses it"
        )
        _watchers.add(self)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watches the block, under the settings of the target that the job runs on."""
        probe = self.probe
        with ExitStack() as stack:
            for manager in (
                probe.request.options.host.settings.applied(),
                probe.places.following(),
                self._sinks.watching(),
                watching_graphs(probe, self._mode),
                watching_triton(probe),
                watching_functions(probe),
                watching_shared_memory(probe),
                intercepted(threading.Thread, "start", self._start_thread),
                intercepted(BaseProcess, "run", self._run_process),
                intercepted(os, "_exit", self._exit_at_once),
                self._mode.in_this_thread(),
            ):
                stack.enter_context(manager)
            yield

    def failed(self, error: BaseException, is_contained: bool = False) -> None:
        """Logs the error in which the process or a thread ends, and takes our frames out of its traceback."""
        cause = error.__context__ if isinstance(error, SystemExit) and error.code else error
        if isinstance(cause, Exception) and not self.probe.is_closed:
            with self.probe.working("an error"):
                self.probe.crashes.failed(cause, is_contained)
        hide_our_frames(error)

    def finish(self, variables: Mapping[str, object]) -> None:
        """Looks at what the code leaves behind, and ends the log."""
        if not self.probe.is_closed:
            self._sinks.finish(variables)
            with self.probe.working("the last calls"):
                self._note_missed_graphs()
                self.probe.finish()

    def _note_missed_graphs(self) -> None:
        """Logs a gap if a compiled module ran, and none of its graphs was seen."""
        if self._has_compiled_module and not self.probe.graphs:
            why = "it was compiled before the check began, or not at all"
            if not hasattr(TorchDispatchMode, "ignore_compile_internals"):
                why = f"under watch, torch {torch.__version__} runs it eagerly"
            self.probe.recorder.remark("gap", f"no graph of a compiled module was seen; {why}")

    def _call_module(self, call: ModuleCall, proceed: Callable[[], Any]) -> Any:
        probe = self.probe
        if probe.is_idle() or probe.places.in_backward:
            return proceed()
        if not probe.thread.is_watched:  # the thread is older than the probe
            with self._mode.in_this_thread():
                return self._call_module(call, proceed)
        is_compiled = type(call.module).__name__ == "OptimizedModule"  # torch.compile's wrapper
        self._has_compiled_module |= is_compiled
        selects = probe.request.options.selects_module
        is_outermost_selected = selects(call.name) and (call.outer is None or not selects(call.outer.name))
        result = self._compiled_too(call, proceed) if is_outermost_selected else proceed()
        if call.outer is None or is_outermost_selected:
            kind = type(call.module._orig_mod if is_compiled else call.module)
            self._sinks.reaches(result, "output", f"the output of {call.name or kind.__name__}")
        return result

    def _compiled_too(self, call: ModuleCall, proceed: Callable[[], Any]) -> Any:
        """Calls a module. Under `+compile=`, its calls are recorded once, and then compiled and compared."""
        probe, name = self.probe, type(call.module).__name__
        if not probe.request.options.backend or not probe.request.options.selects_step(probe.places.step):
            return proceed()
        with probe.working(name):
            probe.greet()
        check = probe.compile_check
        has_weights = next(call.module.parameters(), None) is not None  # else it may be made anew each step
        key = (id(call.module) if has_weights else name, call.module.training, torch.is_grad_enabled())
        if not check or not check.wants(key):
            return proceed()
        tape, whole = Tape(), probe.places.stamp("torch.compile").site()
        probe.thread.tapes.append(tape)
        try:
            result = proceed()
        finally:
            probe.thread.tapes.remove(tape)
        with probe.working(name):
            results = [tensor for tensor in tensors_in([result]) if is_dense(tensor)]
            probe.budget.check(3 * tape.bytes, results[0].device if results else torch.device("cpu"))
            check.check(tape, results, name, whole)
        return result

    def _start_thread(self, proceed: Callable[[], None], thread: threading.Thread) -> None:
        """Python's threads do not inherit a dispatch mode, so each one that the job starts enters it."""
        run = thread.run

        def run_watched() -> None:
            del thread.run
            try:
                with self._mode.in_this_thread():
                    run()
            except Exception as error:
                self.failed(error, is_contained=True)
                raise

        thread.run = run_watched  # type: ignore[method-assign]
        proceed()

    def _run_process(self, proceed: Callable[[], None], _: BaseProcess) -> None:
        """multiprocessing prints a child's error itself, so no other hook would see it."""
        try:
            proceed()
        except BaseException as error:
            self.failed(error, is_contained=True)
            raise

    def _exit_at_once(self, proceed: Callable[[], NoReturn], *_: object, **__: object) -> NoReturn:
        """A forked child ends in `os._exit`, which runs no exit handlers."""
        try:
            self.finish({})
        finally:
            proceed()


def _after_fork() -> None:
    for watcher in _watchers:
        if not watcher.probe.is_closed:
            watcher.probe.begin()
            watcher.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
