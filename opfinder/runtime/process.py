"""A worker process that answers requests over pipes, and is started again after it crashes or hangs."""

from __future__ import annotations

import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Literal, TypeVar, cast

from opfinder.errors import OpfinderError
from opfinder.runtime import messages
from opfinder.runtime.protocol import Greeting, ReplyT, Unavailable, WorkerRequest
from opfinder.support.processes import Variables, worker_process

LossKind = Literal["crash", "timeout"]
T = TypeVar("T")

_START_SECONDS = 180  # a CUDA build on a cold network disk
_ASK_SECONDS = 300
_LONGEST_LOG_LINE = 200
# Idle OpenMP threads spin by default, and would take the cores from the other targets.
QUIET_WAIT = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}


class WorkerLostError(Exception):
    """The worker crashed or hung. The next request starts another."""

    def __init__(self, kind: LossKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class WorkerProcess:
    """Starts `command` in the background. Call `exchange` and `stop` only from work given to `submit`.

    A worker dies with the thread that started it, so that thread lives as long as this object.
    """

    def __init__(self, command: Sequence[str], env: Variables | None = None) -> None:
        self._command = command
        self._env: Variables = {**QUIET_WAIT, **(env or {})}
        self._thread = ThreadPoolExecutor(1)
        self._resources = ExitStack()
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._greeting = self.submit(self._start)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Queues `work` on the thread that owns the worker."""
        return self._thread.submit(work)

    def greeting(self) -> Greeting:
        """Waits for the worker's first message."""
        return self._greeting.result()

    def ask(self, request: WorkerRequest[ReplyT]) -> ReplyT:
        """Sends a request that no sound worker dies of, from any thread, and waits for its one reply."""
        try:
            return self.submit(lambda: list(self.exchange(request, 1, _ASK_SECONDS))).result()[0]
        except WorkerLostError as error:
            raise OpfinderError(f"a worker was lost ({error}); check that its torch works") from None

    def exchange(self, request: WorkerRequest[ReplyT], replies: int, seconds: float) -> Iterator[ReplyT]:
        """Sends a request, and yields its replies as they come. Raises WorkerLostError."""
        if self._child is None and isinstance(greeting := self._start(), Unavailable):
            raise WorkerLostError("crash", f"the worker did not start again: {greeting.reason}")
        with self._watched(seconds) as (to_worker, from_worker):
            messages.send(to_worker, request)
            for _ in range(replies):
                yield cast(ReplyT, messages.receive(from_worker))

    def stop(self) -> None:
        """Ends the worker. The next request starts another."""
        self._child = None
        with suppress(OSError):  # a dead worker cannot take what is left in the buffer
            self._resources.close()

    def close(self) -> None:
        """Ends the worker for good, from any thread."""
        self._closed = True
        if child := self._child:
            child.kill()
        self._thread.submit(self.stop)
        self._thread.shutdown()

    def _start(self) -> Greeting:
        try:
            self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._child = self._resources.enter_context(
                worker_process(
                    self._command, self._env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
                )
            )
            if self._closed:
                self._child.kill()
            with self._watched(_START_SECONDS) as (_, from_worker):
                greeting = cast(Greeting, messages.receive(from_worker))
        except (WorkerLostError, OSError) as error:
            greeting = Unavailable(f"its worker did not start: {error}")
        if isinstance(greeting, Unavailable):
            self.stop()
        return greeting

    @contextmanager
    def _watched(self, seconds: float) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The worker's pipes, for `seconds`. Turns a pipe that breaks into WorkerLostError."""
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
            ending = str(messages.WorkerExit(child.wait()))
            last_line = self._last_logged_line(log_start)
            self.stop()
            if timed_out.is_set():
                raise WorkerLostError("timeout", f"no result in {seconds:g} s") from None
            raise WorkerLostError("crash", f"{ending}: {last_line}" if last_line else ending) from None
        finally:
            timer.cancel()

    def _last_logged_line(self, start: int) -> str:
        self._log.seek(start)
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2][:_LONGEST_LOG_LINE]
