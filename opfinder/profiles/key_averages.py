"""Reads the table that `profiler.key_averages().table()` prints."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opfinder.errors import UsageError
from opfinder.profiles.cells import columns, microseconds, number
from opfinder.profiles.timings import Timings
from opfinder.resolve.queries.kernel_names import kernel_family
from opfinder.support.log_prefixes import log_lines

_HEADING = r"\bName\s+Self CPU"
_DEVICE_TIME = re.compile(r"Self (?!CPU)[A-Z]+")
_TOTAL = re.compile(r"Self (\w+) time total: *(\S+)")
_OPERATOR = re.compile(r"\w+::[\w.]+$|\w+Backward\d*$|autograd::")
# The labels that PyTorch itself records. Each has a row on the device too, which spans its kernels.
_ANNOTATION = re.compile(
    r"ProfilerStep|Optimizer\.|Torch-Compiled|CompiledF|## |nccl:|FSDP::|\w+Parallel\.|enumerate\(|\w+\.py\("
)
_ROUNDING = 1.002  # a table's times have at least four digits


class _Row(NamedTuple):
    name: str
    cpu: float
    device: float
    calls: int
    is_on_host: bool  # an operator, a label or a call of the runtime
    shares: tuple[float, float]  # of the CPU's total and of the device's, in percent


class _Table(NamedTuple):
    rows: list[_Row]
    totals: dict[str, float]  # as its last lines give them, by `cpu` or `device`


def read_key_averages(lines: Sequence[str]) -> Timings | None:
    """None if the text has no such table."""
    tables = list(_tables(lines))
    if not tables:
        return None
    # One profile is often printed twice, sorted by time and by memory. Each name counts once.
    same = [table for table in tables if table.totals == tables[0].totals]
    rows: list[_Row] = []
    for table in same:
        seen = {(row.name, row.is_on_host) for row in rows}
        rows += [row for row in table.rows if (row.name, row.is_on_host) not in seen]
    timings = _device_times(rows, tables[0]) or _cpu_times(rows, tables[0])
    if len(same) < len(tables):
        timings.notes.append("the text holds tables of several profiles; this is the first")
    listed = sum(timing.microseconds for timing in timings.rows.values())
    if timings.stated_total > listed * _ROUNDING:
        share = 100 * listed / timings.stated_total
        timings.notes.append(f"the table's rows hold {share:.0f}% of its total; row_limit=-1 prints them all")
    elif timings.stated_total * _ROUNDING >= listed and not tables[0].totals.get(timings.clock):
        timings.stated_total = 0
    return timings


def _cpu_times(rows: Sequence[_Row], table: _Table) -> Timings:
    timings = Timings("cpu")
    timings.stated_total = table.totals.get("cpu") or _total_by_share(
        [(row.cpu, row.shares[0]) for row in rows]
    )
    has_launches = any(re.match(r"(?:cuda?|hip)\w*Launch", row.name) for row in rows)
    for row in rows:
        timings.add(row.name, row.cpu, row.calls).uses_gpu = has_launches
    if has_launches:
        timings.notes.append("the job launched GPU kernels, but the table does not time them")
    return timings


def _device_times(rows: Sequence[_Row], table: _Table) -> Timings | None:
    """A kernel's time stands in its own row, in its operator's, and in that of any label around it."""
    timed = [row for row in rows if row.device]
    if not timed:
        return None
    timings = Timings("device")
    total = table.totals.get("device") or _total_by_share([(row.device, row.shares[1]) for row in timed])
    on_host = {row.name for row in rows if row.is_on_host}
    unlabelled = [row for row in timed if not _ANNOTATION.match(row.name)]
    operators = [row for row in unlabelled if row.is_on_host and _OPERATOR.match(row.name)]
    kernels = [
        row for row in unlabelled if not row.is_on_host and (row.name not in on_host or _is_kernel(row))
    ]
    for row in sorted(kernels, key=lambda row: -row.device):  # a label whose other row was cut off
        others = max(_sum(kernels) - row.device, _sum(operators) * (row.device * _ROUNDING >= total))
        if total and not _is_kernel(row) and others + row.device > total * _ROUNDING and others != row.device:
            kernels.remove(row)
    if 2 * _sum(kernels) < _sum(operators):
        kernels = operators
        timings.notes.append("most kernels have no row, so each operator stands for those that it launched")
    for row in kernels:
        timings.add(row.name, row.device, row.calls)
    if not kernels:
        raise UsageError("the table has only labels, and no kernel or operator; print it with row_limit=-1")
    timings.stated_total = total
    return timings


def _sum(rows: Sequence[_Row]) -> float:
    return sum(row.device for row in rows)


def _is_kernel(row: _Row) -> bool:
    """Whether the name alone shows that a row is no label of the user's."""
    return bool(re.match(r"void |_Z|triton_|.*::\w+[<(]", row.name) or kernel_family(row.name))


def _total_by_share(pairs: Sequence[tuple[float, float]]) -> float:
    """The total of a table that was pasted without its last lines."""
    time, share = max(pairs, default=(0, 0))
    return 100 * time / share if share else 0


def _tables(lines: Sequence[str]) -> Iterator[_Table]:
    """Each process's tables, since several ranks may print theirs at once."""
    latest: dict[str, tuple[list[str], _Table]] = {}
    for line in log_lines(lines, rf"{_HEADING}|Self \w+ time total"):
        if re.search(_HEADING, line.text):
            latest[line.stream] = (columns(line.text), table := _Table([], {}))
            yield table
        elif opened := latest.get(line.stream) or next(reversed(latest.values()), None):
            heading, table = opened
            if total := _TOTAL.search(line.text):
                table.totals["cpu" if total[1] == "CPU" else "device"] = microseconds(total[2])
            elif not table.totals and re.search(r"\d%", line.text):
                table.rows.append(_row(heading, line.text))


def _row(heading: list[str], line: str) -> _Row:
    if "Self CPU" not in heading:
        raise UsageError("the table has no column Self CPU; paste it with its columns two spaces apart")
    device = next(filter(_DEVICE_TIME.fullmatch, heading), "")
    cells = dict(zip(heading, columns(line), strict=False))
    needed = {"Name", "Self CPU", device, "# of Calls"} & set(heading)
    if not needed <= set(cells) or not cells[heading[1]].endswith("%") or "Name" not in cells:
        raise UsageError(f"cannot read the row {line.strip()[:60]!r}; paste the table without wrapping it")
    cpu = microseconds(cells["Self CPU"])
    is_on_host = cpu or microseconds(cells.get("CPU total", "0")) or _OPERATOR.match(cells["Name"])
    cpu_share, device_share = (
        number(cells.get(f"{name} %", "0").rstrip("%")) for name in ("Self CPU", device)
    )
    return _Row(
        cells["Name"],
        cpu,
        microseconds(cells[device]) if device else 0,
        int(number(cells.get("# of Calls", "1"))),
        bool(is_on_host),
        (cpu_share, device_share),
    )
