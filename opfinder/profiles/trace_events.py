"""Yields the events of a Chrome trace one at a time, so that the file is never in memory whole."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from opfinder.errors import UsageError

_BLOCK = 2**18  # characters
_LONGEST_EVENT = 2**25
_MOST_REPAIRS = 16  # strings of one event
_LONGEST_REPAIRED = 2**14  # characters from a fault to the end of its event
_EVENTS_START = re.compile(r'^\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(r"[\s,]*")
_STRING_START = re.compile(r'[{,]\s*"[\w ]+"\s*:\s*"')
_STRING_END = re.compile(r'"(?=\s*,\s*"[\w ]+"\s*:|\s*\}\s*(?:\}\s*)?(?:\]|,\s*\{))')
_decode = json.JSONDecoder(strict=False).raw_decode


def trace_events(start: str, stream: TextIO) -> Iterator[object]:
    """The items of `traceEvents`, or of a bare list. `start` is the text that was already read."""
    text, at = _first_event(start, stream)
    count = 0
    while True:
        at = _BETWEEN_EVENTS.match(text, at).end()  # type: ignore[union-attr]
        if text.startswith("]", at):
            return
        if found := _event(text, at):
            event, at = found
            count += 1
            yield event
        elif len(text) - at < _LONGEST_EVENT and (more := stream.read(max(_BLOCK, len(text) - at))):
            text, at = text[at:] + more, 0
        else:
            raise UsageError(
                f"this is no whole Chrome trace: it is cut off or damaged after {count:,} events; "
                "copy it again once the job has written all of it"
            )


def _first_event(text: str, stream: TextIO) -> tuple[str, int]:
    while not (found := _EVENTS_START.search(text)):
        if not (more := stream.read(_BLOCK)):
            raise UsageError("this JSON has no traceEvents; give the file that export_chrome_trace wrote")
        text = f".{text[-100:]}{more}"
    return text, found.end()


def _event(text: str, at: int) -> tuple[object, int] | None:
    """The event at an offset, and its end; None if the text ends first, or is no JSON."""
    try:
        return _decode(text, at)
    except json.JSONDecodeError as error:
        repaired = _repaired(text[at : error.pos + _LONGEST_REPAIRED], error.pos - at)
        return repaired and (repaired[0], at + repaired[1])
    except (ValueError, RecursionError):
        return None


def _repaired(text: str, fault: int) -> tuple[object, int] | None:
    """torch writes a label or a path as it is, so a quote or a backslash in one makes invalid JSON."""
    added = 0
    for _ in range(_MOST_REPAIRS):
        start = max((found.end() for found in _STRING_START.finditer(text, 0, fault)), default=0)
        end = _STRING_END.search(text, start)
        if not start or not end or end.start() < fault - 1:
            return None
        written = text[start : end.start()]
        escaped = json.dumps(written)[1:-1]
        text, added = text[:start] + escaped + text[end.start() :], added + len(escaped) - len(written)
        try:
            event, length = _decode(text)
        except json.JSONDecodeError as error:
            if error.pos <= start + len(escaped):
                return None
            fault = error.pos
        except (ValueError, RecursionError):
            return None
        else:
            return event, length - added
    return None
