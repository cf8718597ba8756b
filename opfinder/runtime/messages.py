"""Typed messages between opfinder and its workers, in one framing that serves a pipe and a file.

A message is a frozen dataclass of a module that both sides can import, with fields of the standard library's
types. A frame is a marked line of sizes, the pickled message, and then the raw bytes of each memoryview in
it, so that tensors are not copied on the way. Only our own child processes write frames.
"""

from __future__ import annotations

import io
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar, cast

# An interpreter may print while it starts, before the worker takes over its output.
_MARK = b"\0opfinder "
_PICKLE_PROTOCOL = 5  # the first that keeps buffers apart; fixed, since the two interpreters may differ

MessageT = TypeVar("MessageT")


def send(stream: IO[bytes], message: object) -> None:
    """Writes one message, and flushes the stream."""
    pickled = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = pickle.Pickler(pickled, _PICKLE_PROTOCOL, buffer_callback=buffers.append)
    pickler.dispatch_table = {memoryview: _reduce_memoryview}
    pickler.dump(message)
    parts = [pickled.getbuffer(), *(buffer.raw() for buffer in buffers)]
    sizes = " ".join(str(part.nbytes) for part in parts)
    stream.write(_MARK + sizes.encode() + b"\n")
    for part in parts:
        stream.write(part)
    stream.flush()


def receive(stream: IO[bytes]) -> object:
    """Reads the next message. Raises EOFError if the stream ends before the message does."""
    for line in stream:
        _, marked, sizes = line.partition(_MARK)
        if marked and sizes.endswith(b"\n"):
            pickled, *buffers = [_read_exactly(stream, int(size)) for size in sizes.split()]
            return pickle.loads(pickled, buffers=buffers)
    raise EOFError


def _reduce_memoryview(view: memoryview) -> tuple[Callable[..., Any], tuple[pickle.PickleBuffer]]:
    return memoryview, (pickle.PickleBuffer(view),)


def _read_exactly(stream: IO[bytes], size: int) -> bytearray:
    part = bytearray(size)
    if size and cast(io.BufferedIOBase, stream).readinto(part) != size:
        raise EOFError
    return part


class MessageFile(Generic[MessageT]):
    """Messages that one process appends and another follows. Those written in full survive a crash."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_up_to = 0

    def send(self, message: MessageT) -> None:
        """Appends one message."""
        with self._path.open("ab") as file:
            send(file, message)

    def receive(self) -> list[MessageT]:
        """The messages that were written in full since the last call."""
        messages: list[MessageT] = []
        with suppress(FileNotFoundError, EOFError), self._path.open("rb") as file:
            file.seek(self._read_up_to)
            while True:
                messages.append(cast(MessageT, receive(file)))
                self._read_up_to = file.tell()
        return messages


@dataclass(frozen=True)
class WorkerExit:
    """How a worker's process ended. `str()` gives `killed by SIGSEGV` or `exited with status 3`."""

    returncode: int  # as `subprocess` gives it: the negated signal, if one killed the process

    def __str__(self) -> str:
        if not self.killed:
            return f"exited with status {self.returncode}"
        names = {member.value: member.name for member in signal.Signals}
        return "killed by " + names.get(-self.returncode, f"signal {-self.returncode}")

    @property
    def killed(self) -> bool:
        """Whether a signal ended the process."""
        return self.returncode < 0

    @property
    def explained(self) -> str:
        """The same words with the meaning of the signal: `killed by SIGSEGV (segmentation fault)`."""
        if not self.killed:
            return str(self)
        if -self.returncode == signal.SIGKILL:
            return f"{self} (often for lack of memory)"
        return f"{self} ({(signal.strsignal(-self.returncode) or 'unknown').lower()})"
