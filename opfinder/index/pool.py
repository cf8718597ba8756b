"""Indexes many files on all cores. Run as a script, this module is one worker.

`multiprocessing` would re-run a caller's unguarded script, or fork its threads, and it loses the
whole pool when the parser crashes on one file.
"""

import gc
import math
import pickle
import signal
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from threading import Lock, Thread
from typing import IO, Any

from opfinder.errors import SourceError
from opfinder.index.reading import IndexedFile, index_file_at
from opfinder.indexers.extraction import HeaderMacros
from opfinder.support.processes import usable_cores, worker_command, worker_process

MAX_SECONDS_PER_FILE = 60  # PyTorch's slowest file takes about one
_MAX_WORKERS = 16  # beyond this, the one process that stores the facts is the limit
_BATCH = 8
_ALARM = getattr(signal, "SIGALRM", None)  # its default action ends a process even inside C code


def index_in_workers(
    root: Path, paths: Sequence[str], macros: HeaderMacros, moved: Mapping[str, Path] | None = None
) -> Iterator[IndexedFile]:
    """One result per path, in no fixed order. `moved` has the files that are not at their path in `root`."""
    # Neighbours in `paths` go to different batches.
    count = math.ceil(len(paths) / _BATCH)
    pool = _Pool(
        pickle.dumps((root, moved or {}, macros, MAX_SECONDS_PER_FILE)),
        [paths[n::count] for n in range(count)],
    )
    try:
        for _ in range(min(usable_cores(), _MAX_WORKERS, count)):
            Thread(target=pool.drive_one_worker, daemon=True).start()
        for _ in range(count):
            result = pool.results.get()
            if isinstance(result, Exception):
                raise result
            yield from result
    finally:
        pool.stop()


class _Pool:
    def __init__(self, setup: bytes, batches: Sequence[Sequence[str]]) -> None:
        self.results: SimpleQueue[list[IndexedFile] | Exception] = SimpleQueue()
        self._setup = setup
        self._batches = deque(batches)
        self._running: list[Popen[bytes]] | None = []  # None once stopped
        self._lock = Lock()

    def drive_one_worker(self) -> None:
        """Feeds batches to a worker until none is left, and replaces the worker if it dies."""
        try:
            with ExitStack() as stack:
                worker = self._start(stack)
                for batch in self._take_batches():
                    done: list[IndexedFile] = []
                    pending = [batch]
                    while pending:
                        paths = pending.pop()
                        if (indexed := _ask(worker, pickle.dumps(paths))) is not None:
                            done += indexed
                            continue
                        if len(paths) > 1:
                            pending += ([path] for path in paths)  # to find the one at fault
                        else:
                            done.append(_lost(paths[0], worker))
                        worker = self._start(stack)
                    self.results.put(done)
        except Exception as error:
            self.results.put(error)

    def stop(self) -> None:
        with self._lock:
            for worker in self._running or ():
                worker.kill()
            self._running = None

    def _take_batches(self) -> Iterator[Sequence[str]]:
        with suppress(IndexError):
            while True:
                yield self._batches.popleft()

    def _start(self, stack: ExitStack) -> "Popen[bytes]":
        with self._lock:
            if self._running is None:
                raise InterruptedError
            stack.enter_context(suppress(BrokenPipeError))  # closing the pipe to a dead worker
            try:
                process = worker_process(worker_command(__name__), stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
                worker = stack.enter_context(process)
                self._running.append(worker)
            except OSError as error:
                raise SourceError(f"cannot start an indexing process: {error.strerror}") from None
        if not _ask(worker, self._setup):
            raise SourceError(
                "an indexing process ended as it started; check free memory, or reinstall opfinder"
            )
        return worker


def _ask(worker: "Popen[bytes]", request: bytes) -> Any:
    """The reply, or None if the worker died."""
    assert worker.stdin and worker.stdout
    try:
        worker.stdin.write(request)
        worker.stdin.flush()
        reply = pickle.load(worker.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    if isinstance(reply, SourceError):
        raise reply
    return reply


def _lost(path: str, worker: "Popen[bytes]") -> IndexedFile:
    timed_out = -worker.wait() == _ALARM
    cause = f"it took more than {MAX_SECONDS_PER_FILE} s" if timed_out else "the parser crashed on it"
    return IndexedFile.skipped(path, b"", [f"skipped: {cause}"])


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    def reply(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    def index(path: str) -> IndexedFile:
        if _ALARM:
            signal.alarm(seconds)
        return index_file_at(moved.get(path, root / path), path, macros)

    root, moved, macros, seconds = pickle.load(requests)
    reply(True)
    gc.freeze()
    gc.set_threshold(100_000)  # parsing makes millions of short-lived objects, and few cycles
    while True:
        try:
            indexed: object = list(map(index, pickle.load(requests)))
        except SourceError as error:
            indexed = error
        if _ALARM:
            signal.alarm(0)
        reply(indexed)


if __name__ == "__main__":
    _pipe, sys.stdout = sys.stdout.buffer, sys.stderr  # a stray print must not reach the pipe
    with suppress(EOFError, BrokenPipeError):
        _serve(sys.stdin.buffer, _pipe)
