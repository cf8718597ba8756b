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
from opfinder.tracing.protocol import Event, Finished, Ready, Returned, ScratchFolder

_POLL_SECONDS = 0.005
_GRACE_SECONDS = 2.0  # for the snippet to notice a request to stop; native code never does
_WORKER_SECONDS = 300.0  # for the worker to load torch, or to write its report


@dataclass
class WorkerRun:
    """What the worker said, and how it ended."""

    events: list[Event] = field(default_factory=list)
    ready: Ready | None = None
    stopped: Literal["timeout", "interrupt"] | None = None
    returncode: int | None = None  # None if we had to kill it


def supervise(command: Sequence[str], scratch: ScratchFolder, timeout: float | None) -> WorkerRun:
    """Runs `command` to its end, and leaves none of its processes behind."""
    run = WorkerRun()
    # Keeps the observers' own chatter out of the snippet's stderr.
    env = {"TORCH_CPP_LOG_LEVEL": "ERROR", "KINETO_LOG_LEVEL": "6", **os.environ, "PYTHONUNBUFFERED": "1"}
    try:
        with (
            scratch.log.open("wb") as log,
            worker_process(command, env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
        ):
            try:
                _wait(process, scratch, run, timeout)
            except KeyboardInterrupt:
                run.stopped = "interrupt"
            if run.stopped and run.ready:
                _stop(process, scratch, run, run.ready.pid)
            run.returncode = process.poll()
    except OSError as error:
        raise UsageError(f"cannot start {command[0]}: {error.strerror}") from None
    finally:
        if run.ready and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(run.ready.pid, signal.SIGKILL)  # gdb gives the worker a group of its own
    _receive(scratch, run)
    return run


def _receive(scratch: ScratchFolder, run: WorkerRun) -> None:
    for event in scratch.events.receive():
        run.events.append(event)
        if isinstance(event, Ready):
            run.ready = event


def _wait(
    process: "subprocess.Popen[bytes]", scratch: ScratchFolder, run: WorkerRun, timeout: float | None
) -> None:
    """Waits for the end or the timeout, which counts neither loading torch nor writing reports."""
    last = time.monotonic()
    running = overhead = 0.0
    while process.poll() is None:
        time.sleep(_POLL_SECONDS)
        _receive(scratch, run)
        elapsed, last = time.monotonic() - last, time.monotonic()
        if run.ready and not _is_reporting(run):
            running, overhead = running + elapsed, 0.0
        else:
            overhead += elapsed
        if (timeout and running > timeout) or overhead > _WORKER_SECONDS:
            run.stopped = "timeout"
            return


def _stop(process: "subprocess.Popen[bytes]", scratch: ScratchFolder, run: WorkerRun, pid: int) -> None:
    """Asks the worker to stop, and gives it time to report on the statement that was running."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGINT)
    asked = active = time.monotonic()
    while process.poll() is None:
        now = time.monotonic()
        if now - active >= _GRACE_SECONDS or now - asked >= _WORKER_SECONDS:
            return
        time.sleep(_POLL_SECONDS)
        _receive(scratch, run)
        if _is_reporting(run):
            active = now


def _is_reporting(run: WorkerRun) -> bool:
    return isinstance(run.events[-1], Returned | Finished)
