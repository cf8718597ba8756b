"""Takes off what stands around an exception's own words: wrappers, footers, and the text of check macros."""

from __future__ import annotations

import re

from opfinder.resolve.queries.logs.lines import SOURCE_FILE, TYPE, location
from opfinder.resolve.queries.reports import Message

# An exception's name within a message: as Python prints it, or as `repr` does.
_PRINTED = rf"(?:^|(?<=:\n)|(?<=: )){TYPE}:(?: |$|(?=\n))"
_REPR = rf"""{TYPE}\((?P<quote>['"])(?P<text>.+?)(?:(?<!\\)(?P=quote),?\)|(?=\n)|$)"""
# Wrappers that give the inner message without its type.
_CARRIERS = (
    r"(?s)^Failed running call_\w+ .*?\}\):\s*",  # Dynamo, on fake tensors
    r"^.{0,80}thread terminated with exception: ",  # the watchdog of a process group
)
# Advice and context that other code adds to a message on its way out.
_FOOTERS = (
    r"For more information about this error, see|Set TORCH(?:_LOGS|DYNAMO_VERBOSE)"
    r"|You can suppress this exception"
    r"|While executing %|\ntarget: \w+\.|The error above occurred when calling|from user code:"
    r"|\(function [\w~()]+\)"
)
# What the check macros print around a message, with any place that they name.
_BOILERPLATE = (
    rf'INTERNAL ASSERT FAILED at\s+"?(?P<path>{SOURCE_FILE})"?:(?P<line>\d{{1,9}}),? ?'
    r"(?:please report a bug to PyTorch.)?",
    rf"^\[(?P<path>{SOURCE_FILE}):(?P<line>\d{{1,9}})\]",
    rf"\[enforce fail at (?P<path>{SOURCE_FILE}):(?P<line>\d{{1,9}})\](?: \.)?",
    rf"(?s)\(Triggered internally at\s+(?P<path>{SOURCE_FILE}):(?P<line>\d{{1,9}})\.?\)?.*",
    r"^Expected (?=.* to be true, but got false)",
    r"to be true, but got false\.(?:\s*\(Could this error message be improved[^)]*\)?)?",
)
_OWN_PLACE = rf"(?<![^\s\[(])(?P<path>{SOURCE_FILE}):(?P<line>\d{{1,9}})"  # from `__FILE__` and `__LINE__`
_LONGEST_MESSAGE = 1500  # characters; the rest adds nothing to a match
_MOST_WRAPPERS = 6


def innermost(message: Message) -> Message:
    """The exception that a message carries, if it is a wrapper, with only its own words."""
    for _ in range(_MOST_WRAPPERS):
        if not (inner := _carried(message)):
            break
        message = inner._replace(wrappers=(*message.wrappers, message.exception))
    text = re.split(_FOOTERS, message.text[:_LONGEST_MESSAGE], maxsplit=1)[0].strip()
    frames = message.frames
    if (
        ":" in text
        and (found := re.search(_OWN_PLACE, text[:300]))
        and text[: found.start()].endswith("in: ")
    ):
        frames = (location(found), *frames)
    for pattern in _BOILERPLATE:
        if found := re.search(pattern, text):
            text = f"{text[: found.start()]} {text[found.end() :]}".strip()
            frames = (location(found), *frames) if "path" in found.groupdict() else frames
    return message._replace(text=text[:_LONGEST_MESSAGE], frames=frames)


def _carried(message: Message) -> Message | None:
    text = message.text.strip()
    if message.is_warning or message.is_assertion:
        return None
    for pattern in _CARRIERS:
        if found := re.match(pattern, text):
            return message._replace(text=text[found.end() :], exception="")
    if "Error" not in text and "Exception" not in text and "Unsupported" not in text:
        return None
    if (found := re.search(_PRINTED, text)) and text.count("\n", 0, found.start()) <= 2:
        return message._replace(text=text[found.end() :], exception=found["type"])
    if found := re.search(_REPR, text.partition("\n")[0]) or re.search(f": got {_REPR}", text):
        inner = re.sub(
            r"""\\([n'"])""", lambda escape: "\n" if escape[1] == "n" else escape[1], found["text"]
        )
        return message._replace(text=inner, exception=found["type"])
    return None
