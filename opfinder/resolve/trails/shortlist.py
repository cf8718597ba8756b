"""Picks, from a settled search, the few steps that do the work."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from opfinder.facts import Entry, Mark, Use, last_name
from opfinder.resolve.linking.dispatcher import base_name
from opfinder.resolve.linking.libraries import is_auxiliary
from opfinder.resolve.linking.plumbing import is_check
from opfinder.resolve.linking.steps import Step, Tier
from opfinder.resolve.linking.words import shared_words, strangeness, words_of
from opfinder.resolve.trails.search import ALTERNATIVES_MARGIN, UNLIKELY, Search, makes_the_result
from opfinder.schema import parse_schema

MOST = 5
_WRAPS = re.compile(r"[Ww]rap|[Pp]ack|^THP\w+_New|Args::")  # converts to or from a Python object
_DEEPEST = 8
_MOST_CALLS_OF_A_WRAPPER = 15
_FUNCTOR = Mark.FUNCTOR | Mark.JITERATOR
_MOST_FUNCTORS = 2  # with more to pick from, the source does not say which one an ordinary call gets


def main_way(search: Search) -> list[Step]:
    """From the entry to the best ending, and on to the library call or GPU kernel below it."""
    if not search.best or (search.best_score >= UNLIKELY and not _has_operator(search)):
        return _tail_calls(search)
    if search.tier == Tier.PLUMBING and search.visits[search.best].link.role == "impl":
        return _tail_calls(search, search.best)
    way = search.way_to([*_arithmetic_below(search, search.best), search.deeper or search.best][0])
    first = next((step for step in way if step.role == "op"), None)
    if first and search.visits[first].link.tier and not search.is_named(first):
        # A view or a copy made on the way is not the job of code that bears the query's name.
        tail = _tail_calls(search)
        if len(tail) > 1 and all(step.role != "op" for step in tail) and any(map(search.is_named, tail[1:])):
            return tail
    return way


def shortlist(search: Search) -> list[Step]:
    way, best = main_way(search), search.best
    if not best or best not in way:
        ends = way[:1] if way and way[-1].role == "python" else way[-1:]
        return [step for step in ends if step.role not in ("op", "stub", "backward") and not step.generated]
    way = search.way_to(best)
    found = [
        *composite(search, way),
        _owner(search, way),
        *_arithmetic_below(search, best)[:2],
        *filter(None, [search.deeper]),
    ]
    if best.role != "helper" or len(found) < 2:
        found.insert(len(composite(search, way)) + 1, best)
    for score, step in sorted(search.endings, key=lambda ending: ending[0]):
        other = search.way_to(step)
        if score <= search.best_score + ALTERNATIVES_MARGIN and step not in way and best not in other:
            found.append(_owner(search, other))
    # The same function for another element type is no other answer.
    first: dict[tuple[str, str | None], Step] = {}
    for step in found:
        first.setdefault((step.name, step.path), step)
    return list(first.values())[:MOST]


def _has_operator(search: Search) -> bool:
    return any(step.role in ("op", "stub") and visit.cost < UNLIKELY for step, visit in search.visits.items())


def _tail_calls(search: Search, start: Step | None = None) -> list[Step]:
    """For code that runs no kernel: as far as it hands its job on, by its result or by its name."""
    way = search.way_to(start) if start else list(islice(search.visits, 1))
    branches = 1  # beyond one guess at a branch, it is no longer the ordinary way
    while way:
        links = [
            link
            for price, link in search.followed[way[-1]]
            if price < UNLIKELY
            and (visit := search.visits.get(link.step))
            and visit.parent is way[-1]
            and link.depth <= branches
            if not link.line or (link.step.role not in ("op", "stub") and not link.step.marks & Mark.CLASS)
        ]
        named = [link for link in links if not link.line or _is_named_alike(search, link.step)]
        # Of the calls that make the result, the last is the outermost.
        returned = [
            link
            for link in reversed(links)
            if link.flags & Use.RETURNED and not _WRAPS.search(link.step.name)
        ]
        returned = [
            link for link in returned if not link.inferred or link.role or len(returned) == len(links)
        ]
        if not named and len(search.followed[way[-1]]) > _MOST_CALLS_OF_A_WRAPPER:
            break
        if not (
            onward := sorted(named, key=lambda link: link.depth)
            or sorted(returned, key=lambda link: link.tier)
        ):
            break
        way.append(onward[0].step)
        branches -= onward[0].depth
    return way


def _is_named_alike(search: Search, step: Step) -> bool:
    name = last_name(step.name)
    return bool(shared_words(search.intent.words, name)) and not is_check(name)


def _owner(search: Search, way: list[Step]) -> Step:
    """The last function on the way that the dispatcher or a stub chose."""
    chosen = (step for step in reversed(way) if search.visits[step].link.role in ("kernel", "impl"))
    return next((step for step in chosen if not step.generated), way[-1])


def composite(search: Search, way: list[Step]) -> list[Step]:
    """A function made of several operators is itself the answer, unless one bears the query's name."""
    calls = [
        at for at, step in enumerate(way) if step.role in ("op", "stub") and search.visits[step].link.line
    ]
    at = next((at for at in calls if not search.is_named(way[at])), 0)
    if not at or way[at].role == "stub":
        return []
    caller, link = way[at - 1], search.visits[way[at]].link
    own = caller if caller.role == "python" else _owner(search, way[:at])
    if isinstance(way[-2].fact, Entry) and parse_schema(way[-2].fact.schema).returns_view:
        return [own] if search.visits[own].link.role == "impl" else []  # it decides whether to make a view
    together = {
        base_name(other.step.name).removesuffix("_")
        for price, other in search.followed[caller]
        if other.step.role == "op" and other.tier == Tier.WORK and price < UNLIKELY
        if other.branch == link.branch
        or (not other.branch and (other.line < link.line or not link.flags & Use.RETURNED))
    }
    if len(together) > 1 and link.tier == Tier.WORK and own.role != "backward":
        return [own]
    return way[:1] if caller.role == "python" and not makes_the_result(search, way[at]) else []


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
