"""Messages between the harness and its workers: a line of JSON, then the raw bytes that it announces."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import IO, Any

# An interpreter may print while it starts, before the worker takes over its output.
_MARK = b"\0opfinder "

Header = dict[str, Any]
Message = tuple[Header, list[bytearray]]


def send(stream: IO[bytes], header: Header, blobs: Sequence[memoryview] = ()) -> None:
    line = json.dumps({**header, "sizes": [blob.nbytes for blob in blobs]})
    stream.write(_MARK + line.encode() + b"\n")
    for blob in blobs:
        stream.write(blob)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    """The next message. Raises EOFError when the other side has gone."""
    for line in stream:
        _, marked, text = line.partition(_MARK)
        if marked and text.endswith(b"\n"):
            header = json.loads(text)
            return header, [_read(stream, size) for size in header.pop("sizes")]
    raise EOFError


def _read(stream: Any, size: int) -> bytearray:
    blob = bytearray(size)
    if size and stream.readinto(blob) != size:
        raise EOFError
    return blob
