"""Judges a job that ended in an error: which error came first, and whether an operator raised it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from opfinder.runtime.places import describe
from opfinder.scripts.judge.findings import Finding, Gravity, remedy_of, site_of
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.log import Failed, Refused, digest
from opfinder.scripts.results import Ending


class Crash(NamedTuple):
    """How a job ended, with the call to blame or else a note on who raised the error."""

    ending: Ending | None
    finding: Finding | None = None
    note: str | None = None


def explain_crash(ending: Ending | None, processes: Sequence[ProcessLog]) -> Crash:
    """Completes the ending that a launcher saw.

    Of several errors the first counts, since ranks fail in turn.
    """
    failures = [(failed, process) for process in processes for failed in process.all(Failed)]
    if not ending or ending.kind not in ("exit", "exception") or not failures:
        return Crash(ending)
    failed, process = min(failures, key=lambda pair: (not pair[0].refusal, pair[0].time))
    who = "the script" if process.rank is None else f"rank {process.rank}"
    ending = Ending("exception", f"{who} raised {failed.summary}")
    if failed.refusal:
        return Crash(ending, _finding(failed.refusal, process))
    for other in processes:  # a DataLoader raises its worker's error again
        for refused in reversed(other.all(Refused)):
            if other is not process and digest(refused.message) in failed.quotes:
                return Crash(ending, _finding(refused, other))
    site = failed.site
    line = f" at {os.path.basename(site.path)}:{site.line}" if site and site.path else ""
    if failed.is_own:
        return Crash(ending, note=f"No operator raised that error. It is the script's own,{line}.")
    return Crash(
        ending,
        note=f"No operator call was seen to raise that error. It came from code that was called{line}."
        if line
        else None,
    )


def _finding(refused: Refused, process: ProcessLog) -> Finding:
    saver = refused.saved_by
    charge, text = "refuses its operands", refused.rule or ""
    if saver:
        charge = "overwrites a tensor that the backward pass needs"
        step = f", in step {saver.step}," if saver.step != refused.site.step else ""
        text = f"{describe(saver, refused.site)}{step} saved that tensor for {saver.node}."
    elif refused.rule:
        charge = "gets an index that is out of range"
    site = site_of(
        refused.site,
        process,
        kind="raised",
        charge=charge,
        text=text,
        operands=refused.operands,
        rule=refused.message or None,
        remedy=remedy_of(refused.trials),
    )
    return Finding(site, Gravity.RAISES, is_arithmetic=True)
