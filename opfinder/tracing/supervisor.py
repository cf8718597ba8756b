"""Runs the worker until it ends, its time is up or the user presses Ctrl-C."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from opfinder.errors import UsageError
from opfinder.runtime.supervision import Activity, Stop, wait_for
from opfinder.support.processes import worker_process
from opfinder.tracing.protocol import Event, Finished, Ready, Returned, ScratchFolder


@dataclass
class WorkerRun:
    """What the worker said, and how it ended."""

    events: list[Event] = field(default_factory=list)
    ready: Ready | None = None
    stopped: Stop | None = None
    returncode: int | None = None  # None if we had to kill it


class _Follower:
    def __init__(self, scratch: ScratchFolder, run: WorkerRun) -> None:
        self._scratch = scratch
        self._run = run

    def poll(self) -> Activity:
        run = self._run
        for event in self._scratch.events.receive():
            run.events.append(event)
            if isinstance(event, Ready):
                run.ready = event
        if not run.ready:
            return "starting"
        return "reporting" if isinstance(run.events[-1], Returned | Finished) else "running"

    def pid(self) -> int:
        assert self._run.ready
        return self._run.ready.pid


def supervise(
    command: Sequence[str], scratch: ScratchFolder, timeout: float | None, with_stdin: bool
) -> WorkerRun:
    """Runs `command` to its end, and leaves none of its processes behind."""
    run = WorkerRun()
    follower = _Follower(scratch, run)
    # Keeps the observers' own chatter out of the snippet's stderr, and has Inductor label its CPU kernels.
    env = {
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        "KINETO_LOG_LEVEL": "6",
        "TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE": "1",
        **os.environ,
        "PYTHONUNBUFFERED": "1",
    }
    try:
        with (
            scratch.log.open("wb") as log,
            worker_process(
                command, env, stdin=None if with_stdin else subprocess.DEVNULL, stdout=log, stderr=log
            ) as process,
        ):
            run.stopped = wait_for(process, follower, timeout)
            run.returncode = process.poll()
    except OSError as error:
        raise UsageError(f"cannot start {command[0]}: {error.strerror}") from None
    finally:
        if run.ready and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(run.ready.pid, signal.SIGKILL)  # gdb gives the worker a group of its own
    follower.poll()
    return run
