"""Waits for a worker that runs the user's code, and stops it when its time is up or at Ctrl-C."""

from __future__ import annotations

import subprocess
import time
from typing import Literal, Protocol

from opfinder.support.processes import interrupt

Stop = Literal["timeout", "interrupt"]
Activity = Literal["starting", "running", "reporting"]

_POLL_SECONDS = 0.005
_GRACE_SECONDS = 2.0  # for the code to notice a request to stop; native code never does
_WORKER_SECONDS = 300.0  # for the worker to load torch, or to write its report


class Follower(Protocol):
    """Reads what a worker reports."""

    def poll(self) -> Activity:
        """Takes in the new messages, and says what the worker is doing."""

    def pid(self) -> int:
        """The process that runs the code, which under a debugger is not the one that was started."""


def wait_for(process: subprocess.Popen[bytes], follower: Follower, timeout: float | None) -> Stop | None:
    """Returns once the worker has ended, or has had its chance to. Says why it was asked to stop."""
    stopped: Stop | None
    try:
        stopped = _wait(process, follower, timeout)
    except KeyboardInterrupt:
        stopped = "interrupt"
    if stopped and follower.poll() != "starting":
        _stop(process, follower)
    return stopped


def _wait(process: subprocess.Popen[bytes], follower: Follower, timeout: float | None) -> Stop | None:
    """The timeout counts neither loading torch nor writing reports."""
    last = time.monotonic()
    running = overhead = 0.0
    while process.poll() is None:
        time.sleep(_POLL_SECONDS)
        activity = follower.poll()
        elapsed, last = time.monotonic() - last, time.monotonic()
        if activity == "running":
            running, overhead = running + elapsed, 0.0
        else:
            overhead += elapsed
        if (timeout and running > timeout) or overhead > _WORKER_SECONDS:
            return "timeout"
    return None


def _stop(process: subprocess.Popen[bytes], follower: Follower) -> None:
    """Asks the worker to stop, and gives it time to report on what was running."""
    interrupt(follower.pid())
    asked = active = time.monotonic()
    while process.poll() is None:
        now = time.monotonic()
        if now - active >= _GRACE_SECONDS or now - asked >= _WORKER_SECONDS:
            return
        time.sleep(_POLL_SECONDS)
        if follower.poll() == "reporting":
            active = now
