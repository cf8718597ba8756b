"""Finds the prefix that a launcher or a logger puts before each line of a log.

Some lines, such as a traceback's frames, are known to start with nothing. What stands before them is a
prefix, and so is the same text with other numbers before any other line.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_LONGEST_PREFIX = 240
_MOST_SHAPES = 12
# The parts of a prefix that change from line to line.
_VARIABLE = r"(\d+|\s+|\b(?:DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL)\b)"
_MESSAGE = r"[a-z](?:Error|Exception|Warning): "  # which may quote a frame
_TIME = r"\d+(?:[:./-]\d+)+(?:,\d+)?|\s+"


class LogLine(NamedTuple):
    """A line of a log, taken apart."""

    text: str
    prefix: str = ""
    stream: str = ""  # the same for all the lines of one process, where their prefix tells


def log_lines(lines: Sequence[str], landmark: str) -> list[LogLine]:
    """The lines without their prefixes. `landmark` matches text that only a prefix can precede."""
    shapes = _shapes(lines, re.compile(landmark))
    if not shapes:
        return [LogLine(line) for line in lines]
    known = re.compile("|".join(shapes))
    prefixes = [found[0] if (found := known.match(line, 0, _LONGEST_PREFIX)) else "" for line in lines]
    streams = [re.sub(_TIME, "", prefix) for prefix in prefixes]
    counts = Counter(streams)
    split, current = [], ""
    for line, prefix, stream in zip(lines, prefixes, streams, strict=True):
        # A prefix that comes once holds a line's number, and names no process.
        current = stream if counts[stream] > 1 else current
        split.append(LogLine(line[len(prefix) :], prefix, current))
    return split


def _shapes(lines: Sequence[str], landmark: re.Pattern[str]) -> list[str]:
    """Patterns for the commonest prefixes, the longest first, since one may start with another."""
    samples = Counter(
        re.sub(r"\d+", "0", prefix)
        for line in lines
        if (found := landmark.search(line)) and found.start() <= _LONGEST_PREFIX
        if (prefix := line[: found.start()].strip()) and not re.search(_MESSAGE, prefix)
    )
    commonest = sorted((sample for sample, _ in samples.most_common(_MOST_SHAPES)), key=len, reverse=True)
    return list(map(prefix_pattern, commonest))


def prefix_pattern(sample: str) -> str:
    """A pattern for one line's prefix as other lines have it, with other numbers and levels."""
    return r"\s*" + "".join(map(_pattern, re.split(_VARIABLE, sample.strip()[:_LONGEST_PREFIX])))


def _pattern(piece: str) -> str:
    if piece.isdigit():
        return r"\d+"
    if piece.isspace():
        return r"\s+"
    return "[A-Z]{4,8}" if re.fullmatch(_VARIABLE, piece) else re.escape(piece)
