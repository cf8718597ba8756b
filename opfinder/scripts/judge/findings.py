"""What a judge says of one call, and the order in which such findings are blamed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import IntEnum
from pathlib import Path
from typing import Any

from opfinder.runtime.places import CallSite
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.log import Trial
from opfinder.scripts.results import Remedy, Site

_MOST_FINDINGS = 100


class Gravity(IntEnum):
    """The culprit is the earliest finding of the gravest kind."""

    SPOILS = 0  # a NaN or an infinity that has reached a result
    RAISES = 1
    UNMASKED = 2  # a NaN that the job may have been about to mask
    WRONG = 3
    LEFT_OVER = 4  # an infinity in a variable
    SUSPECT = 5  # never a culprit


@dataclass(frozen=True)
class Finding:
    """A site, and how much it matters."""

    site: Site
    gravity: Gravity
    inputs: tuple[Path, int] | None = (
        None  # the log and the number of the call whose inputs may have been kept
    )
    is_arithmetic: bool = False  # the fault is in the job's own formula or data, and no kernel's


def site_of(call: CallSite, process: ProcessLog, **said: Any) -> Site:
    """A call of a process as a report shows it, with what is said of it."""
    known = {field.name: getattr(call, field.name) for field in fields(CallSite)}
    return Site(**known, rank=process.rank, **said)


def remedy_of(trials: Iterable[Trial]) -> Remedy | None:
    """The first change that worked."""
    return next((Remedy(trial.change, trial.before, trial.after) for trial in trials if trial.worked), None)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each site: those that matter in the order of their calls, and then the rest by size."""

    def order(finding: Finding) -> tuple[float, ...]:
        site = finding.site
        if finding.gravity is Gravity.SUSPECT:
            return finding.gravity, -(site.error or 0)
        return finding.gravity, site.step, site.call

    first: dict[object, Finding] = {}
    for finding in sorted(findings, key=order):
        first.setdefault(finding.site.identity, finding)
    return list(first.values())[:_MOST_FINDINGS]
