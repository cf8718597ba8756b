"""Finds a traceback's frame in the source at hand by the code that it quotes, since line numbers move."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opfinder.resolve.queries.reports import Location
from opfinder.support.pasted import indentation


def quoted_line(frame: Location, lines: Sequence[str]) -> int | None:
    """The line that has a frame's code in a function of its name; None if there are none, or several."""
    same = [
        number
        for number, line in enumerate(lines, 1)
        if frame.code and line.strip() == frame.code and _function_around(lines, number) == frame.function
    ]
    if frame.line in same:
        return frame.line
    return same[0] if len(same) == 1 else None


def _function_around(lines: Sequence[str], number: int) -> str:
    depth = indentation(lines[number - 1])
    for line in reversed(lines[: number - 1]):
        # A signature's closing bracket stands as far left as its `def`.
        if line.strip() and not line.lstrip().startswith((")", "#")) and indentation(line) < depth:
            if found := re.match(r"\s*(?:async )?def (\w+)", line):
                return found[1]
            depth = indentation(line)
    return "<module>"
