"""Says why a run ended early."""

import re
import signal
from collections.abc import Sequence
from dataclasses import replace

from opfinder.runtime.snippet import Snippet
from opfinder.tracing.ops.links import Linker
from opfinder.tracing.protocol import Ended, Exchange, Raised
from opfinder.tracing.results import Failure, Step, walk_calls
from opfinder.tracing.supervisor import Outcome

_FRAME = re.compile(r'File "(.*)", line (\d+)')


def syntax_failure(error: SyntaxError) -> Failure:
    column = f" at column {error.offset}" if error.offset and error.text else ""
    code = error.text.strip() if error.text else None
    return Failure(
        "syntax", f"{type(error).__name__}: {error.msg}{column}", code, error.filename, error.lineno
    )


def why_ended(
    outcome: Outcome, exchange: Exchange, files: Sequence[str], timeout: float | None
) -> Raised | None:
    ended = next((event for event in outcome.events if isinstance(event, Ended)), None)
    raised = ended.raised if ended else None
    if raised and not (outcome.stopped and raised.kind == "interrupt"):
        return raised
    place = raised.place if raised else None
    if outcome.stopped == "interrupt":
        return Raised("interrupt", "interrupted", place)
    if outcome.stopped:
        what = "a thread or exit handler was still running" if ended and not raised else "still running"
        hint = "Give it longer with --timeout SECONDS, or no limit with --timeout 0."
        return Raised("timeout", f"{what} after {timeout or 0:g} s, and stopped", place, hint=hint)
    if ended:
        return None
    if outcome.returncode is None or outcome.returncode >= 0:
        return Raised("exit", f"the snippet ended its process with status {outcome.returncode}")
    stack = exchange.crash.read_text(errors="replace") if exchange.crash.exists() else ""
    place = next(((file, int(line)) for file, line in _FRAME.findall(stack) if file in files), None)
    return Raised("crash", f"the process was killed by {_signal_name(-outcome.returncode)}", place)


def _signal_name(number: int) -> str:
    name = next((member.name for member in signal.Signals if member == number), f"signal {number}")
    meaning = "often for lack of memory" if name == "SIGKILL" else (signal.strsignal(number) or "").lower()
    return f"{name} ({meaning})"


def locate(raised: Raised, programs: Sequence[Snippet], running: tuple[Snippet, int] | None) -> Failure:
    """Quotes the statement that was running, or the line within it or within a function that it called."""
    failure = Failure(raised.kind, raised.message, op=raised.op, hint=raised.hint)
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


def blame(failure: Failure, step: Step, linker: Linker) -> Failure:
    """Adds the innermost op that raised, or else the binding, which checks before it calls any."""
    if culprits := [call for call in walk_calls(step.ops) if call.raised]:
        return replace(failure, op=culprits[-1].op, places=linker.places(culprits[-1]))
    return replace(failure, places=(step.entry,) if step.entry and step.entry.role == "binding" else ())
