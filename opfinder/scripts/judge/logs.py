"""Reads the logs that a launch has left in a folder."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from opfinder import __version__
from opfinder.errors import UsageError
from opfinder.scripts import log
from opfinder.scripts.log import LAUNCH_LOG, LOG_FORMAT, LOG_SUFFIX, RECORDS, Counts, Launch, Record

RecordT = TypeVar("RecordT", bound=Record)


@dataclass(eq=False)
class ProcessLog:
    """The records of one process, in order."""

    records: list[Record]
    path: Path = Path()
    rank: int | None = None  # its own, or that of the process that started it

    def all(self, kind: type[RecordT]) -> list[RecordT]:
        """The records of one kind."""
        return [record for record in self.records if isinstance(record, kind)]

    def last(self, kind: type[RecordT]) -> RecordT | None:
        """The latest record of one kind."""
        return next((record for record in reversed(self.records) if isinstance(record, kind)), None)

    @property
    def counts(self) -> Counts:
        """The latest totals."""
        return self.last(Counts) or Counts()

    @property
    def calls(self) -> int:
        """How many calls it made. One that was killed has logged its progress more often than its totals."""
        progress = self.last(log.Progress)
        return max(self.counts.calls, progress.calls if progress else 0)

    @property
    def steps(self) -> int:
        """In how many steps it made calls."""
        progress = self.last(log.Progress)
        return max(self.counts.steps, progress.step + 1 if progress else 0)


@dataclass
class LaunchLogs:
    """The logs of one command on one machine. It gives each process its rank."""

    launch: Launch
    processes: list[ProcessLog] = field(default_factory=list)

    def __post_init__(self) -> None:
        ranks: dict[int, int | None] = {}
        for process in self.processes:
            started, joined = process.last(log.Started), process.last(log.Joined)
            process.rank = joined.rank if joined else ranks.get(started.parent) if started else None
            if started:
                ranks[started.pid] = process.rank


def read_processes(folder: Path) -> list[ProcessLog]:
    """The logs of a launch's processes, in the order in which they started."""
    logs = [ProcessLog(list(_records(path)), path) for path in folder.glob(f"[0-9]*{LOG_SUFFIX}")]
    return sorted((one for one in logs if one.records), key=lambda one: one.records[0].time)


def read_launches(folders: Iterable[Path]) -> list[LaunchLogs]:
    """The launches in folders that `--logs` wrote. Raises UsageError."""
    files: dict[Path, None] = {}
    for folder in folders:
        found = sorted(folder.resolve().rglob(LAUNCH_LOG))
        if not found:
            raise UsageError(f"{folder} holds no logs of a job; run the job with --logs {folder}")
        files.update(dict.fromkeys(found))
    launches = [LaunchLogs(_launch_record(file), read_processes(file.parent)) for file in files]
    _check_one_job(launches)
    return launches


def _launch_record(file: Path) -> Launch:
    """The last one, since a launch writes one as it starts and another as it ends."""
    launches = [record for record in _records(file) if isinstance(record, Launch)]
    if not launches:
        raise UsageError(f"{file} is empty; copy the logs again")
    return launches[-1]


def _check_one_job(launches: Sequence[LaunchLogs]) -> None:
    ranks = [{process.rank for process in one.processes if process.calls} - {None} for one in launches]
    is_repeated = sum(map(len, ranks)) > len(set().union(*ranks))
    if is_repeated or len({(one.launch.devices, one.launch.nan_only) for one in launches}) > 1:
        raise UsageError("these logs are of more than one run; give each run its own folder for --logs")


def _records(path: Path) -> Iterator[Record]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.endswith(b"\n"):  # its process was killed in the middle of it
                return
            try:
                fields = json.loads(line)
                if fields.get("format", 0) > LOG_FORMAT:
                    raise UsageError(f"{path} is newer than opfinder {__version__}; upgrade opfinder")
                yield msgspec.convert(fields, RECORDS[fields["record"]])
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                raise UsageError(f"{path} is damaged at line {number}; copy the logs again") from None
