"""Starts a trail at an operator that is asked for by its own name."""

from __future__ import annotations

from opfinder.aten.names import OpName, base_name
from opfinder.aten.schema import parse_schema
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.overloads import Arguments, fitting_overloads, unusualness
from opfinder.resolve.linking.plumbing import operator_tier
from opfinder.resolve.linking.steps import Tier, TrailStep
from opfinder.resolve.queries.start import QueryWords, Start
from opfinder.resolve.words import words_of


def find_operator(
    graph: Graph, op: OpName, arguments: Arguments | None = None, is_packet: bool = False
) -> Start | None:
    """The overload of this name. A name without one gets the overload that the arguments fit.

    With `is_packet`, an unnamed overload of another form comes second: `aten::where` is `where.self`, and
    not the `where(condition)` that stands for `nonzero`.
    """
    overloads = graph.dispatcher.all_overloads(op)
    taken = [step for step in overloads if step.name == str(op) and not arguments]
    if not taken and not op.overload:
        taken = fitting_overloads(overloads, arguments, is_method=False)[:1]
    elif is_packet and taken and taken[0].entry and unusualness(taken[0].entry).lacks_self:
        usual = fitting_overloads(overloads, None, is_method=False)[0]
        if usual.entry and not unusualness(usual.entry).lacks_self:
            return operator_start([usual, *taken], [usual], overloads)
    return operator_start(taken, taken, overloads) if taken else None


def operator_start(roots: list[TrailStep], taken: list[TrailStep], overloads: list[TrailStep]) -> Start:
    """A start whose roots lead to the overload that is taken, if there is one."""
    start = Start(roots, operators=[*taken, *(step for step in overloads if step not in taken)])
    if not taken:
        return start
    name, entry = base_name(taken[0].name), taken[0].entry
    start.words = QueryWords(words_of(name))
    start.is_sparse = name.lstrip("_").startswith("sparse")
    if entry:
        # Working out sizes and strides is all that a view does.
        is_view = entry.dispatch and parse_schema(entry.schema).returns_view
        start.tier = Tier.PLUMBING if is_view else operator_tier(entry)
    return start
