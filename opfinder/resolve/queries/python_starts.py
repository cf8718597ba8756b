"""Makes the start of a trail from what a Python name means."""

from __future__ import annotations

from opfinder.aten.names import OpName, aten_op
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.bindings import python_form
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_calls import ENTRY_METHODS
from opfinder.resolve.linking.python_names import (
    METHODS,
    TENSOR_CLASS,
    CompiledName,
    Meaning,
    WrittenName,
    scope_of,
)
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.queries.arguments import WrittenCall
from opfinder.resolve.queries.operator_lookup import operator_start
from opfinder.resolve.queries.start import Instance, QueryWords, Start
from opfinder.resolve.words import words_of

_DEEPEST_BINDING_HELPER = 3


def start_at(
    graph: Graph, meaning: Meaning | None, call: WrittenCall, assigning: bool = False
) -> Start | None:
    """The start at a meaning, under the aliases that led to it."""
    if not meaning:
        return None
    target = meaning.target
    start = (
        _written(graph, target)
        if isinstance(target, WrittenName)
        else _compiled(graph, target, call, assigning)
    )
    if not start:
        return None
    start.given, start.dtype = call.given, call.dtype
    for path, alias in reversed(meaning.aliases):
        links = [Link(root, form=start.form) for root in start.roots]
        start.roots = [
            TrailStep("python", alias.name, path, alias.line, end_line=alias.end_line, known_links=links)
        ]
    return start


def _written(graph: Graph, target: WrittenName) -> Start | None:
    definition = target.definition
    if definition.kind == "module":
        return None
    start = Start([graph.steps.python(*target)], QueryWords(words_of(last_name(definition.name))))
    if definition.name == TENSOR_CLASS:
        start.notes.append("most of its methods are C++ bindings; to list them run: opfinder ops --methods")
    if owner := graph.names.written(scope_of(definition.name), "class"):
        start.instance = Instance(graph.steps.python(*owner))
        if last_name(definition.name) in ENTRY_METHODS:  # it stands for its class
            start.words = QueryWords(words_of(start.roots[0].own_name))
    return start


def _compiled(graph: Graph, target: CompiledName, call: WrittenCall, assigning: bool) -> Start | None:
    if not target.name:
        return None
    bound = graph.bindings.bound(target, call.arguments, assigning)
    bound = bound._replace(taken=bound.taken[:1], others=bound.taken[1:] if call.arguments else bound.others)
    entry = graph.bindings.entry(target, bound)
    if not entry and not bound.taken:
        return None
    start = operator_start([entry] if entry else bound.taken, bound.taken, bound.overloads)
    start.form, start.is_guess = python_form(target), bound.inferred
    if bound.binding:
        if target.owner == METHODS and not bound.taken:
            start.tier = max(start.tier, Tier.MOVEMENT)
        start.words = QueryWords(words_of(last_name(target.name)))
        if entry and bound.taken and not _calls(graph, bound.binding, aten_op(bound.name)):
            entry.known_links = [link._replace(inferred=True) for link in entry.known_links]
    return start


def _calls(graph: Graph, function: TrailStep, op: OpName, depth: int = 0) -> bool:
    """Whether a hand-written binding's body, or a helper's, shows the call of its operator."""
    callees = dict.fromkeys(link.step for link in graph.links(function))
    if any(step.role == "op" and OpName.parse(step.name).packet == op.packet for step in callees):
        return True
    helpers = [step for step in callees if step.role == "helper" and step.path == function.path]
    return depth < _DEEPEST_BINDING_HELPER and any(_calls(graph, step, op, depth + 1) for step in helpers)
