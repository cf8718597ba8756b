"""Reads profiles that are tables: that of `key_averages()`, and the CSV of Nsight Systems or Compute."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence

from opfinder.errors import UsageError
from opfinder.profiles.timings import Timings

_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "\u03bcs": 1.0, "ms": 1e3, "s": 1e6}
_TIME = re.compile(r"([\d.]+) ?(ns|us|\u03bcs|ms|s)")
_DEVICE_TIME = re.compile(r"Self (?!CPU)[A-Z]+")
_NSYS_TIME = re.compile(r"(?:Total Time|Duration) ?\((\w+)\)")
_NSYS_NAMES = ("Name", "Kernel Name", "Operation")
_NSYS_COUNTS = ("Instances", "Count", "Num Calls")
_NCU_TIMES = ("gpu__time_duration.sum", "Duration")
# A table gives a kernel's time twice: in its own row, and in that of the operator that launched it.
_LAUNCHES = re.compile(r"\w+::\w+$|\w+Backward\d*$|autograd::|ProfilerStep|Optimizer\.")


def read_table(text: str) -> Timings | None:
    """None if the text has no heading of a known table."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if "Self CPU" in line and "Name" in line:
            return _key_averages(_columns(line), lines[number + 1 :])
        heading = next(csv.reader([line]), []) if "," in line and "Name" in line else []
        if "Metric Name" in heading or any(name in heading for name in _NCU_TIMES):
            return _ncu(csv.DictReader(lines[number:]))
        if time := next(filter(None, map(_NSYS_TIME.fullmatch, heading)), None):
            return _nsys(csv.DictReader(lines[number:]), time[0], time[1])
    return None


def _columns(line: str) -> list[str]:
    return re.split(r" {2,}|\t", line.strip())


def _key_averages(heading: Sequence[str], lines: Sequence[str]) -> Timings:
    rows = list(_rows(heading, lines))
    column = next(filter(_DEVICE_TIME.fullmatch, heading), "")
    on_device = [row for row in rows if column and _time(row[column])]
    kernels = [row for row in on_device if not _time(row["Self CPU"]) and not _LAUNCHES.match(row["Name"])]
    timings = Timings("device" if on_device else "cpu")
    for row in kernels or on_device or rows:
        calls = int(_number(row.get("# of Calls", "1")))
        timings.add(row["Name"], _time(row[column if on_device else "Self CPU"]), calls)
    return timings


def _rows(heading: Sequence[str], lines: Sequence[str]) -> Iterator[dict[str, str]]:
    if "Self CPU" not in heading:
        raise UsageError("the table has no column Self CPU; paste it with its columns two spaces apart")
    for line in lines:
        cells = _columns(line)
        if not line.strip("- ") or re.match(r"\s*Self \w+ time total", line) or cells == heading:
            continue
        if len(cells) <= heading.index("Self CPU") or not cells[1].endswith("%"):
            if "%" in line:
                raise UsageError(
                    f"cannot read the row {line.strip()[:60]!r}; paste the table without wrapping it"
                )
            continue
        yield dict(zip(heading, [*cells, *["0"] * len(heading)], strict=False))


def _nsys(rows: Iterator[Mapping[str, str]], column: str, unit: str) -> Timings:
    timings = Timings("device")
    for row in rows:
        name = next((row[key] for key in _NSYS_NAMES if row.get(key)), "")
        if name and row[column] != column:  # several reports may follow each other
            calls = next((row[key] for key in _NSYS_COUNTS if row.get(key)), "1")
            timings.add(name, _number(row[column]) * _unit(unit), int(_number(calls)))
    return timings


def _ncu(rows: Iterator[Mapping[str, str]]) -> Timings:
    """A row for each metric of each launch, or with `--page raw` a row of units and one for each launch."""
    timings, unit = Timings("device"), "ns"
    for row in rows:
        name, in_column = row.get("Kernel Name"), next((row[key] for key in _NCU_TIMES if row.get(key)), "")
        if name and row.get("Metric Name") in _NCU_TIMES:
            timings.add(name, _number(row["Metric Value"]) * _unit(row["Metric Unit"]))
        elif name and in_column:
            timings.add(name, _number(in_column) * _unit(unit))
        elif in_column:
            unit = in_column
    return timings


def _time(cell: str) -> float:
    if not (found := _TIME.fullmatch(cell)):
        return _number(cell)
    return _number(found[1]) * _MICROSECONDS[found[2]]


def _unit(written: str) -> float:
    unit = written.replace("second", "s")
    if unit not in _MICROSECONDS:
        raise UsageError(f"the profile has the unit {written[:20]!r}, which is no time; export it again")
    return _MICROSECONDS[unit]


def _number(cell: str | None) -> float:
    """With commas between its thousands, as Nsight writes it."""
    if not cell or not re.fullmatch(
        r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d*)?(?:e[-+]?\d\d?)?", cell.strip()
    ):
        raise UsageError(f"the profile has {(cell or '')[:20]!r} in place of a number; export it again")
    return float(cell.replace(",", ""))
