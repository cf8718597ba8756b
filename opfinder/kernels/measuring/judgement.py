"""Turns comparisons and failures into verdicts, and into the reasons for which --check fails."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from opfinder.kernels.comparing.case_run import TargetPairs
from opfinder.kernels.results import FAILED, Axis, Comparison, Failure, TargetReport, Verdict, worst_verdict


def target_pairs(targets: Sequence[TargetReport], chosen: bool) -> TargetPairs:
    """Every two of the targets that the user chose; of the default ones, each with the first."""
    available = [target for target in targets if target.available]
    return [(a, b) for a, b in itertools.combinations(available, 2) if chosen or a is available[0]]


def verdicts(comparisons: Sequence[Comparison], axes: Sequence[Axis]) -> dict[Axis, Verdict]:
    """The worst verdict on each axis."""
    return {axis: worst_verdict(c.verdict for c in comparisons if c.axis == axis) for axis in axes}


def missing_targets(targets: Iterable[TargetReport], chosen: bool) -> list[str]:
    """A problem for each unavailable target, if the user asked for it."""
    return [f"{target.name} is unavailable" for target in targets if chosen and not target.available]


def failing_targets(failures: Iterable[Failure]) -> list[str]:
    """A problem for each failure, except where all targets refuse a dtype and so agree."""
    return [f"{f.target} {FAILED[f.kind]} {f.dtype}" for f in failures if not f.everywhere]
