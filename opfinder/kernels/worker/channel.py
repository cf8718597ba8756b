"""A worker's end of the pipe, kept apart from whatever torch or the user's expression prints and reads."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from opfinder.runtime import wire


class Channel:
    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        warnings.simplefilter("ignore")

    def __iter__(self) -> Iterator[wire.Message]:
        with suppress(EOFError):
            while True:
                yield wire.receive(self._requests)

    def reply(self, header: wire.Header, blobs: Sequence[memoryview] = ()) -> None:
        wire.send(self._replies, header, blobs)


@contextmanager
def quick_import() -> Iterator[None]:
    """Spares the garbage collector the objects that importing torch makes: they all stay alive."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def describe_error(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    if len(first_line) > 200:  # the rest is torch's general advice
        first_line = first_line.partition(". ")[0]
    return f"{type(error).__name__}: {first_line[:300]}".rstrip(": ")
