"""Picks, from a settled search, the few steps that do the work."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, NamedTuple

from opfinder.indexers.facts import Mark
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.ranking.arithmetic import arithmetic_below
from opfinder.resolve.ranking.composites import composite_on, main_operators
from opfinder.resolve.ranking.main_way import main_way
from opfinder.resolve.ranking.rivals import rival_kernels
from opfinder.resolve.ranking.search import ALTERNATIVES_MARGIN, Search
from opfinder.resolve.words import has_other_dimension

MOST_ANSWERS: Final = 5
_MOST_ARITHMETIC = 2


class Hit(NamedTuple):
    """One step of a device's answer, with the search that reached it."""

    search: Search
    step: TrailStep
    condition: str = ""  # that picks this GPU kernel among several
    part: TrailStep | None = None  # the operator that it computes for a composite


def shortlist(search: Search) -> list[Hit]:
    """The answer for one device, best first."""
    way, best = main_way(search), search.best
    if not best or best not in way:
        return [Hit(search, step) for step in _end_without_kernel(search, way)]
    way = search.way_to(best)
    composite = composite_on(search, way)
    lead = [*_kernels_of_parts(search, way, composite), Hit(search, composite)] if composite else []
    # The same function for another element type is no other answer.
    distinct: dict[tuple[str, str | None], Hit] = {}
    alternatives = (Hit(search, step) for step in _alternatives(search, way))
    for hit in (*lead, *_kernels(search, way, is_part=bool(composite)), *alternatives):
        distinct.setdefault((hit.step.name, hit.step.path), hit)
    return list(distinct.values())[:MOST_ANSWERS]


def _kernels(search: Search, way: list[TrailStep], is_part: bool) -> list[Hit]:
    """The function that the dispatcher chose on the best way, and then the code below it that computes."""
    best = way[-1]
    below = arithmetic_below(search, best)[:_MOST_ARITHMETIC]
    if search.below_wrapper:
        below.append(search.below_wrapper)
    steps = [search.dispatched_function(way)]
    if best.role != "helper" or not (is_part or below):
        steps.append(best)
    if way[-2:-1] and way[-2].generated and way[-2].device == "cuda":
        steps.append(way[-2])  # the functor that is generated around a ufunc, which profilers name
    steps = list(dict.fromkeys([*steps, *below]))
    launched = steps[1] if steps[1:] and steps[1].marks & Mark.GLOBAL and not is_part else None
    rivals = rival_kernels(search, launched) if launched else {}
    steps[2:] = dict.fromkeys([*list(rivals)[1:], *steps[2:]])
    return [Hit(search, step, rivals.get(step, "")) for step in steps]


def _kernels_of_parts(search: Search, way: list[TrailStep], composite: TrailStep) -> list[Hit]:
    """The kernels of a composite's main operators, with room left in the answer for the composite."""
    calls = main_operators(search, way, composite)
    hits: list[Hit] = []
    for caller, operator in calls:
        inner = search.of_callee(caller, operator)
        if not inner.best or not inner.found_work or composite_on(inner, inner.way_to(inner.best)):
            return []  # no one kernel stands for this part
        is_gpu = inner.best.device not in ("", "cpu")
        room = min((MOST_ANSWERS - 1) // len(calls), 2) if is_gpu else 1
        kernels = _kernels(inner, inner.way_to(inner.best), is_part=True)
        hits += (hit._replace(part=operator) for hit in kernels[:room])
    return hits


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
            kernel = search.dispatched_function(other)
            if not has_other_dimension(search.words.name, kernel.name):
                yield kernel
