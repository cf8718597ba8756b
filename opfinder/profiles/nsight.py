"""Reads the reports of Nsight Systems, as text or CSV, and the CSV of Nsight Compute."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opfinder.errors import UsageError
from opfinder.profiles.cells import columns, number, unit
from opfinder.profiles.timings import Timings

_NSYS_TIME = re.compile(r"(?:total time|duration) ?\((\w+)\)")
_NAMES = ("kernel name", "name", "operation")
_COUNTS = ("instances", "count", "operations")
# The columns of reports on the host's calls, on NVTX ranges and on sizes.
_NOT_DEVICE_TIME = {"num calls", "range", "nvtx range", "result", "tid", "style", "total (mb)"}
_NCU_TIMES = ("gpu__time_duration.sum", "duration")
_BETWEEN_REPORTS = re.compile(
    r"\s*(?:Processing|Generat|SKIPPED|NOTICE|Using |Running |\*\* |\[\d+/\d+\]|==\w+==)"
)
_LONGEST_HEADING = 2**16


class _Report(NamedTuple):
    heading: list[str]  # in lower case
    separator: str  # empty for columns of text
    lines: list[str]

    def rows(self) -> Iterator[dict[str, str]]:
        rule = self.lines[0] if self.lines and not self.lines[0].strip("- ") else ""
        for line in self.lines[bool(rule) :]:
            cells = _cells(line, self.separator)
            if rule and len(cells) != len(self.heading):  # some cells are blank
                starts = [dashes.start() for dashes in re.finditer("-+", rule)]
                cells = [
                    line[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)
                ]
            while len(cells) > len(self.heading) and not cells[-1]:
                cells.pop()
            if len(cells) == len(self.heading):
                yield dict(zip(self.heading, cells, strict=True))
            elif re.match(r'[\s"]*\d', line):
                raise UsageError(
                    f"the row {line.strip()[:60]!r} does not have {len(self.heading)} cells; "
                    "give the file as Nsight wrote it"
                )


def read_nsight(lines: Sequence[str]) -> Timings | None:
    """None if the text has no heading of a report. A kernel that several reports list counts once."""
    reports = list(_reports(lines))
    timings = Timings("device")
    for report in reports:
        if not _NOT_DEVICE_TIME & set(report.heading):
            is_ncu = "metric name" in report.heading or set(_NCU_TIMES) & set(report.heading)
            known = {timing.name for timing in timings.rows.values()}
            for name, time, calls in _ncu(report) if is_ncu else _nsys(report):
                if name not in known:
                    timings.add(name, time, calls)
    if reports and not timings.rows:
        raise UsageError(
            "these reports time no work on the GPU; use: nsys stats --report cuda_gpu_kern_sum, "
            "or ncu --csv --metrics gpu__time_duration.sum"
        )
    return timings if reports else None


def _reports(lines: Sequence[str]) -> Iterator[_Report]:
    report = None
    for line in lines:
        if heading := _heading(line):
            yield (report := heading)
        elif _BETWEEN_REPORTS.match(line):
            report = None
        elif report and line.strip(' \t,;"'):
            report.lines.append(line)


def _heading(line: str) -> _Report | None:
    if len(line) > _LONGEST_HEADING or not re.search(r"(?i)total|duration|metric name", line):
        return None
    for separator in (",", ";", "\t", ""):
        cells = [cell.lower() for cell in _cells(line, separator)]
        has_time = any(map(_NSYS_TIME.fullmatch, cells)) or {"metric name", "total (mb)", *_NCU_TIMES} & {
            *cells
        }
        if has_time and {*_NAMES, *_NOT_DEVICE_TIME} & {*cells} and "metric value" not in cells[:1]:
            return _Report(cells, separator, [])
    return None


def _cells(line: str, separator: str) -> list[str]:
    if not separator:
        return columns(line)
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise UsageError(f"cannot read the line {line[:40]!r} as CSV ({error})") from None


def _nsys(report: _Report) -> Iterator[tuple[str, float, int]]:
    time = next(filter(None, map(_NSYS_TIME.fullmatch, report.heading)))
    for row in report.rows():
        if row.get("category", "").upper() not in ("CUDA_API", "OSRT", "NVTX"):
            calls = next((row[key] for key in _COUNTS if key in row), "1")
            yield _name(row), number(row[time[0]]) * unit(time[1]), int(number(calls))


def _ncu(report: _Report) -> Iterator[tuple[str, float, int]]:
    """A row for each metric of each launch, or with `--page raw` a row of units and one for each launch."""
    column = next((key for key in _NCU_TIMES if key in report.heading), "")
    if not column and (lacking := {"metric unit", "metric value"} - set(report.heading)):
        raise UsageError(f"the CSV has no column {min(lacking).title()}; give the whole output of ncu --csv")
    written_unit, launches = "ns", set()
    for position, row in enumerate(report.rows()):
        if column and not row.get("kernel name"):
            written_unit = row[column]
        elif column:
            yield _name(row), number(row[column]) * unit(written_unit), 1
        elif row["metric name"].lower() in _NCU_TIMES and (launch := row.get("id", position)) not in launches:
            launches.add(launch)  # a launch may have its time under both names
            yield _name(row), number(row["metric value"]) * unit(row["metric unit"]), 1


def _name(row: dict[str, str]) -> str:
    if not (name := next((row[key] for key in _NAMES if row.get(key)), "")):
        raise UsageError("a row of the profile has a time and no name; give the file as Nsight wrote it")
    return name
