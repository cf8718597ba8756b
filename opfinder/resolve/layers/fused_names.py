"""Reads the operators out of the name of a kernel that Inductor generated."""

from __future__ import annotations

import re
from collections.abc import Callable

# Left uncompiled, since few queries have such a name.
_FUSED = (
    r"(?:graph_\d+_)?(?:triton_[a-z]{3}|cpp|mps)_fused_(\w{1,1000}?)"
    r"(?:_\d+(?:_0d[\dcde]*)?\b|_?[a-z\d]*\.\.\.)"  # its number, an older Triton's suffix, or a table's cut
)
_LONGEST_NAME = 10  # in words


def fused_name(text: str) -> str | None:
    """The name of a generated kernel that a text starts with, as a profiler's row does."""
    match = re.match(_FUSED, text.strip().strip("`'\"")) if "_fused_" in text else None
    return match[0] if match else None


def fused_operators(name: str, is_operator: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """The operators in `triton_poi_fused_add_relu_0`, and the words that belong to none.

    The name joins them with underscores, which they also hold, so this takes the reading with the fewest
    left-over words, and then the fewest operators.
    """
    match = re.fullmatch(_FUSED, name)
    words = match[1].split("_") if match else []
    best: list[tuple[list[str], list[str]]] = [([], [])]  # for each number of words that are read
    for stop in range(1, len(words) + 1):
        operators, unknown = best[-1]
        readings = [(operators, [*unknown, words[stop - 1]])]
        for start in range(max(stop - _LONGEST_NAME, 0), stop):
            candidate = "_".join(words[start:stop])
            if words[stop - 1] and is_operator(candidate):  # nothing works in place after functionalization
                readings.append(([*best[start][0], candidate], best[start][1]))
        best.append(min(readings, key=lambda reading: (len(reading[1]), len(reading[0]))))
    operators, unknown = best[-1]
    return operators, [word for word in unknown if word]
