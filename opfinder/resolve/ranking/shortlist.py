"""Picks, from a settled search, the few steps that do the work."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.ranking.arithmetic import arithmetic_below
from opfinder.resolve.ranking.composites import composite_on, dispatched_function
from opfinder.resolve.ranking.main_way import main_way
from opfinder.resolve.ranking.search import ALTERNATIVES_MARGIN, Search
from opfinder.resolve.words import has_other_dimension

MOST_ANSWERS: Final = 5
_MOST_ARITHMETIC = 2


def shortlist(search: Search) -> list[TrailStep]:
    """The answer for one device, best first."""
    way, best = main_way(search), search.best
    if not best or best not in way:
        return _end_without_kernel(search, way)
    way = search.way_to(best)
    composite = composite_on(search, way)
    lead = [composite] if composite else []
    lead.append(dispatched_function(search, way))
    below = arithmetic_below(search, best)[:_MOST_ARITHMETIC]
    if search.below_wrapper:
        below.append(search.below_wrapper)
    if best.role != "helper" or not (composite or below):
        lead.append(best)
    # The same function for another element type is no other answer.
    distinct: dict[tuple[str, str | None], TrailStep] = {}
    for step in (*lead, *below, *_alternatives(search, way)):
        distinct.setdefault((step.name, step.path), step)
    return list(distinct.values())[:MOST_ANSWERS]


def _end_without_kernel(search: Search, way: list[TrailStep]) -> list[TrailStep]:
    """For code that runs no kernel: the Python that was asked for, and the C++ in which it ends."""
    python = [step for step in way if step.role == "python"]
    defined = [step for step in python if step.definition]
    end = [step for step in way[-1:] if step.role not in ("python", "op", "stub", "backward")]
    end = [step for step in end if step.path and not step.generated]
    if python and end and not search.is_named(end[0]):  # only a part of the job
        end = [step for step in way if search.link_to(step).role == "binding" and search.is_named(step)][:1]
    return (defined[:1] + end) or python[:1]


def _alternatives(search: Search, way: list[TrailStep]) -> Iterator[TrailStep]:
    """The kernels of the ways that fork off the best one and cost little more."""
    for score, step in sorted(search.endings, key=lambda ending: ending.score):
        other = search.way_to(step)
        fork = next((above for above in reversed(other) if above in way), other[0])
        is_near = score <= search.best_score + ALTERNATIVES_MARGIN * search.visits[fork].share
        if is_near and step not in way and way[-1] not in other:
            kernel = dispatched_function(search, other)
            if not has_other_dimension(search.words.name, kernel.name):
                yield kernel
