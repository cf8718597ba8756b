"""Turns comparisons and failures into verdicts, and into the reasons for which --check fails."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from opfinder.kernels.results import FAILED, Axis, Comparison, Failure, TargetReport, Verdict, worst_verdict

Pairs = list[tuple[TargetReport, TargetReport]]


def pairs(targets: Sequence[TargetReport], chosen: bool) -> Pairs:
    """Every two of the targets that the user chose; of the default ones, each with the first."""
    available = [target for target in targets if target.available]
    return [(a, b) for a, b in itertools.combinations(available, 2) if chosen or a is available[0]]


def verdicts(comparisons: Sequence[Comparison], axes: Sequence[Axis]) -> dict[Axis, Verdict]:
    return {axis: worst_verdict(c.verdict for c in comparisons if c.axis == axis) for axis in axes}


def overall(by_axis: Mapping[Axis, Verdict], judged: Sequence[Axis]) -> Verdict:
    return worst_verdict(by_axis[axis] for axis in judged)


def missing(targets: Iterable[TargetReport]) -> Iterator[str]:
    return (f"{target.name} is unavailable" for target in targets if not target.available)


def broken(failures: Iterable[Failure]) -> Iterator[str]:
    """Targets that all refuse a dtype agree with each other."""
    return (f"{f.target} {FAILED[f.kind]} {f.dtype}" for f in failures if not f.everywhere)
