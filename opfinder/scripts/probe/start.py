"""Starts the probe of a job's process, right after that process has imported torch."""

from __future__ import annotations

import atexit
import faulthandler
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from opfinder.runtime.messages import MessageFile
from opfinder.runtime.worker.channel import describe_error
from opfinder.runtime.worker.versions import why_too_old
from opfinder.scripts.log import LogWriter, Remark
from opfinder.scripts.request import ProbeRequest

if TYPE_CHECKING:
    from opfinder.scripts.probe.watching import Watcher

_hooks = ExitStack()  # they stay for the life of the process


def start_probe(request_file: str) -> None:
    """Watches this process until it ends. If that cannot be done the job runs on, and its log has a gap."""
    for request in MessageFile[ProbeRequest](Path(request_file)).receive():
        try:
            if not (reason := why_too_old()):
                _watch(request)
        except Exception as error:
            reason = f"a process could not be watched ({describe_error(error)})"
        if reason:
            with suppress(OSError):
                LogWriter.of_this_process(request.logs).append(Remark(kind="gap", text=reason))


def _watch(request: ProbeRequest) -> None:
    from opfinder.scripts.probe.watching import Watcher

    watcher = Watcher(request)
    watcher.after_fork = lambda: _dump_stack_at_crash(watcher)
    watcher.after_fork()
    _hooks.enter_context(watcher.watching())
    usual_hook = sys.excepthook
    seen: list[BaseException] = []

    def log_and_print(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        seen.append(error)
        watcher.failed(error)
        usual_hook(kind, error, error.__traceback__)

    def finish() -> None:
        # The job may have replaced the hook. pytest too leaves a failed test's error here.
        if not seen and (error := getattr(sys, "last_value", None)):
            watcher.failed(error)
        watcher.finish(vars(sys.modules["__main__"]))
        with suppress(Exception):  # the thread that imported torch may be gone
            _hooks.close()

    sys.excepthook = log_and_print
    atexit.register(finish)


def _dump_stack_at_crash(watcher: Watcher) -> None:
    path = watcher.probe.request.crash_file(watcher.probe.recorder.log.path)
    faulthandler.enable(os.open(path, os.O_WRONLY | os.O_CREAT), all_threads=False)
