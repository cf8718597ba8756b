"""`opfinder.trace`: runs a snippet in a worker, and assembles what it recorded."""

import ast
import math
import os
from collections.abc import Sequence
from dataclasses import replace

from opfinder.api import Finder
from opfinder.errors import UsageError
from opfinder.runtime.operands import Overrides, assume, parse_overrides
from opfinder.runtime.options import Names, Shapes
from opfinder.runtime.scratch import check_room, scratch_folder
from opfinder.runtime.snippet import Snippet, parse_snippet
from opfinder.runtime.undefined import probed_names
from opfinder.runtime.worker.namespace import PROVIDED
from opfinder.support.processes import worker_command
from opfinder.tracing.failures import blame, locate, syntax_failure, why_ended
from opfinder.tracing.gdb import launch as debugger
from opfinder.tracing.ops.links import CallLinker
from opfinder.tracing.protocol import (
    Assumed,
    Finished,
    Refused,
    ScratchFolder,
    SourceText,
    Started,
    TraceRequest,
)
from opfinder.tracing.results import SETUP, SNIPPET, Step, Trace, TraceInterrupted
from opfinder.tracing.statements import StepBuilder
from opfinder.tracing.static.predict import static_steps
from opfinder.tracing.summary import summarise
from opfinder.tracing.supervisor import WorkerRun, supervise


def trace(
    code: str,
    *,
    setup: str = "",
    shape: Shapes = (),
    dtype: Names = (),
    device: str = "cpu",
    requires_grad: bool = False,
    timeout: float | None = 60,
    python: str | None = None,
    confirm: bool = False,
    gdb: bool = False,
    filename: str | os.PathLike[str] | None = None,
    finder: Finder | None = None,
    arguments: Sequence[str] = (),
    keys: bool = False,
) -> Trace:
    """Runs `code` once, in another process and with your rights, and reports what each statement did.

    The options are those of `opfinder trace`; `filename` is the script that `code` was read from, and
    `arguments` are its own. A snippet that fails still gives a Trace, with `failure` set. Raises
    UsageError for an unusable option, and TraceInterrupted on Ctrl-C.
    """
    if timeout is not None and (timeout < 0 or math.isnan(timeout)):
        raise UsageError("--timeout takes a number of seconds, or 0 for no limit")
    overrides = parse_overrides(shape, dtype, device=device, requires_grad=requires_grad)
    command = worker_command("opfinder.tracing.worker", python=python)
    finder = (finder or Finder()).for_interpreter(python)
    script = os.path.abspath(filename) if filename else None
    result = Trace(None, device, executed=False, source=finder.source, assumed={})
    try:
        prelude, snippet = parse_snippet(setup, SETUP), parse_snippet(code, script or SNIPPET)
    except SyntaxError as error:
        return replace(result, failure=syntax_failure(error))
    if not snippet.statements:
        raise UsageError('there is no code to trace; try: opfinder trace "x[0,1]=1"')

    statements = (*prelude.statements, *snippet.statements)
    # A file that imports what it needs is a program, and a name that it lacks is an error, as under Python.
    is_program = bool(script) and _has_imports(snippet) and overrides == Overrides(device=device)
    assumptions = () if is_program else assume(statements, overrides)
    provided = PROVIDED.keys() - probed_names(statements)
    if is_program:
        provided &= _names_read(statements)
    request = TraceRequest(
        setup=SourceText(prelude.filename, prelude.text),
        snippet=SourceText(snippet.filename, snippet.text),
        script=os.fspath(filename) if filename else None,
        arguments=tuple(arguments),
        provided=tuple(provided),
        assumptions=assumptions,
        device=device,
        under_gdb=confirm,
        keys=keys,
    )
    with scratch_folder() as folder:
        scratch = ScratchFolder(folder)
        scratch.request.send(request)
        command = [*command, str(folder)]
        command = debugger.under_gdb(command, scratch) if confirm else command
        run = supervise(command, scratch, timeout, with_stdin=bool(script) and not confirm)
        check_room(scratch.folder)
        if run.ready is None:
            if run.stopped == "interrupt":
                raise KeyboardInterrupt
            raise UsageError(_why_not_started(run, scratch, python))
        result = replace(
            result, torch=run.ready.torch, assumed={item.name: item.code for item in assumptions}
        )
        if reason := run.ready.unavailable:
            if confirm or gdb:
                raise UsageError(f"gdb needs a real run, but {reason}; leave out --device")
            steps = static_steps(prelude, snippet, assumptions, device, CallLinker(finder))
            return replace(result, steps=steps, not_executed_because=reason)
        result = _with_recorded_steps(
            result,
            run,
            programs=(prelude, snippet),
            scratch=scratch,
            finder=finder,
            under_gdb=confirm,
            timeout=timeout,
            is_script=bool(script),
        )

    if unused := _unused_overrides(overrides, result):
        result = replace(result, notes=(*result.notes, unused))
    if gdb:
        program = _as_one_program(result, prelude, snippet)
        result = replace(result, gdb_script=debugger.breakpoint_script(result.steps, run.ready, program))
    if run.stopped == "interrupt":
        raise TraceInterrupted(result)
    return result


def _names_read(statements: Sequence[ast.stmt]) -> set[str]:
    return {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _has_imports(snippet: Snippet) -> bool:
    nodes = (node for statement in snippet.statements for node in ast.walk(statement))
    return any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)


def _why_not_started(run: WorkerRun, scratch: ScratchFolder, python: str | None) -> str:
    for event in run.events:
        if isinstance(event, Refused):
            return event.reason
    lines = scratch.log.read_text(errors="replace").strip().splitlines()
    said = f" ({lines[-1][:200]})" if lines else ""
    return f"{python or 'the worker'} did not start{said}; trace needs Python 3.10 or later, with torch"


def _with_recorded_steps(
    result: Trace,
    run: WorkerRun,
    *,
    programs: tuple[Snippet, Snippet],
    scratch: ScratchFolder,
    finder: Finder,
    under_gdb: bool,
    timeout: float | None,
    is_script: bool,
) -> Trace:
    """Completes `result` from the worker's events and files. `programs` are the set-up and the snippet."""
    statements = [(program, index) for program in programs for index in range(len(program.statements))]
    started = [event.statement for event in run.events if isinstance(event, Started)]
    finished = {event.statement: event for event in run.events if isinstance(event, Finished)}
    supplied = {event.name for event in run.events if isinstance(event, Assumed)}
    report = debugger.read_report(scratch)
    if under_gdb:
        run = replace(run, returncode=report.returncode)
    raised = why_ended(run, scratch, [program.filename for program in programs], timeout)

    linker = CallLinker(finder)
    builder = StepBuilder(scratch, linker)
    entered = iter(report.entered)
    steps = []
    for number in started:
        program, index = statements[number]
        if scratch.recording(number).exists():
            step = Step(program.code(index), program.statements[index].lineno)
            op_raised = bool(raised and raised.from_native_code) and number == started[-1]
            steps.append(builder.complete(step, number, finished.get(number), op_raised, next(entered, {})))

    failure = None
    if raised:
        failure = locate(raised, programs, statements[started[-1]] if started else None)
        if raised.from_native_code and raised.kind == "exception" and steps:
            failure = blame(failure, steps[-1], linker)
        if raised.kind == "exception":
            failure = replace(failure, raised=linker.links.check_behind(raised.message, failure.op))
    notes = [debugger.NO_SYMBOLS] if report.symbols == 0 else []
    if linker.missing and result.torch:
        lacking = f"PyTorch {finder.source.version} lacks {', '.join(linker.missing)}"
        notes.append(f"{lacking}; {finder.fetch_hint(result.torch)}")
    return replace(
        result,
        executed=True,
        assumed={name: code for name, code in result.assumed.items() if name in supplied},
        steps=tuple(steps),
        summary=summarise(steps) if is_script else (),
        failure=failure,
        notes=tuple(notes),
        confirmed=bool(report.symbols),
    )


def _unused_overrides(overrides: Overrides, result: Trace) -> str | None:
    if result.assumed or overrides == Overrides():
        return None
    return (
        "--shape, --dtype, --device and --requires-grad apply to undefined names, and this snippet has none"
    )


def _as_one_program(result: Trace, prelude: Snippet, snippet: Snippet) -> str:
    imports = "; ".join(PROVIDED.values())
    assumed = [f"{name} = {code}" for name, code in result.assumed.items()]
    return "\n".join(filter(None, [imports, *assumed, prelude.text, snippet.text]))
