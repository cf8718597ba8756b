"""What a pasted log says about a failure. `logs/` reads it."""

from __future__ import annotations

import re
from typing import NamedTuple

_PACKAGE = r"(?:site-packages|dist-packages|third_party)/(\w+)"
_STANDARD_LIBRARY = r"(?i)/lib(?:64)?/python[\d.]+t?/|/python[\d.]*/lib/|^<frozen|/bin/[\w-]+$"
_GENERATED = r"/torchinductor_|/torch_compile_cache/|^<eval_with_key>"


class Location(NamedTuple):
    """A line of a file, whose path may be from another machine."""

    path: str
    line: int = 0
    function: str = ""
    code: str = ""  # the line, as a traceback quotes it
    is_frame: bool = False  # so a bare file name is relative to the user's folder
    marked: str = ""  # the part of the code that carets point at

    @property
    def package(self) -> str:
        """The installed package, `Python`, or `Inductor` for its output; empty for the user's own file."""
        if found := re.search(_PACKAGE, self.path):
            return found[1]
        if re.search(r"(?:^|/)torch/(?!lib/python)", self.path) and "/envs/torch/" not in self.path:
            return "torch"
        if re.search(_GENERATED, self.path):
            return "Inductor"
        return "Python" if re.search(_STANDARD_LIBRARY, self.path) else ""

    def __str__(self) -> str:
        line = f":{self.line}" if self.line else ""
        return f"{self.path[-200:]}{line}" + (f" in {self.function[:80]}" if self.function else "")


class Message(NamedTuple):
    """One exception, warning or failed assertion."""

    text: str  # with its line breaks
    exception: str = ""  # the type's name without its module, or `what()` for C++; empty if it is unknown
    frames: tuple[Location, ...] = ()  # innermost first; a place that the message names comes before them
    is_assertion: bool = False  # of a GPU kernel; the text is its condition
    symbols: tuple[str, ...] = ()  # the functions of its C++ stack, innermost first
    rank: int | None = None
    cause: Message | None = None  # the exception before it in a chain
    wrappers: tuple[str, ...] = ()  # the types of the exceptions that only carried it, outermost first
    traced: tuple[Location, ...] = ()  # the user's frames that a compiler was tracing, innermost first
    stream: str = ""  # tells the processes of one log apart
    is_stray: bool = False  # a line that nothing marks as a message, so only a full match counts
    is_aftermath: bool = False  # it only reports that something else failed

    @property
    def is_warning(self) -> bool:
        return self.exception.endswith("Warning")

    @property
    def is_certain(self) -> bool:
        """Whether it is more than a line that a logger marked as an error, which may hold anything."""
        return bool(self.exception or self.wrappers or self.frames or self.is_assertion)

    @property
    def python_frames(self) -> list[Location]:
        return [frame for frame in self.frames if frame.is_frame]

    @property
    def heading(self) -> str:
        """The type and the first line, which is all of a log that an answer repeats."""
        first = " ".join(self.text.strip().partition("\n")[0][:500].split())
        return (
            f"Assertion `{first}` failed"
            if self.is_assertion
            else ": ".join(filter(None, (self.exception, first)))
        )


class Report(NamedTuple):
    """All that a paste says about a failure."""

    messages: tuple[Message, ...]  # the likeliest to be the root cause first
    frames: tuple[Location, ...] = ()  # of the last traceback, if no message follows it
    symbols: tuple[str, ...] = ()  # the functions of a C++ stack that follows no message, innermost first
    call: str = ""  # the call that failed, if it is known from elsewhere than a frame
    lines: int = 1  # of the paste
