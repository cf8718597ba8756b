"""Finds a traceback's frame in the source at hand by the code that it quotes, since line numbers move."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opfinder.resolve.queries.reports import Location
from opfinder.support.pasted import indentation


def quoted_lines(frame: Location, lines: Sequence[str]) -> list[int]:
    """The lines that have a frame's code in a function of its name, the nearest first."""
    same = [
        number
        for number, line in enumerate(lines, 1)
        if frame.code and line.strip() == frame.code and _function_around(lines, number) == frame.function
    ]
    return [frame.line] if frame.line in same else sorted(same, key=lambda number: abs(number - frame.line))


def _function_around(lines: Sequence[str], number: int) -> str:
    depth = indentation(lines[number - 1])
    for line in reversed(lines[: number - 1]):
        # A signature's closing bracket stands as far left as its `def`.
        if line.strip() and not line.lstrip().startswith((")", "#")) and indentation(line) < depth:
            if found := re.match(r"\s*(?:async )?def (\w+)", line):
                return found[1]
            depth = indentation(line)
    return "<module>"
