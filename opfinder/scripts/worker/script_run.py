"""Runs the script as Python does, and reports while it runs, so that a crash loses little."""

from __future__ import annotations

import os
import signal
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfinder.runtime.worker.channel import describe_error
from opfinder.runtime.worker.script import become_script, exit_status
from opfinder.runtime.worker.startup import environment
from opfinder.scripts.protocol import Ended, Evidence, Greeted, Progress, ScriptFolder, ScriptRequest
from opfinder.scripts.results import Ending
from opfinder.scripts.worker.searches import Searches
from opfinder.scripts.worker.twins import start_twin
from opfinder.scripts.worker.watcher import Watcher

_PROGRESS_SECONDS = 0.25
_FIRST_SNAPSHOT_SECONDS = 1.0  # each later one waits twice as long, so that a long run writes little


class _Reporter:
    """Sends progress often, and all findings whenever there is a new one."""

    def __init__(self, searches: Searches, folder: ScriptFolder) -> None:
        self._searches = searches
        self._events = folder.events
        self._started = self._last_progress = time.monotonic()
        self._snapshot_due = _FIRST_SNAPSHOT_SECONDS
        self._changes = 0
        self._evidence: Evidence | None = None

    def after_call(self) -> None:
        now = time.monotonic()
        if now - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = now
            self._events.send(Progress(self._searches.tally.calls, self._searches.places.step))
        if now - self._started > self._snapshot_due:
            self._snapshot_due *= 2
            self.send_snapshot()
        else:
            self.after_finding()

    def after_finding(self) -> None:
        if self._searches.suspects.changes != self._changes:
            self.send_snapshot()

    def send_snapshot(self) -> None:
        self._changes = self._searches.suspects.changes
        snapshot = self._searches.snapshot()
        is_new = snapshot.evidence is not self._evidence
        self._evidence = snapshot.evidence
        self._events.send(snapshot if is_new else replace(snapshot, evidence=None, has_same_evidence=True))


def run_script(request: ScriptRequest, folder: ScriptFolder) -> None:
    """Runs the script to its end, whatever that is."""
    host, pid = request.options.host, os.getpid()
    twin, greeting = start_twin(request.options, request.python)
    searches = Searches(
        request.options,
        twin,
        save_to=folder.own_calls if request.saves else None,
        saved=folder.saved_calls if request.has_saved else None,
    )
    reporter = _Reporter(searches, folder)
    searches.after_call, searches.after_result = reporter.after_call, reporter.after_finding
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    folder.events.send(Greeted(environment(host.settings.device), greeting))
    namespace = become_script(request.script, request.arguments)
    with host.settings.applied(), Watcher(searches).watching():
        ending = _execute(namespace)
    if os.getpid() != pid:  # the script forked, and only one process may report
        sys.exit(1 if ending else 0)
    folder.events.send(Ended(ending))
    searches.finish(namespace)
    reporter.send_snapshot()
    searches.close()


def _execute(namespace: dict[str, Any]) -> Ending | None:
    path = namespace["__file__"]
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), namespace)
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            print(leaving.code, file=sys.stderr)
        status = exit_status(leaving)
        return Ending("exit", f"the script exited with status {status}") if status else None
    except KeyboardInterrupt:
        return Ending("interrupt", "interrupted")
    except BaseException as error:
        _print_traceback(error)
        return Ending("exception", f"the script raised {describe_error(error)}")
    return None


def _print_traceback(error: BaseException) -> None:
    """Prints what Python would, which has none of our frames."""
    ours = str(Path(__file__).parents[2]) + os.sep
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    print("".join(report.format()), end="", file=sys.stderr)
