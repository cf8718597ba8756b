"""Sorts an operator by what a backend has for it."""

from __future__ import annotations

from dataclasses import replace

from opfinder.aten.dispatch_keys import DispatchKey
from opfinder.aten.names import OpName, aten_op
from opfinder.indexers.facts import RuleTable
from opfinder.model import Node, Support
from opfinder.resolve.layers.support import gaps_on, operator_to_implement
from opfinder.resolve.layers.tables import OperatorTables
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.operator_lookup import operator_start
from opfinder.resolve.trails.nodes import NodeMaker

_CHOSEN_FOR_CPU = {"cpu", "mkldnn", "mkl", "onednn", "nnpack"}


def support_for(graph: Graph, nodes: NodeMaker, op: OpName, device: str) -> Support:
    step = graph.dispatcher.operator(op)
    if step is None:
        return Support(str(op), "missing", needs=(str(op),))
    gaps = gaps_on(graph, operator_start([step], [step], []), device)
    key = graph.dispatcher.key_for(step.entry, device) if step.entry else "composite"
    if gaps.on_cpu and not gaps.missing:
        return Support(step.name, "fallback", _first_function(graph, nodes, step, device), gaps.on_cpu)
    if key and not gaps.missing:
        is_composite = DispatchKey.parse(key).is_composite
        node = _first_function(graph, nodes, step, device)
        return Support(step.name, "composite" if is_composite else "kernel", node)
    if device != "cpu" and _CHOSEN_FOR_CPU.intersection(op.base.split("_")):
        return Support(step.name, "cpu only")
    if public := _public_form_on(graph, op, device):
        return replace(support_for(graph, nodes, public, device), op=step.name)
    needs = gaps.missing or (operator_to_implement(step),)
    tables = OperatorTables(graph, nodes, step)
    # Most other decompositions end in primitives, which a backend would have to implement instead.
    is_in_core_set = tables.rules(RuleTable.SELECTED) and not tables.rules(RuleTable.LOWERING)
    if not key and is_in_core_set and tables.rules(RuleTable.DECOMPOSITION):
        return Support(step.name, "decomposition", list(tables.decomposition())[-1], needs)
    return Support(step.name, "missing", needs=needs)


def _public_form_on(graph: Graph, op: OpName, device: str) -> OpName | None:
    """The composite `f` that calls `_f` on the CPU, if the device has a kernel of its own for `f`."""
    for public in graph.dispatcher.overloads(aten_op(op.base[1:])) if op.base.startswith("_") else ():
        entry = public.entry
        if entry and graph.dispatcher.is_implicit(entry, "cpu") and device in graph.dispatcher.keys(entry):
            return OpName.parse(public.name)
    return None


def _first_function(graph: Graph, nodes: NodeMaker, step: TrailStep, device: str) -> Node | None:
    for link in graph.links(step, device):
        if link.step.role == "op":
            return _first_function(graph, nodes, link.step, device)
        if link.step.role != "meta":
            return nodes.node(link)
    return None
