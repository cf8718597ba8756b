"""Reads the names out of a mangled C++ symbol, by the Itanium ABI that Linux and macOS use.

Only names matter here, not types, so this also reads a symbol that a profiler has cut short. gdb's own
Python loads it, where no library can be had.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_LENGTH = re.compile(r"L?([1-9]\d{0,3})(?=[A-Za-z_])")
_LENGTH_AMONG_TYPES = re.compile(r"([1-9]\d{0,3})(?=[A-Za-z_]{2})")
_OPENING = re.compile(r"_Z(?:NK?)?")
_ANONYMOUS = "_GLOBAL__N_"


def qualified_name(symbol: str) -> tuple[str, ...]:
    """The namespaces and name of the symbol itself. A C symbol is its own name."""
    opening = _OPENING.match(symbol)
    if not opening:
        return (symbol,)
    names = list(_names(symbol, opening.end(), adjacent=True))
    if "N" not in opening[0]:  # outside any namespace, the types of the parameters follow at once
        del names[1:]
    return tuple("(anonymous namespace)" if name.startswith(_ANONYMOUS) else name for name in names)


def mentioned_names(symbol: str) -> tuple[str, ...]:
    """Every name in the symbol, those of its template and call arguments too, outermost first."""
    return tuple(_names(symbol, 0, adjacent=False))


def _names(symbol: str, position: int, adjacent: bool) -> Iterator[str]:
    """Each name follows its length. `adjacent` stops at the first thing that is no name."""
    find = _LENGTH.match if adjacent else _LENGTH_AMONG_TYPES.search
    while length := find(symbol, position):
        position = length.end() + int(length[1])
        yield symbol[length.end() : position]
