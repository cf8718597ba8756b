"""Runs a job's command as a shell would, passes signals on to it, and says how it ended."""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from opfinder.errors import UsageError
from opfinder.runtime.messages import WorkerExit
from opfinder.scripts.log import LOG_SUFFIX, Progress
from opfinder.scripts.request import ProbeRequest
from opfinder.scripts.results import Ending
from opfinder.support.processes import SignalInterrupt, descendants, has_loaded_torch

_POLL_SECONDS = 0.01
_SURVEY_SECONDS = 0.5
_START_SECONDS = 60.0  # for loading torch, which a timeout does not count
_GRACE_SECONDS = 10.0  # for a job to end once its time is up
_TAIL_BYTES = 2**16
_INSTALLED = re.compile(rf"-packages|^<|^{re.escape(str(Path(__file__).parents[1]))}|[/\\][Ll]ib[/\\]")
_FRAME = re.compile(r'File "(.*)", line (\d+)')


class Outcome(NamedTuple):
    """How a job ended, and what of it the probes may have missed."""

    ending: Ending | None
    gaps: tuple[str, ...]


class RunningJob:
    """A job in a session of its own. It gets each signal once, and its background processes live on."""

    def __init__(
        self,
        command: Sequence[str],
        request: ProbeRequest,
        variables: Mapping[str, str],
        output: IO[bytes] | int | None,
        report: Callable[[Progress], None] | None,
    ) -> None:
        self._request = request
        self._report = report
        self._with_torch: set[int] = set()  # at the last survey
        self._computing: set[int] = set()  # those that had torch loaded at two surveys in a row
        try:
            self._process = subprocess.Popen(
                command,
                env={**os.environ, **variables, **request.publish()},
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_prepare_child() if sys.platform != "win32" else None,
            )
        except OSError as error:
            raise UsageError(f"cannot start {command[0]}: {error.strerror}") from None

    def wait(self, timeout: float | None, announce: Callable[[str], None]) -> Outcome:
        """Waits for the job. Ctrl-C is passed on, and only a second one kills it."""
        ending = None
        try:
            try:
                if not self._wait(timeout):
                    ending = Ending(
                        "timeout", f"the script was still running after {timeout:g} s, and was stopped"
                    )
                    self._signal(signal.SIGINT)
                    self._wait(_GRACE_SECONDS)
            except KeyboardInterrupt as stop:
                ending = Ending("interrupt", "the script was interrupted")
                self._signal(stop.number if isinstance(stop, SignalInterrupt) else signal.SIGINT)
                if not self._wait(1.0):
                    announce("waiting for the script to stop; press Ctrl-C again to kill it")
                    self._wait(None)
        except KeyboardInterrupt:
            ending = Ending("interrupt", "the script was interrupted, and then killed")
        finally:
            self._kill()
        return Outcome(ending or self._ending(), () if ending else tuple(self._gaps()))

    def _wait(self, timeout: float | None) -> bool:
        """Whether the job ended in time. The time runs once it has loaded torch."""
        started = surveyed = time.monotonic()
        clock = started if self._logs() else None
        while self._process.poll() is None:
            time.sleep(_POLL_SECONDS)
            now = time.monotonic()
            if now - surveyed >= _SURVEY_SECONDS:
                surveyed = now
                self._survey()
                if clock is None and (self._logs() or now - started > _START_SECONDS):
                    clock = now
            if timeout and clock is not None and now - clock > timeout:
                return False
        return True

    def _survey(self) -> None:
        """Notes which processes use torch, and reports how far they are."""
        alive = [self._process.pid, *descendants(self._process.pid)]
        logs = self._logs()
        with_torch = {pid for pid in alive if pid not in logs and has_loaded_torch(pid)}
        self._computing |= with_torch & self._with_torch
        self._with_torch = with_torch
        if self._report:
            watched = alive if sys.platform == "linux" else logs
            if latest := [last for pid in watched if pid in logs and (last := _last_progress(logs[pid]))]:
                self._report(
                    Progress(calls=sum(one.calls for one in latest), step=max(one.step for one in latest))
                )

    def _logs(self) -> dict[int, Path]:
        paths = sorted(self._request.logs.glob(f"[0-9]*{LOG_SUFFIX}"))
        return {int(path.name.partition("-")[0]): path for path in paths}

    def _signal(self, number: int) -> None:
        if sys.platform != "win32":  # there the console sends Ctrl-C to the job as well
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _kill(self) -> None:
        """Ends a job that is still running, with its ranks, which may have sessions of their own."""
        if self._process.poll() is not None:
            return
        if sys.platform != "win32":
            for pid in descendants(self._process.pid):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            self._signal(signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def _ending(self) -> Ending | None:
        ended = WorkerExit(self._process.returncode)
        if not ended.returncode:
            return None
        if ended.returncode == -signal.SIGINT:  # how Python ends at a KeyboardInterrupt
            return Ending("interrupt", "the script was interrupted")
        if ended.killed:
            return Ending("crash", f"the script was {ended.explained}{next(self._crashes(), ('', ''))[1]}")
        for cause, line in self._crashes():
            return Ending("crash", f"a process of the script crashed ({cause}){line}")
        return Ending("exit", f"the script {ended}")

    def _crashes(self) -> Iterator[tuple[str, str]]:
        """What each process that a fatal signal ended says of that, and ` at line 4` if that is known."""
        for log in self._logs().values():
            file = self._request.crash_file(log)
            if stack := file.read_text(errors="replace") if file.exists() else "":
                frames = (one for one in _FRAME.findall(stack) if not _INSTALLED.search(one[0]))
                line = next((f" at line {line} of {os.path.basename(path)}" for path, line in frames), "")
                yield stack.partition("\n")[0].rpartition(": ")[2].lower(), line

    def _gaps(self) -> Iterator[str]:
        if unwatched := self._computing - self._logs().keys():
            yield (
                f"{len(unwatched)} of the job's processes used torch unwatched; a process must keep "
                "PYTHONPATH and OPFINDER_PROBE, and be started without -I, -E or -S"
            )
        if any(_last_progress(log) and _is_running(pid) for pid, log in self._logs().items()):
            yield (
                "a process that the script left running has called operators, and was not watched to its end"
            )
        if not self._process.returncode:
            yield from (f"a process of the script crashed ({cause}){line}" for cause, line in self._crashes())


def _prepare_child() -> Callable[[], None]:
    """What the job's first process does between fork and exec."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def prepare() -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job starts with it ignored
        if prctl:
            prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: die with a launcher that was killed

    return prepare


def _is_running(pid: int) -> bool:
    """Whether a process still has torch loaded after a moment. One that was told to end has not."""
    deadline = time.monotonic() + _SURVEY_SECONDS
    while has_loaded_torch(pid):
        if time.monotonic() > deadline:
            return True
        time.sleep(_POLL_SECONDS)
    return False


def _last_progress(log: Path) -> Progress | None:
    with suppress(OSError, ValueError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        for line in reversed(file.readlines()):
            if line.startswith(b'{"record": "Progress"'):
                fields = json.loads(line)
                return Progress(calls=fields["calls"], step=fields["step"])
    return None
