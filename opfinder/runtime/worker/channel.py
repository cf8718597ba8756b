"""A worker's end of the pipe, kept apart from whatever torch or the user's expression prints and reads."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from opfinder.runtime import messages


class Channel:
    """Takes over the standard input and output. Iterating over it yields requests until the parent goes."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        warnings.simplefilter("ignore")

    def __iter__(self) -> Iterator[object]:
        with suppress(EOFError):
            while True:
                yield messages.receive(self._requests)

    def reply(self, message: object) -> None:
        """Sends a message to the parent."""
        messages.send(self._replies, message)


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
    """An exception's type and the start of its message, on one line."""
    first_line = str(error).strip().partition("\n")[0]
    if len(first_line) > 200:  # the rest is torch's general advice
        first_line = first_line.partition(". ")[0]
    return f"{type(error).__name__}: {first_line[:300]}".rstrip(": ")
