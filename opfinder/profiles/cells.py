"""Reads the cells of a profiler's table: columns, numbers and times."""

import re

from opfinder.errors import UsageError

_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "\u03bcs": 1.0, "ms": 1e3, "s": 1e6}
_TIME = re.compile(r"([\d.]+) ?(ns|us|\u03bcs|ms|s)")
_NUMBER = re.compile(r"[1-9]\d{0,2}(?:,\d{3}){1,9}(?:\.\d+)?|\d{1,30}(?:\.\d*)?(?:[eE][-+]?\d\d?)?")


def columns(line: str) -> list[str]:
    """The cells of a line whose columns are tabs, or at least two spaces, apart."""
    return re.split(r"\s{2,}|\t", line.strip())


def microseconds(cell: str) -> float:
    """A time with its unit, such as `1.2ms`."""
    found = _TIME.fullmatch(cell)
    return number(found[1]) * _MICROSECONDS[found[2]] if found else number(cell)


def unit(written: str) -> float:
    """The microseconds in one of a unit."""
    name = re.sub(r"sec(?:ond)?", "s", written.strip())
    if name not in _MICROSECONDS:
        raise UsageError(f"the profile has the unit {written[:20]!r}, which is no time; export it again")
    return _MICROSECONDS[name]


def number(cell: str) -> float:
    """A number, which may have commas between its thousands, as Nsight writes it."""
    if not _NUMBER.fullmatch(cell.strip()):
        raise UsageError(
            f"the profile has {cell[:20]!r} in place of a number; give it as the profiler wrote it"
        )
    return float(cell.replace(",", ""))
