"""Names the GPU kernels among which sizes and alignment choose, each with the conditions that pick it."""

from __future__ import annotations

from itertools import pairwise

from opfinder.indexers.facts import Mark
from opfinder.resolve.evaluation.spelling import UNKNOWN, open_conditions
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.name_likeness import name_price
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.values import Surprise

_MOST_RIVALS = 3
OTHERWISE = "otherwise"


def rival_kernels(search: Search, first: TrailStep) -> dict[TrailStep, str]:
    """A GPU kernel, then those that its function may launch instead, each with its conditions as C++.

    Empty if there is no choice, or if the index does not hold what the choice depends on.
    """
    top = search.dispatched_function(search.way_to(first))
    words = search.visits[first].words
    rivals = [
        step
        for step, visit in search.visits.items()
        if step.marks & Mark.GLOBAL and visit.cost < UNLIKELY and _excludes(search, top, first, step)
    ]
    rivals.sort(key=lambda step: search.visits[step].cost + name_price(words, step.name))
    # Kernels under the same conditions run one after the other, so the likeliest stands for them all.
    by_conditions: dict[tuple[str, ...], TrailStep] = {}
    for step in (first, *rivals):
        by_conditions.setdefault(_conditions(search, top, step), step)
    shown = list(by_conditions)[: 1 + _MOST_RIVALS]
    common = set.intersection(*map(set, shown)) - {UNKNOWN}
    texts = {by_conditions[parts]: _joined([part for part in parts if part not in common]) for parts in shown}
    return texts if len(texts) > 1 and set(texts.values()) != {OTHERWISE} else {}


def _conditions(search: Search, top: TrailStep, kernel: TrailStep) -> tuple[str, ...]:
    """The open conditions on the way from a function to a kernel.

    A callee may be called in several places, such as once for each size. Only what they all need counts.
    """
    way = search.way_to(kernel)
    found: list[str] = []
    for caller, callee in pairwise(way[way.index(top) :]):
        frame = search.visits[caller].frame
        calls = [call for call in search.calls(caller, callee) if call.surprise < Surprise.UNUSUAL]
        each = [open_conditions(frame, call) for call in calls] or [[]]
        found += (part for part in each[0] if all(part in other for other in each))
    return tuple(dict.fromkeys(found))


def _joined(parts: list[str]) -> str:
    known = [part for part in parts if part != UNKNOWN]
    return " && ".join([*known, *[UNKNOWN] * (UNKNOWN in parts)]) if known else OTHERWISE


def _excludes(search: Search, top: TrailStep, first: TrailStep, second: TrailStep) -> bool:
    """Whether two kernels are `top`'s own, and their ways part at a branch, so that no run has both."""
    way, other = search.way_to(first), search.way_to(second)
    if top not in other or any(step.is_dispatched for step in other[other.index(top) :]):
        return False
    fork = next((at for at, pair in enumerate(zip(way, other, strict=False)) if pair[0] is not pair[1]), 0)
    taken, rival = search.link_to(way[fork]).site, search.link_to(other[fork]).site
    if not fork or not taken or not rival:
        return False
    frame = search.visits[way[fork - 1]].frame.assuming(taken.guard)
    return frame.truth(rival.guard).holds == Surprise.IMPOSSIBLE
