"""Judges what was not seen or not compared. Any such gap keeps a job from passing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opfinder.runtime.settings import AUTOCAST
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.judge.ranks import missing_ranks
from opfinder.scripts.log import Ended, Failed, Launch, Progress, Remark
from opfinder.scripts.options import CheckOptions

_MOST_LISTED = 8


def gaps_of(
    launch: Launch, options: CheckOptions, processes: Sequence[ProcessLog], has_ended_well: bool
) -> Iterator[str]:
    """The gaps of a job. Each setting and each filter must be seen to have had an effect."""
    if ranks := missing_ranks(processes):
        listed = ", ".join(map(str, ranks[:_MOST_LISTED])) + (
            " and more" if len(ranks) > _MOST_LISTED else ""
        )
        yield f"there is no log of rank {listed}; run each machine with --logs, and --judge them together"
    for process in processes:
        yield from (remark.text for remark in process.all(Remark) if remark.kind == "gap")
        if has_ended_well:
            yield from _lost_work(process)
    counts = [process.counts for process in processes]
    if not any(process.calls for process in processes):
        yield (
            "the script called no operator"
            if processes
            else "no Python process of the job was seen to import torch"
        )
    elif has_ended_well:
        if launch.is_filtered and not launch.nan_only and not any(one.selected for one in counts):
            yield "--module and --steps select no call"
        elif options.backend and not any(one.compared for one in counts):
            yield "nothing was compiled: it takes a module, or a function that the script compiles"
        if options.host.settings.get(AUTOCAST) and not any(one.narrow for one in counts):
            yield f"no call ran under the autocast of {options.host.name}"


def _lost_work(process: ProcessLog) -> Iterator[str]:
    for failed in process.all(Failed):
        if failed.is_contained:
            yield f"a thread or child process raised {failed.summary}"
    if not process.last(Ended) and any(progress.is_behind for progress in process.all(Progress)):
        yield "a process was killed before its last statistics were read from the device"


def unseen_of(processes: Sequence[ProcessLog]) -> Iterator[str]:
    """The work whose operators were not counted."""
    for process in processes:
        yield from (remark.text for remark in process.all(Remark) if remark.kind == "unseen")
        if process.calls and not process.last(Ended):
            yield "the last calls of a process that did not end by itself"
    if missing_ranks(processes):
        yield "the ranks on other machines"
