"""Picks, from a finished search, the few steps that do the work."""

from __future__ import annotations

from opfinder.facts import Mark, Use
from opfinder.resolve.search import ALTERNATIVES_MARGIN, UNLIKELY, Search, Work
from opfinder.resolve.steps import Step, Tier

MOST = 5
_ARITHMETIC = Mark.GLOBAL | Mark.FUNCTOR | Mark.JITERATOR
_DEEPEST = 8


def main_way(search: Search) -> list[Step]:
    """From the entry to the best ending, and on to the library call or GPU kernel below it."""
    if not (best := search.best):
        return []
    below = arithmetic_below(search, best)
    return search.way_to(below[0] if below else best)


def shortlist(search: Search) -> list[Step]:
    if not (best := search.best):
        return []
    way = search.way_to(best)
    found = [*_composite(search, way), _owner(search, way), best, *arithmetic_below(search, best)[:2]]
    for score, step in sorted(search.endings, key=lambda ending: ending[0]):
        if score <= search.best_score + ALTERNATIVES_MARGIN and step not in way:
            other = search.way_to(step)
            if best not in other:
                found.append(_owner(search, other))
    return _distinct(found)[:MOST]


def _distinct(steps: list[Step]) -> list[Step]:
    """The same function for another element type is no other answer."""
    first: dict[tuple[str, str | None], Step] = {}
    for step in steps:
        first.setdefault((step.name, step.path), step)
    return list(first.values())


def _owner(search: Search, way: list[Step]) -> Step:
    """The last function on the way that the dispatcher or a stub chose."""
    chosen = (step for step in reversed(way) if search.visits[step].link.role in ("kernel", "impl"))
    return next((step for step in chosen if not step.generated), way[-1])


def _composite(search: Search, way: list[Step]) -> list[Step]:
    """A function that always runs several operators is itself the answer, unless one bears the query's name."""
    for position, step in enumerate(way):
        always = {
            link.step.name.partition(".")[0]
            for price, link in search.followed[step]
            if link.step.role == "op" and link.tier == Tier.WORK and not link.depth and price < UNLIKELY
            if not link.branch and not link.inferred
        }
        onward = [later for later in way[position + 1 :] if later.role in ("op", "stub")]
        if len(always) > 1 and onward and onward[0].role == "op" and not search.is_named(onward[0]):
            return [_owner(search, way[: position + 1]) if step.role != "python" else step]
    return []


def arithmetic_below(search: Search, top: Step) -> list[Step]:
    """The functors, GPU kernels and library calls that a step reaches by itself, likeliest first."""
    found, level = list[Step](), [top]
    limit = search.visits[top].cost + ALTERNATIVES_MARGIN - Work.LOOP
    for _ in range(_DEEPEST):
        level = [
            link.step
            for step in level
            for _, link in search.followed[step]
            if (visit := search.visits.get(link.step)) and visit.parent is step and visit.cost <= limit
            if link.step.role not in ("op", "stub") and not link.flags & Use.CHECK
        ]
        found += (step for step in level if step.role == "library" or step.marks & _ARITHMETIC)
    return sorted(found, key=lambda step: (not search.is_named(step), search.visits[step].cost))
