"""Sends a statement's output to files, and keeps an endless loop from filling the disk."""

import _thread
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from opfinder.tracing.protocol import MAX_OUTPUT_BYTES, MAX_RECORDING_BYTES, ScratchFolder

_POLL_SECONDS = 0.05
# Never really sent: it only lets our thread run a handler on the main one.
_RECORDING_FULL = getattr(signal, "SIGURG", signal.SIGTERM)


@contextmanager
def captured_output(scratch: ScratchFolder, statement: int) -> Iterator[None]:
    """Redirects the descriptors, so that prints from C and from child processes are caught too."""
    originals = {stream: os.dup(stream) for stream in (1, 2)}
    for stream in originals:
        file = os.open(scratch.output(statement, stream), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(file, stream)
        os.close(file)
    try:
        yield
    finally:
        for buffered in (sys.stdout, sys.stderr):
            with suppress(ValueError, OSError, AttributeError):  # the snippet closed or replaced it
                buffered.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        for stream, original in originals.items():
            os.dup2(original, stream)
            os.close(original)


class Watchdog:
    """Watches the files of `statement`, and calls `when_full` on the main thread."""

    def __init__(self, scratch: ScratchFolder, when_full: Callable[[], None]) -> None:
        self.statement = 0
        self._scratch = scratch
        self._when_full = when_full
        signal.signal(_RECORDING_FULL, self._check_again)
        threading.Thread(target=self._watch, name="opfinder watchdog", daemon=True).start()

    def _is_full(self) -> bool:
        recording = self._scratch.recording(self.statement)
        return recording.exists() and recording.stat().st_size > MAX_RECORDING_BYTES

    def _check_again(self, *_signal: object) -> None:
        if self._is_full():  # the next statement may have begun since
            self._when_full()

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            if self._is_full():
                _thread.interrupt_main(_RECORDING_FULL)
            for output in (self._scratch.output(self.statement, stream) for stream in (1, 2)):
                if output.exists() and output.stat().st_size > 2 * MAX_OUTPUT_BYTES:
                    os.truncate(output, 2 * MAX_OUTPUT_BYTES)
