"""Indexes many files on all cores. Run as a script, this module is one worker.

`multiprocessing` would re-run a caller's unguarded script, or fork its threads, and loses the
whole pool when the parser crashes on one file.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import IO, Any, cast

from opfinder.errors import SourceError
from opfinder.index.reading import Indexed, Macros, index_one
from opfinder.workers import worker_command, worker_process

_MAX_WORKERS = 16  # beyond this, the one process that stores the facts is the limit
_BATCH = 8


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_WORKERS)


def index_in_workers(root: Path, paths: Sequence[str], macros: Macros) -> Iterator[Indexed]:
    """One result per path, in no fixed order. Earlier paths start first."""
    count = -(-len(paths) // _BATCH)
    batches = deque(paths[start::count] for start in range(count))  # strided: the largest files spread out
    setup = pickle.dumps((root, macros))
    results: SimpleQueue[list[Indexed] | BaseException] = SimpleQueue()
    finished = Event()

    def drive(stack: ExitStack) -> None:
        try:
            ask = _Worker(stack, setup)
            while not finished.is_set():
                try:
                    batch = batches.popleft()
                except IndexError:
                    return
                results.put(ask.index(batch, finished))
        except BaseException as error:
            results.put(error)

    with ExitStack() as workers:
        try:
            for _ in range(min(worker_count(), count)):
                Thread(target=drive, args=(workers,), daemon=True).start()
            for _ in range(count):
                result = results.get()
                if isinstance(result, BaseException):
                    raise result
                yield from result
        finally:
            finished.set()


class _Worker:
    def __init__(self, stack: ExitStack, setup: bytes) -> None:
        self._stack, self._setup = stack, setup
        self._start()

    def index(self, batch: Sequence[str], finished: Event) -> list[Indexed]:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return cast(list[Indexed], self._ask(pickle.dumps(batch)))
        if finished.is_set():
            return []
        self._start()
        if len(batch) == 1:
            return [Indexed(batch[0], b"", [], b"", ["skipped: the parser crashed on it"])]
        return [indexed for path in batch for indexed in self.index([path], finished)]

    def _start(self) -> None:
        command = worker_command(__name__)
        try:
            self._process = self._stack.enter_context(
                worker_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=-1)
            )
            self._ask(self._setup)
        except (OSError, EOFError) as error:
            raise SourceError(f"cannot start an indexing process ({error}); reinstall opfinder") from None

    def _ask(self, request: bytes) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(request)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    import opfinder.indexers.dispatch  # noqa: F401  (a broken install must fail the start, not each file)

    root, macros = pickle.load(requests)
    reply: list[Indexed] = []
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            reply = [index_one(root, path, macros) for path in pickle.load(requests)]


if __name__ == "__main__":
    _pipe, sys.stdout = sys.stdout.buffer, sys.stderr  # a stray print must not reach the pipe
    _serve(sys.stdin.buffer, _pipe)
