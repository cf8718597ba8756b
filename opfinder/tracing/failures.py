"""Says why a run ended early."""

import re
from collections.abc import Sequence
from dataclasses import replace

from opfinder.runtime.messages import WorkerExit
from opfinder.runtime.snippet import Snippet
from opfinder.tracing.ops.links import CallLinker
from opfinder.tracing.protocol import Ended, Raised, ScratchFolder
from opfinder.tracing.results import Failure, Step, walk_calls
from opfinder.tracing.supervisor import WorkerRun

_FRAME = re.compile(r'File "(.*)", line (\d+)')


def syntax_failure(error: SyntaxError) -> Failure:
    """The failure of code that Python refuses to compile."""
    column = f" at column {error.offset}" if error.offset and error.text else ""
    code = error.text.strip() if error.text else None
    return Failure(
        "syntax",
        f"{type(error).__name__}: {error.msg}{column}",
        code=code,
        file=error.filename,
        line=error.lineno,
    )


def why_ended(
    run: WorkerRun, scratch: ScratchFolder, files: Sequence[str], timeout: float | None
) -> Raised | None:
    """Why the code ended early; None if it ran to its end. `files` are the user's own."""
    ended = next((event for event in run.events if isinstance(event, Ended)), None)
    raised = ended.raised if ended else None
    if raised and not (run.stopped and raised.kind == "interrupt"):
        return raised
    place = raised.place if raised else None
    if run.stopped == "interrupt":
        return Raised("interrupt", "interrupted", place)
    if run.stopped:
        what = "a thread or exit handler was still running" if ended and not raised else "still running"
        hint = "Give it longer with --timeout SECONDS, or no limit with --timeout 0."
        return Raised("timeout", f"{what} after {timeout or 0:g} s, and stopped", place, hint=hint)
    if ended:
        return None
    if run.returncode is None or run.returncode >= 0:
        return Raised("exit", f"the snippet ended its process with status {run.returncode}")
    stack = scratch.crash.read_text(errors="replace") if scratch.crash.exists() else ""
    place = next(((file, int(line)) for file, line in _FRAME.findall(stack) if file in files), None)
    return Raised("crash", f"the process was {WorkerExit(run.returncode).explained}", place)


def locate(raised: Raised, programs: Sequence[Snippet], running: tuple[Snippet, int] | None) -> Failure:
    """Quotes the statement that was running, or the line within it or within a function that it called."""
    failure = Failure(
        raised.kind,
        raised.message,
        op=raised.op,
        hint=raised.hint,
        module=raised.module,
        operands=raised.operands,
        bad_index=raised.bad_index,
    )
    if running is None:
        return failure
    program, index = running
    statement = program.statements[index]
    filename, line = raised.place or (program.filename, statement.lineno)
    if filename == program.filename and line == statement.lineno == statement.end_lineno:
        code = program.code(index)
    else:
        code = next(other for other in programs if other.filename == filename).line(line)
    return replace(failure, code=code, file=filename, line=line)


def blame(failure: Failure, step: Step, linker: CallLinker) -> Failure:
    """Adds the innermost op that raised, or else the binding, which checks before it calls any."""
    if culprits := [call for call in walk_calls(step.ops) if call.raised]:
        return replace(failure, op=culprits[-1].op, places=linker.places(culprits[-1]))
    return replace(failure, places=(step.entry,) if step.entry and step.entry.role == "binding" else ())
