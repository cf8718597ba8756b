"""A worker process that is started again after it crashes or hangs."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TypeVar

from opfinder.kernels.results import FailureKind
from opfinder.runtime import wire
from opfinder.support.processes import worker_process

_START_SECONDS = 180  # a CUDA build on a cold network disk
# Idle OpenMP threads spin by default, and would take the cores from the other targets.
_QUIET_WAIT = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}

T = TypeVar("T")


class WorkerLostError(Exception):
    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Process:
    """`exchange` and `stop` belong on the process's own thread: pass their callers to `submit`.

    A worker dies with the thread that started it, so that thread lives as long as this object.
    """

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._command, self._env = command, {**_QUIET_WAIT, **(env or {})}
        self._thread = ThreadPoolExecutor(1)
        self._resources = ExitStack()
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._greeting = self.submit(self._greet)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        return self._thread.submit(work)

    def greeting(self) -> wire.Header:
        """The worker's first message, which holds "unavailable" and a reason if it cannot work."""
        return self._greeting.result()

    def ask(self, header: wire.Header, seconds: float) -> wire.Message:
        """One request and its one reply, from any thread."""
        return self.submit(lambda: list(self.exchange(header, (), 1, seconds))).result()[0]

    def exchange(
        self, header: wire.Header, blobs: Sequence[memoryview], replies: int, seconds: float
    ) -> Iterator[wire.Message]:
        if self._child is None and (reason := self._greet().get("unavailable")):
            raise WorkerLostError("crash", f"the worker did not start again: {reason}")
        with self._watched(seconds) as (requests, answers):
            wire.send(requests, header, blobs)
            for _ in range(replies):
                yield wire.receive(answers)

    def stop(self) -> None:
        self._child = None
        with suppress(OSError):  # a dead worker cannot take what is left in the buffer
            self._resources.close()

    def close(self) -> None:
        self._closed = True
        if child := self._child:
            child.kill()
        self._thread.submit(self.stop)
        self._thread.shutdown()

    def _greet(self) -> wire.Header:
        try:
            self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
            self._child = self._resources.enter_context(worker_process(self._command, self._env, **pipes))
            if self._closed:
                self._child.kill()
            with self._watched(_START_SECONDS) as (_, answers):
                greeting = wire.receive(answers)[0]
        except (WorkerLostError, OSError) as error:
            greeting = {"unavailable": f"its worker did not start: {error}"}
        if "unavailable" in greeting:
            self.stop()
        return greeting

    @contextmanager
    def _watched(self, seconds: float) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        child, timed_out = self._child, threading.Event()
        assert child and child.stdin and child.stdout
        log_start = self._log.seek(0, os.SEEK_END)

        def expire() -> None:
            timed_out.set()
            child.kill()

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            yield child.stdin, child.stdout
        except (EOFError, OSError):
            ending = _ending(child.wait())
            self._log.seek(log_start)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2][:200]
            self.stop()
            if timed_out.is_set():
                raise WorkerLostError("timeout", f"no result in {seconds:g} s") from None
            raise WorkerLostError("crash", f"{ending}: {last_words}" if last_words else ending) from None
        finally:
            timer.cancel()


def _ending(code: int) -> str:
    with suppress(ValueError):
        return f"killed by {signal.Signals(-code).name}"
    return f"exited with status {code}"
