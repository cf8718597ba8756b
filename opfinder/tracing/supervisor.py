"""Runs the worker until it ends, its time is up or the user presses Ctrl-C."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from opfinder.errors import UsageError
from opfinder.support.processes import worker_process
from opfinder.tracing.protocol import Event, Exchange, Finished, Ready, Returned

_POLL_SECONDS = 0.005
_GRACE_SECONDS = 2.0  # for the snippet to notice a request to stop; native code never does
_WORKER_SECONDS = 300.0  # for the worker to load torch, or to write its report


@dataclass
class Outcome:
    events: list[Event] = field(default_factory=list)
    ready: Ready | None = None
    stopped: Literal["timeout", "interrupt"] | None = None
    returncode: int | None = None  # None if we had to kill it


def supervise(command: Sequence[str], exchange: Exchange, timeout: float | None) -> Outcome:
    outcome = Outcome()
    # Keeps the observers' own chatter out of the snippet's stderr.
    env = {"TORCH_CPP_LOG_LEVEL": "ERROR", "KINETO_LOG_LEVEL": "6", **os.environ, "PYTHONUNBUFFERED": "1"}
    try:
        with (
            exchange.log.open("wb") as log,
            worker_process(command, env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
        ):
            try:
                _wait(process, exchange, outcome, timeout)
            except KeyboardInterrupt:
                outcome.stopped = "interrupt"
            if outcome.stopped and outcome.ready:
                _stop(process, exchange, outcome, outcome.ready.pid)
            outcome.returncode = process.poll()
    except OSError as error:
        raise UsageError(f"cannot start {command[0]}: {error.strerror}") from None
    finally:
        if outcome.ready and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(outcome.ready.pid, signal.SIGKILL)  # gdb gives the worker a group of its own
    _receive(exchange, outcome)
    return outcome


def _receive(exchange: Exchange, outcome: Outcome) -> None:
    for event in exchange.receive():
        outcome.events.append(event)
        if isinstance(event, Ready):
            outcome.ready = event


def _wait(
    process: "subprocess.Popen[bytes]", exchange: Exchange, outcome: Outcome, timeout: float | None
) -> None:
    """The limit counts the snippet's own time: neither loading torch nor reporting between statements."""
    last = time.monotonic()
    running = overhead = 0.0
    while process.poll() is None:
        time.sleep(_POLL_SECONDS)
        _receive(exchange, outcome)
        elapsed, last = time.monotonic() - last, time.monotonic()
        if outcome.ready and not _is_reporting(outcome):
            running, overhead = running + elapsed, 0.0
        else:
            overhead += elapsed
        if (timeout and running > timeout) or overhead > _WORKER_SECONDS:
            outcome.stopped = "timeout"
            return


def _stop(process: "subprocess.Popen[bytes]", exchange: Exchange, outcome: Outcome, pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGINT)
    asked = active = time.monotonic()
    while process.poll() is None and (now := time.monotonic()) < min(
        active + _GRACE_SECONDS, asked + _WORKER_SECONDS
    ):
        time.sleep(_POLL_SECONDS)
        _receive(exchange, outcome)
        if _is_reporting(outcome):
            active = now


def _is_reporting(outcome: Outcome) -> bool:
    return isinstance(outcome.events[-1], Returned | Finished)
