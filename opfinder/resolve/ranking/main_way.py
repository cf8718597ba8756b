"""The main way: the steps that the short view shows, from where a call enters to the code that works."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.resolve.linking.steps import Tier, TrailStep
from opfinder.resolve.ranking.arithmetic import arithmetic_below
from opfinder.resolve.ranking.composites import composite_on, likely_work
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.ranking.tail_calls import tail_calls

_KERNEL_ROLES = ("impl", "kernel", "library", "backward")


class ShownWay(NamedTuple):
    steps: list[TrailStep]
    ends_at_composite: bool = False
    runs_kernel: bool = True


def main_way(search: Search) -> list[TrailStep]:
    """From the entry to the best ending, and on to the library call or GPU kernel below it."""
    best = search.best
    if not best or (search.best_score >= UNLIKELY and not _has_likely_operator(search)):
        return tail_calls(search)
    if search.tier == Tier.PLUMBING and search.link_to(best).role == "impl":
        return tail_calls(search, best)
    arithmetic = arithmetic_below(search, best)
    way = search.way_to(arithmetic[0] if arithmetic else search.below_wrapper or best)
    first = next((step for step in way if step.role == "op"), None)
    if first and search.link_to(first).tier != Tier.WORK and not search.is_named(first):
        # A view or a copy made on the way is not the job of code that bears the query's name.
        tail = tail_calls(search)
        if all(step.role != "op" for step in tail) and (
            not search.words.all or any(map(search.is_named, tail[1:]))
        ):
            return tail
    return way


def shown_way(search: Search) -> ShownWay:
    """The main way, cut short where a composite on it calls its operators."""
    way = main_way(search)
    if not runs_kernel(search):
        return ShownWay(way, runs_kernel=False)
    composite = composite_on(search, way) if search.best in way else None
    if not composite or search.tier != Tier.WORK:
        return ShownWay(way)
    if composite not in way:
        way = search.way_to(composite)
    for position in range(way.index(composite), len(way)):
        if any(link.step.role == "op" and link.is_call for link in likely_work(search, way[position])):
            return ShownWay(way[: position + 1], ends_at_composite=True)
    return ShownWay(way)


def runs_kernel(search: Search) -> bool:
    """Whether the main way passes the dispatcher or reaches a device's own code."""
    return any(
        step.is_dispatched
        or step.role in _KERNEL_ROLES
        or (step.device and step.path and "/native/" in step.path)
        for step in main_way(search)
    )


def _has_likely_operator(search: Search) -> bool:
    return any(step.is_dispatched and visit.cost < UNLIKELY for step, visit in search.visits.items())
