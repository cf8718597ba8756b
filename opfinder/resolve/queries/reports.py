"""Reads errors, warnings and tracebacks: each message, with the frames that led to it."""

from __future__ import annotations

import re
from typing import NamedTuple

_SOURCE_FILE = r"[^\s\"'(\[]*\.(?:cpp|cc|cu|cuh|h|hpp|mm)"
# `RuntimeError: `, `train.py:3: UserWarning: `, or what C++ prints of an uncaught exception.
_MESSAGE_START = (
    r"[ \t]*(?:(?:\S.{0,300}?:\d+: )?(?:\w+\.)*"
    r"(?P<exception>\w*(?:Error|Exception|Warning)|Unsupported)(?: ?: ?|$)"
    r"|what\(\): +)(?P<rest>.*)"
)
_PYTHON_FRAMES = (
    r'[ \t]*File "(?P<path>[^"]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>[\w<>.]+))?',
    r"File (?P<path>\S+\.py):(?P<line>\d{1,9})(?:, in (?P<function>[\w<>.]+))?",  # IPython
    r"(?P<path>\S+\.py):(?P<line>\d{1,9}): (?:in (?P<function>\w+))?$",  # pytest
    r"(?P<path>\S+\.py) in (?P<function>[\w<>]+)\((?P<line>)",  # older IPython
)
_NATIVE_FRAME = r"[ \t]*(?:frame #\d+: |#\d+ +(?:0x[0-9a-f]+ in )?(?=[\w(]\S*(?:::|.* \()))(?P<symbol>.*)"
_END_OF_MESSAGE = (
    r"[ \t]*(?:(?:Original )?Traceback|During handling|The above exception|Exception raised from|>>>|-{20})"
)
_DEVICE_ASSERTION = (
    rf"(?:(?P<path>{_SOURCE_FILE}):(?P<line>\d{{1,9}}): (?:(?P<function>\w+): block)?[^\n]{{0,900}}?)?"
    r"Assertion\s+[`'](?P<condition>[^`]{1,900}?)[`']\s+failed"
)
# What the check macros print around a message, with any place that they name.
_BOILERPLATE = (
    rf'INTERNAL ASSERT FAILED at "?(?P<path>{_SOURCE_FILE})"?:(?P<line>\d+),? ?'
    r"(?:please report a bug to PyTorch.)?",
    rf"\[enforce fail at (?P<path>{_SOURCE_FILE}):(?P<line>\d+)\]",
    rf"\(Triggered internally at\s+(?P<path>{_SOURCE_FILE}):(?P<line>\d+)\.?\)?.*",
    r"^Expected (?=.* to be true, but got false)",
    r"to be true, but got false\.(?:\s*\(Could this error message be improved[^)]*\)?)?",
)
_RAISED_FROM = (
    rf"Exception raised from (?P<function>[\w~()]+) at (?P<path>{_SOURCE_FILE}):(?P<line>\d{{1,9}})"
)
_LONGEST_MESSAGE = 1500  # characters; the rest adds nothing to a match
_LONGEST_LINE = 4000
_MOST_MESSAGES = 8


class Location(NamedTuple):
    """A line of a file, whose path may be from another machine."""

    path: str
    line: int = 0
    function: str = ""
    code: str = ""  # the line, as a traceback quotes it
    is_frame: bool = False  # so a bare file name is relative to the user's folder


class Message(NamedTuple):
    """One error or warning."""

    text: str
    exception: str = ""
    frames: tuple[Location, ...] = ()  # innermost first
    is_assertion: bool = False  # of a GPU kernel; the text is its condition


class Report(NamedTuple):
    """All that a paste says about a failure."""

    messages: tuple[Message, ...]  # the likeliest to be the cause first
    frames: tuple[Location, ...] = ()  # of the last traceback, if no message follows it
    symbols: tuple[str, ...] = ()  # the functions of a C++ stack, innermost first
    call: str = ""  # the call that failed, if it is known from elsewhere than a frame


def read_report(text: str) -> Report | None:
    """None if the text has no error line, frame or failed assertion."""
    messages: list[Message] = []
    frames: list[Location] = []
    symbols: list[str] = []
    is_in_message = False
    for line in text.split("\n"):
        line = line[:_LONGEST_LINE]
        if frame := _frame(line):
            frames.append(frame)
            is_in_message = False
        elif "#" in line and (native := re.match(_NATIVE_FRAME, line)):
            symbols.append(native["symbol"])
            is_in_message = False
        elif start := _message_start(line):
            messages.append(Message(start["rest"], start["exception"] or "", tuple(reversed(frames))))
            frames, is_in_message = [], True
        elif re.match(_END_OF_MESSAGE, line):
            is_in_message = False
            if messages and (place := re.search(_RAISED_FROM, line)):
                messages[-1] = messages[-1]._replace(frames=(_location(place), *messages[-1].frames))
        elif is_in_message and len(messages[-1].text) < _LONGEST_MESSAGE:
            messages[-1] = messages[-1]._replace(text=f"{messages[-1].text} {line}")
        elif frames and line.strip() and (not frames[-1].code or "-> " in line):
            frames[-1] = frames[-1]._replace(code=re.sub(r"^-*> *\d+", "", line).strip())
    # The last error wraps the ones before it, and any error says more than a warning.
    messages.reverse()
    messages.sort(key=lambda message: message.exception.endswith("Warning"))
    found = [
        *_device_assertion(text),
        *map(without_boilerplate, list(dict.fromkeys(messages))[:_MOST_MESSAGES]),
    ]
    return (
        Report(tuple(found), tuple(reversed(frames)), tuple(symbols)) if found or frames or symbols else None
    )


def without_boilerplate(message: Message) -> Message:
    """The message on one line, without what a macro printed around it. A place in that is its first frame."""
    text, frames = " ".join(message.text[:_LONGEST_MESSAGE].split()), message.frames
    for pattern in _BOILERPLATE:
        if found := re.search(pattern, text):
            text = f"{text[: found.start()]} {text[found.end() :]}".strip()
            frames = (_location(found), *frames) if "path" in found.groupdict() else frames
    return message._replace(text=text, frames=frames)


def _message_start(line: str) -> re.Match[str] | None:
    may_be_one = any(word in line for word in ("Error", "Exception", "Warning", "what()", "Unsupported"))
    return re.match(_MESSAGE_START, line) if may_be_one else None


def _frame(line: str) -> Location | None:
    matches = (
        (re.match(pattern, line) for pattern in _PYTHON_FRAMES) if ".py" in line or "File" in line else ()
    )
    found = next(filter(None, matches), None)
    return _location(found)._replace(is_frame=True) if found else None


def _location(match: re.Match[str]) -> Location:
    function = match.groupdict().get("function") or ""
    return Location(
        match["path"].replace("\\", "/"), int(match["line"][:9] or 0), function.rpartition(".")[2]
    )


def _device_assertion(text: str) -> list[Message]:
    """A failed assertion on the GPU is the cause of whatever error follows it."""
    if (at := text.find("Assertion `")) < 0 and (at := text.find("Assertion '")) < 0:
        return []
    start = max(text.rfind("\n", 0, at) + 1, at - 1000)
    if not (found := re.search(_DEVICE_ASSERTION, text[start : at + 1000])):
        return []
    frames = (_location(found),) if found["path"] else ()
    return [Message(" ".join(found["condition"].split()), frames=frames, is_assertion=True)]
