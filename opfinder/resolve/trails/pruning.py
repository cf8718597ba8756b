"""Decides which of the steps that a search visited belong in the trail."""

from __future__ import annotations

from collections.abc import Container

from opfinder.aten.value_kinds import FLOAT, UNKNOWN
from opfinder.indexers.facts import Mark, Use
from opfinder.resolve.linking.steps import Tier, TrailStep
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.main_way import runs_kernel
from opfinder.resolve.ranking.search import Search

_DEEPEST_PLUMBING = 5
_DEEPEST_PART = 7
_WORKING = Mark.LOOPS | Mark.GLOBAL | Mark.FUNCTOR | Mark.JITERATOR


def steps_in_trail(search: Search, expanded: Container[TrailStep], way: list[TrailStep]) -> set[TrailStep]:
    """The main way, the steps that do work, operators that an earlier tree expanded, and their callers."""
    callers: dict[TrailStep, list[TrailStep]] = {}
    for step, followed in search.followed.items():
        for _, link in followed:
            callers.setdefault(link.step, []).append(step)
    pending = [
        step for step in search.visits if _is_work(search, step) or (step in expanded and step.role == "op")
    ]
    pending += way
    if not runs_kernel(search):  # then the work is in ordinary functions
        pending += (step for step in search.visits if _is_likely_part(search, step))
    kept = set(pending)
    while pending:
        for caller in callers.get(pending.pop(), ()):
            if caller not in kept:
                kept.add(caller)
                pending.append(caller)
    return kept


def _is_work(search: Search, step: TrailStep) -> bool:
    visit = search.visits[step]
    link, parent = visit.link, visit.parent
    if link.role or step.role in ("library", "meta", "backward") or step.marks & _WORKING or parent is None:
        return True
    if parent.role == "binding" and not link.is_call:  # what pybind11 binds
        return True
    if step.is_dispatched:
        return search.visits[parent].parent is None  # elsewhere, one with no kernel here is another device's
    if link.flags & Use.ELEMENT and link.tier == Tier.WORK and parent.marks & _WORKING:
        return step.function is not None and step.function.returns in (UNKNOWN, FLOAT)  # a loop's arithmetic
    # When plumbing is what was asked for, its helpers are the answer.
    if search.tier != Tier.PLUMBING or visit.cost >= UNLIKELY:
        return False
    return _depth_below_dispatch(search, step) <= _DEEPEST_PLUMBING


def _is_likely_part(search: Search, step: TrailStep) -> bool:
    visit = search.visits[step]
    is_likely = visit.cost < UNLIKELY and visit.link.tier == Tier.WORK and not visit.link.is_guess
    return is_likely and len(search.way_to(step)) <= _DEEPEST_PART


def _depth_below_dispatch(search: Search, step: TrailStep) -> int:
    way = search.way_to(step)
    return next(
        (depth for depth, above in enumerate(reversed(way)) if search.link_to(above).role), len(way) - 1
    )
