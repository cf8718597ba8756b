"""Runs the set-up and the snippet, each statement once, and reports on each."""

import __future__

import ast
import linecache
import os
import signal
import sys
import types
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from opfinder.runtime.worker.namespace import provided_values
from opfinder.runtime.worker.script import become_script
from opfinder.tracing import guard, protocol
from opfinder.tracing.memory import mappings
from opfinder.tracing.protocol import (
    Assumed,
    Ended,
    Finished,
    ScratchFolder,
    SourceText,
    Started,
    TraceRequest,
    Variable,
)
from opfinder.tracing.worker import failures
from opfinder.tracing.worker.compiling import leave_out_compiling
from opfinder.tracing.worker.dispatch_keys import KeyRecorder
from opfinder.tracing.worker.entry import OBSERVER_NAME, EntryObserver
from opfinder.tracing.worker.labels import ModuleLabels, label_formatting, mark_variables
from opfinder.tracing.worker.limits import Watchdog, captured_output
from opfinder.tracing.worker.recorder import OpRecorder
from opfinder.tracing.worker.scope import ScopeChooser
from opfinder.tracing.worker.variables import VariableReader, find_variables, is_memory


class Session:
    """The worker's state while it serves a request."""

    def __init__(self, request: TraceRequest, scratch: ScratchFolder) -> None:
        self._request = request
        self._scratch = scratch
        self._pid = os.getpid()
        # Weak, since Python closes a script's open files as it exits only if nothing holds the namespace.
        self._main = weakref.ref(_main_module(request))
        self._recorder = OpRecorder(f"{request.setup.text}\n{request.snippet.text}", request.device)
        self._watchdog = Watchdog(scratch, self._stop_recording)
        self._variables: dict[str, Variable] | None = None  # all of them, as the last statement left them
        self._scopes = ScopeChooser()
        self._births = failures.Births()
        self._future_flags = 0
        self._in_snippet = False
        self._stop_wanted = False
        self._truncated = False
        self._guarded = False
        self._gdb_watches = False
        signal.signal(signal.SIGINT, self._on_interrupt)
        sys.addaudithook(self._on_audit)
        self._module_labels = ModuleLabels(lambda: self._namespace)
        self._module_labels.install()
        label_formatting()
        leave_out_compiling(self._recorder.pause, self._resume_recording)
        if request.under_gdb:  # a forked child would inherit gdb's traps, and die of them
            os.register_at_fork(
                before=lambda: self._tell_gdb(protocol.GDB_PAUSE),
                after_in_parent=lambda: self._tell_gdb(protocol.GDB_RESUME),
            )

    @property
    def _namespace(self) -> dict[str, Any]:
        main = self._main()
        return vars(main) if main else {}

    def run(self) -> None:
        """Runs the statements until one raises, and sends an event for each thing that happens."""
        setup, snippet = self._request.setup, self._request.snippet
        raised, _held_while_it_runs = None, self._main()
        try:
            with guard.listening(guard.refuse_read_only):
                statements = [(program, item) for program in (setup, snippet) for item in _load(program)]
                for index, (program, statement) in enumerate(statements):
                    self._watchdog.statement = index
                    self._scratch.events.send(Started(index))
                    self._assume(index)
                    if program is setup:
                        with captured_output(self._scratch, index):
                            self._execute(self._compile(statement, program))
                    else:
                        self._trace(index, statement)
        except BaseException as error:
            raised = failures.describe(error, (setup.filename, snippet.filename))
            if raised and raised.kind == "exception":
                raised = failures.with_operands(raised, error, self._module_labels.tracker, self._births)
        self._scratch.events.send(Ended(raised))

    def _assume(self, index: int) -> None:
        for assumption in self._request.assumptions:
            name = assumption.name
            if assumption.statement == index and name not in self._namespace:  # `import *` may bind it
                self._scratch.events.send(Assumed(name))
                self._namespace[name] = _assumed_value(assumption.code, name, self._request.device)
                self._variables = None

    def _trace(self, index: int, statement: ast.stmt) -> None:
        scope = self._scopes.choose(statement, self._namespace)
        held = find_variables(scope.within(self._namespace))
        known = self._variables if scope.names is None else None
        before = self._describe(held) if known is None else known
        _release_arrays(held, statement)
        self._namespace[OBSERVER_NAME] = observer = EntryObserver(statement, self._namespace)
        code = self._compile(statement, self._request.snippet)
        self._truncated = False
        result, keys = None, KeyRecorder(held if self._request.keys else {})
        self._recorder.start(self._scratch.recording(index))
        mark_variables(protocol.VARIABLES_BEFORE, held)
        try:
            with (
                captured_output(self._scratch, index),
                self._watched_by_gdb(),
                keys.recording() if self._request.keys else nullcontext(),
            ):
                result = self._execute(code)
                self._recorder.wait_for_gpu()
        finally:
            self._scratch.events.send(protocol.Returned())
            self._namespace.pop(OBSERVER_NAME, None)
            now = find_variables(scope.within(self._namespace))
            self._recorder.resume()
            mark_variables(protocol.VARIABLES_AFTER, {**now, protocol.RESULT: result})
            spans = self._recorder.stop()
            after = self._describe(now)
            self._births.note(held.values(), now.values(), self._request.snippet.filename, statement.lineno)
            self._scopes.note(scope, after)
            self._variables = after if scope.names is None else None
            report = Finished(
                statement=index,
                entry=observer.entry(),
                before=before,
                after=after,
                result=VariableReader().describe(result) if is_memory(result) else None,
                spans=spans,
                keys=tuple(keys.passes),
                truncated=self._truncated,
                guarded=self._guarded,
                watched_all=scope.is_complete,
                missed_gpu=self._recorder.missed_gpu(),
            )
            self._scratch.events.send(report)

    def _compile(self, statement: ast.stmt, program: SourceText) -> types.CodeType:
        tree: ast.Expression | ast.Module = ast.Module([statement], [])
        if isinstance(statement, ast.Expr):
            tree = ast.Expression(statement.value)
        mode = "eval" if isinstance(tree, ast.Expression) else "exec"
        code: types.CodeType = compile(tree, program.filename, mode, self._future_flags, dont_inherit=True)
        self._future_flags |= code.co_flags & __future__.annotations.compiler_flag
        return code

    def _execute(self, code: types.CodeType) -> Any:
        try:
            self._in_snippet = True
            if self._stop_wanted:
                raise failures.StopRequested
            return eval(code, self._namespace)
        finally:
            self._in_snippet = False
            if os.getpid() != self._pid:
                os._exit(0)  # the snippet forked, and only one process may report

    def _describe(self, values: dict[str, Any]) -> dict[str, Variable]:
        reader = VariableReader()
        described = {name: found for name, value in values.items() if (found := reader.describe(value))}
        if reader.saw_read_only_memory:
            self._arm_guard()
        return described

    def _arm_guard(self) -> None:
        """Turns the write guard on. That waits for read-only memory, so most snippets run without it."""
        if not self._guarded and mappings.can_read_mappings():
            self._guarded = True
            guard.intercept_writing_ops()

    def _on_audit(self, event: str, _arguments: tuple[Any, ...]) -> None:
        if event == "mmap.__new__":
            self._arm_guard()

    def _on_interrupt(self, *_signal: object) -> None:
        self._stop_wanted = True
        if self._in_snippet:
            raise failures.StopRequested

    def _resume_recording(self) -> None:
        if not self._truncated:
            self._recorder.resume()

    def _stop_recording(self) -> None:
        if self._in_snippet:
            self._truncated = True
            self._recorder.pause()

    @contextmanager
    def _watched_by_gdb(self) -> Iterator[None]:
        self._gdb_watches = self._request.under_gdb
        self._tell_gdb(protocol.GDB_NEXT_STATEMENT)
        try:
            yield
        finally:
            self._tell_gdb(protocol.GDB_STATEMENT_DONE)

    def _tell_gdb(self, number: int) -> None:
        if self._gdb_watches and os.getpid() == self._pid:
            signal.raise_signal(number)


def _main_module(request: TraceRequest) -> types.ModuleType:
    """A real `__main__`, so that pickle, dataclasses and imports of neighbours work as in a script."""
    if request.script:
        become_script(request.script, request.arguments)
    else:
        sys.modules["__main__"] = types.ModuleType("__main__")
        sys.argv = ["-c"]
        sys.path.insert(0, os.getcwd())
    main = sys.modules["__main__"]
    vars(main).update({name: value for name, value in provided_values().items() if name in request.provided})
    main.__doc__ = ast.get_docstring(ast.parse(request.snippet.text), clean=False)
    return main


def _load(program: SourceText) -> list[ast.stmt]:
    # torch.jit.script and tracebacks read source lines through linecache.
    lines = [f"{line}\n" for line in program.text.split("\n")]
    linecache.cache[program.filename] = (len(program.text), None, lines, program.filename)
    return ast.parse(program.text, program.filename).body


def _assumed_value(code: str, name: str, device: str) -> object:
    """Evaluates `code` to the same values on every run, without moving the snippet's own random numbers."""
    on_gpu = [torch.device(device)] if device.startswith("cuda") else []
    with torch.random.fork_rng(devices=on_gpu):
        seed = zlib.crc32(name.encode())
        torch.default_generator.manual_seed(seed)
        for gpu in on_gpu:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed)
        return eval(code, {"torch": torch})


def _release_arrays(held: dict[str, Any], statement: ast.stmt) -> None:
    """Lets go of the arrays if the statement may resize one, since `ndarray.resize` refuses a held array.

    Variables are otherwise held, which keeps their ids from being reused.
    """
    if any(isinstance(node, ast.Attribute) and node.attr == "resize" for node in ast.walk(statement)):
        for name in [name for name, value in held.items() if not isinstance(value, torch.Tensor)]:
            del held[name]
