"""Picks, from a settled search, the few steps that do the work."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.aten.names import base_name
from opfinder.aten.schema import parse_schema
from opfinder.indexers.facts import Mark, OperatorEntry, Use
from opfinder.resolve.linking.libraries import is_auxiliary
from opfinder.resolve.linking.steps import Link, Step, Tier
from opfinder.resolve.linking.words import has_other_dimension, shared_words, strangeness, words_of
from opfinder.resolve.ranking.search import ALTERNATIVES_MARGIN, UNLIKELY, Search, makes_the_result
from opfinder.resolve.ranking.tail_calls import tail_calls

MOST = 5
_DEEPEST = 8
_FUNCTOR = Mark.FUNCTOR | Mark.JITERATOR
_MOST_FUNCTORS = 2  # with more to pick from, the source does not say which one an ordinary call gets


def main_way(search: Search) -> list[Step]:
    """From the entry to the best ending, and on to the library call or GPU kernel below it."""
    if not search.best or (search.best_score >= UNLIKELY and not _has_operator(search)):
        return tail_calls(search)
    if search.tier == Tier.PLUMBING and search.visits[search.best].link.role == "impl":
        return tail_calls(search, search.best)
    way = search.way_to([*_arithmetic_below(search, search.best), search.deeper or search.best][0])
    first = next((step for step in way if step.role == "op"), None)
    if first and search.visits[first].link.tier and not search.is_named(first):
        # A view or a copy made on the way is not the job of code that bears the query's name.
        tail = tail_calls(search)
        ends_in_view = (
            way[0].role == "binding" and search.visits[search.best].link.role == "impl" and len(tail) > 2
        )
        if all(step.role != "op" for step in tail) and (ends_in_view or any(map(search.is_named, tail[1:]))):
            return tail
    return way


def shown_way(search: Search) -> tuple[list[Step], bool]:
    """The main way, and whether it stops at a composite: no one of its operators can stand for the rest."""
    way = main_way(search)
    found = composite(search, way) if search.best in way else []
    if not found or search.tier:
        return way, False
    way = way if found[0] in way else search.way_to(found[0])
    for position in range(way.index(found[0]), len(way)):
        if any(link.step.role == "op" and link.line for link in _likely_work(search, way[position])):
            return way[: position + 1], True
    return way, False


def shortlist(search: Search) -> list[Step]:
    way, best = main_way(search), search.best
    if not best or best not in way:
        ends = way[:1] if way and way[-1].role == "python" else way[-1:]
        return [
            step
            for step in ends
            if step.role not in ("op", "stub", "backward") and step.path and not step.generated
        ]
    way = search.way_to(best)
    composites = composite(search, way)
    found = [
        *composites,
        _owner(search, way),
        *_arithmetic_below(search, best)[:2],
        *filter(None, [search.deeper]),
    ]
    if best.role != "helper" or len(found) < 2:
        found.insert(len(composites) + 1, best)
    for score, step in sorted(search.endings, key=lambda ending: ending[0]):
        other = search.way_to(step)
        fork = [above for above in other if above in way][-1:] or other[:1]
        is_near = score <= search.best_score + ALTERNATIVES_MARGIN * search.visits[fork[0]].weight
        if (
            is_near
            and step not in way
            and best not in other
            and not has_other_dimension(search.intent.words, _owner(search, other).name)
        ):
            found.append(_owner(search, other))
    # The same function for another element type is no other answer.
    first: dict[tuple[str, str | None], Step] = {}
    for step in found:
        first.setdefault((step.name, step.path), step)
    return list(first.values())[:MOST]


def _has_operator(search: Search) -> bool:
    return any(step.role in ("op", "stub") and visit.cost < UNLIKELY for step, visit in search.visits.items())


def _owner(search: Search, way: list[Step]) -> Step:
    """The last function on the way that the dispatcher or a stub chose."""
    chosen = (step for step in reversed(way) if search.visits[step].link.role in ("kernel", "impl"))
    return next((step for step in chosen if not step.generated), way[-1])


def composite(search: Search, way: list[Step]) -> list[Step]:
    """A function made of several operators is itself the answer, unless one bears the query's name."""
    if (
        len(way) > 1
        and sum(link.inferred and link.step.role == "python" for _, link in search.followed[way[0]]) > 1
    ):
        return [search.followed[way[0]][0][1].step]  # the `forward` of a module that is made of layers
    calls = [
        at for at, step in enumerate(way) if step.role in ("op", "stub") and search.visits[step].link.line
    ]
    at = next((at for at in calls if not search.is_named(way[at])), 0)
    if not at or way[at].role == "stub":
        return []
    caller, link = way[at - 1], search.visits[way[at]].link
    own = caller if caller.role == "python" else _owner(search, way[:at])
    if isinstance(way[-2].fact, OperatorEntry) and parse_schema(way[-2].fact.schema).returns_view:
        return [own] if search.visits[own].link.role == "impl" else []  # it decides whether to make a view
    beside = [
        other
        for other in _likely_work(search, caller)
        if other.branch == link.branch
        or (not other.branch and (other.line < link.line or not link.flags & Use.RETURNED))
    ]
    helpers = [
        other.step
        for other in _likely_work(search, caller)
        if other.step.role == "helper" and (other in beside or link.inferred)
    ]
    beside += (other for helper in helpers for other in _likely_work(search, helper) if not other.depth)
    together = {base_name(other.step.name).removesuffix("_") for other in beside if other.step.role == "op"}
    if len(together) > 1 and link.tier == Tier.WORK and own.role != "backward":
        return [own]
    return way[:1] if caller.role == "python" and not makes_the_result(search, way[at]) else []


def _likely_work(search: Search, step: Step) -> list[Link]:
    return [
        link for price, link in search.followed.get(step, ()) if price < UNLIKELY and link.tier == Tier.WORK
    ]


def _arithmetic_below(search: Search, top: Step) -> list[Step]:
    """The functors, GPU kernels and library calls that a step reaches by itself, likeliest first."""
    if top.marks & Mark.GLOBAL:
        return []
    words = search.visits[top].words | words_of(top.name)
    found, level = list[Step](), [top]
    for _ in range(_DEEPEST):
        below = [list(_own_callees(search, step)) for step in level]
        level = [step for steps in below for step in steps]
        for steps in below:
            functors = [step for step in steps if step.marks & _FUNCTOR and shared_words(words, step.name)]
            found += functors if len(functors) <= _MOST_FUNCTORS else ()
        found += (step for step in level if step.marks & Mark.GLOBAL)
        found += (step for step in level if step.role == "library" and not is_auxiliary(step.name))

    def rank(step: Step) -> float:
        return search.visits[step].cost + (1.5 if step.role == "library" else strangeness(words, step.name))

    return sorted(found, key=rank)


def _own_callees(search: Search, step: Step) -> Iterator[Step]:
    """Those that are likely, and no other operator's code."""
    for _, link in search.followed[step]:
        visit = search.visits.get(link.step)
        if visit and visit.parent is step and visit.cost <= search.best_score + ALTERNATIVES_MARGIN:
            is_other_kernel = link.role == "kernel" and link.depth
            if link.step.role not in ("op", "stub") and not is_other_kernel:
                yield link.step
