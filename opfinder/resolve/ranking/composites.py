"""Recognises a function that is made of several operators, so that no one of them can stand for it."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import TENSOR
from opfinder.indexers.facts import Use
from opfinder.resolve.linking.plumbing import is_plain_reduction
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.search import Search, makes_the_result
from opfinder.resolve.words import is_dimension, shared_words

_MOST_MAIN_OPERATORS = 4


class OperatorCall(NamedTuple):
    """An operator, and the visited step that calls it."""

    caller: TrailStep
    operator: TrailStep


def composite_on(search: Search, way: list[TrailStep]) -> TrailStep | None:
    """The function on a way that is itself the answer. None if each operator on it has the query's name."""
    if len(way) > 1 and (forward := _forward_of_layers(search, way[0])):
        return forward
    position = _first_foreign_operator(search, way)
    if position is None:
        return None
    caller, link = way[position - 1], search.link_to(way[position])
    function = caller if caller.role == "python" else search.dispatched_function(way[:position])
    if way[-2].entry and parse_schema(way[-2].entry.schema).returns_view:
        return function if search.link_to(function).role == "impl" else None  # it decides whether to make one
    operators = _operators_beside(search, way[way.index(function) : position + 1])
    if len(operators) > 1 and link.tier == Tier.WORK and function.role != "backward":
        return function
    if caller.role == "python" and not makes_the_result(search, link.step):
        return way[0]
    return None


def main_operators(search: Search, way: list[TrailStep], composite: TrailStep) -> list[OperatorCall]:
    """The operators to which a composite hands its work, in the order of their calls.

    They make its result, as `log_softmax` and `nll_loss` do for `cross_entropy`. There are none if most that
    it calls are pointwise or on the side: it then spells out a formula or an algorithm, as `rms_norm` does.
    """
    position = _first_foreign_operator(search, way)
    if position is None or composite not in way[:position] or search.link_to(composite).device:
        return []
    calls = _operators_beside(search, way[way.index(composite) : position + 1])
    if len(calls) < 2:  # it is the answer because its one operator is on the side
        return []
    calls = [call for call in calls if not is_plain_reduction(call.operator)]
    main = [call for call in calls if _is_main(search, call)]
    return main if 2 * len(main) > len(calls) and len(main) <= _MOST_MAIN_OPERATORS else []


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


def _operators_beside(search: Search, way: list[TrailStep]) -> list[OperatorCall]:
    """The operators that the functions on a way run together with it, themselves or through a helper."""
    found: dict[str, OperatorCall] = {}
    for caller, callee in pairwise(way):
        call = search.link_to(callee)
        for link in likely_work(search, caller):
            is_beside = _runs_together(link, call)
            calls = [(caller, link)] if is_beside else []
            if link.step.role == "helper" and (is_beside or call.inferred):
                calls = [(link.step, inner) for inner in likely_work(search, link.step) if _is_certain(inner)]
            for owner, inner in calls:
                if inner.step.role == "op":
                    family = OpName.parse(inner.step.name).functional.base
                    found.setdefault(family, OperatorCall(owner, inner.step))
    return list(found.values())


def _is_main(search: Search, call: OperatorCall) -> bool:
    """Whether an operator makes its caller's result from tensors, and neither joins them nor is pointwise."""
    entry, link = call.operator.entry, search.calls(*call)[0]
    if not entry or not link.flags & Use.RETURNED or search.graph.dispatcher.is_pointwise(entry):
        return False
    return any(parameter.kind == TENSOR for parameter in parse_schema(entry.schema).inputs[:1])


def _runs_together(other: Link, call: Link) -> bool:
    if other.branch == call.branch:
        return True
    return _is_certain(other) and (other.line < call.line or not call.flags & Use.RETURNED)


def _is_certain(link: Link) -> bool:
    return not link.depth and not link.surprise
