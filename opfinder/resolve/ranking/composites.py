"""Recognises a function that is made of several operators, so that no one of them can stand for it."""

from __future__ import annotations

from itertools import pairwise

from opfinder.aten.names import OpName
from opfinder.aten.schema import parse_schema
from opfinder.indexers.facts import Use
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.search import Search, makes_the_result
from opfinder.resolve.words import is_dimension, shared_words


def composite_on(search: Search, way: list[TrailStep]) -> TrailStep | None:
    """The function on a way that is itself the answer. None if each operator on it has the query's name."""
    if len(way) > 1 and (forward := _forward_of_layers(search, way[0])):
        return forward
    position = _first_foreign_operator(search, way)
    if position is None:
        return None
    caller, link = way[position - 1], search.link_to(way[position])
    function = caller if caller.role == "python" else dispatched_function(search, way[:position])
    if way[-2].entry and parse_schema(way[-2].entry.schema).returns_view:
        return function if search.link_to(function).role == "impl" else None  # it decides whether to make one
    calls = pairwise(way[way.index(function) : position + 1])
    operators = {
        name for step, callee in calls for name in _operators_beside(search, step, search.link_to(callee))
    }
    if len(operators) > 1 and link.tier == Tier.WORK and function.role != "backward":
        return function
    if caller.role == "python" and not makes_the_result(search, link.step):
        return way[0]
    return None


def dispatched_function(search: Search, way: list[TrailStep]) -> TrailStep:
    """The last written function on a way that the dispatcher or a stub chose; else the way's end."""
    chosen = (step for step in reversed(way) if search.link_to(step).role in ("kernel", "impl"))
    return next((step for step in chosen if not step.generated), way[-1])


def likely_work(search: Search, step: TrailStep) -> list[Link]:
    """The likely links out of a step that lead to computing."""
    return [link for link in search.likely_links(step) if link.tier == Tier.WORK]


def _forward_of_layers(search: Search, root: TrailStep) -> TrailStep | None:
    """The `forward` of a module that is made of several layers."""
    links = [link for _, link in search.followed[root]]
    layers = [link for link in links if link.inferred and link.step.role == "python"]
    return links[0].step if len(layers) > 1 else None


def _first_foreign_operator(search: Search, way: list[TrailStep]) -> int | None:
    """The position of the first called operator that is not named as the query, unless a stub comes first."""
    for position, step in enumerate(way):
        if step.is_dispatched and search.link_to(step).is_call and not _is_own(search, step):
            return position if step.role == "op" else None
    return None


def _is_own(search: Search, step: TrailStep) -> bool:
    """Whether a step has most of the query's words."""
    words = [word for word in search.words.name if not is_dimension(word)]
    shared = shared_words(search.words.all, step.name)
    return shared > 0 and 2 * shared >= len(words)


def _operators_beside(search: Search, caller: TrailStep, call: Link) -> set[str]:
    """The operators that a function runs together with one call, itself or through a helper."""
    links = likely_work(search, caller)
    beside = [link for link in links if _runs_together(link, call)]
    helpers = [
        link.step for link in links if link.step.role == "helper" and (link in beside or call.inferred)
    ]
    beside += (link for helper in helpers for link in likely_work(search, helper) if _is_certain(link))
    return {OpName.parse(link.step.name).functional.base for link in beside if link.step.role == "op"}


def _runs_together(other: Link, call: Link) -> bool:
    if other.branch == call.branch:
        return True
    return _is_certain(other) and (other.line < call.line or not call.flags & Use.RETURNED)


def _is_certain(link: Link) -> bool:
    return not link.depth and not link.surprise
