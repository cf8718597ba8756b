"""The layers that a call passes, through the composites on its way, and what torch.compile makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from opfinder.indexers.facts import RuleTable
from opfinder.model import LAYERS, Node
from opfinder.resolve.layers.result_node import ResultNode
from opfinder.resolve.layers.tables import OperatorTables
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Tier, TrailStep
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.main_way import main_way
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.trails.nodes import NodeMaker

_MOST_INNER = 3


def operators_below(graph: Graph, search: Search, composite: TrailStep) -> list[TrailStep]:
    """The first operators below a composite that are no composites: the main way's, or else the likeliest."""

    def is_first_below(step: TrailStep) -> bool:
        way = search.way_to(step)
        operators = [
            one for one in way if one.entry and not graph.dispatcher.is_implicit(one.entry, search.device)
        ]
        return composite in way and operators == [step]

    if on_main_way := [step for step in main_way(search) if step in search.visits and is_first_below(step)]:
        return on_main_way
    likely = [step for step, visit in search.visits.items() if visit.cost < UNLIKELY and step.entry]
    working = [step for step in likely if search.link_to(step).tier == Tier.WORK] or likely
    return list(filter(is_first_below, working))[:_MOST_INNER]


class LayerStack:
    """The layers of an operator. A composite has those of the `inner` operators where it has none itself."""

    def __init__(
        self,
        graph: Graph,
        nodes: NodeMaker,
        operator: TrailStep,
        inner: Sequence[TrailStep],
        result: ResultNode | None,
    ) -> None:
        self._result = result
        self._recorder = OperatorTables(graph, nodes, result.operator) if result else None
        self._own = OperatorTables(graph, nodes, operator)
        self._inner = [OperatorTables(graph, nodes, step) for step in inner] if self._own.is_composite else []

    def layers(self) -> dict[str, tuple[Node, ...]]:
        return {layer: tuple(self.layer(layer)) for layer in LAYERS}

    def layer(self, name: str) -> list[Node]:
        own = self._own
        match name:
            case "autocast":  # whether the rule of an inner operator applies depends on the casts before it
                return list(own.autocast())
            case "autograd":
                return self._autograd()
            case "vmap":
                return self._vmap()
            case "functionalize":
                unchanged = own.fallback("functionalize", "a fallback: it needs no change")
                return self._own_or_inner(OperatorTables.functionalize) or list(unchanged)
            case "meta":
                return self._own_or_inner(_meta_or_decomposition)
        return self._own_or_inner(getattr(OperatorTables, name))

    def compiled(self) -> str:
        """What torch.compile with Inductor does, in a sentence."""
        if not self._own.is_composite or _inductor_decomposition(self._own):
            return f"{self._own.op.short} {_fate(self._own)}"
        fates = [f"{tables.op.short}, which {_fate(tables)}" for tables in self._inner]
        becomes = "; and ".join(fates) or "the operators that it calls"
        return f"{self._own.op.short} is a composite, so Inductor sees {becomes}"

    def _autograd(self) -> list[Node]:
        """First the node that the call's result gets, and then the other formulas that bear on the call."""
        own, result, recorder = self._own, self._result, self._recorder
        others = list(own.autograd())
        if own.is_composite:
            unused = "only where a backend has its own kernel, as for nested tensors"
            others = [
                *self._of_inner(OperatorTables.autograd),
                *(
                    replace(node, note=unused, children=()) if node.role == "backward" else node
                    for node in others
                ),
            ]
        if not result or not recorder:
            return others
        first = [node for node in recorder.autograd() if node.name == result.node.name]
        if recorder.op != own.op:
            condition = "" if result.is_certain else " on the likeliest branch"
            lead = f"the result's node{condition}, of {recorder.op.short}"
            first = [
                replace(node, note=f"{lead}; {node.note}", inferred=not result.is_certain) for node in first
            ]
        return first + [node for node in others if node.name != result.node.name]

    def _vmap(self) -> list[Node]:
        own = list(self._own.vmap())
        if own and not all((node.note or "").startswith("decomposed") for node in own):
            return own
        slow = "a slow fallback: it loops over the batch"
        if not own:  # also for a composite, which vmap does not decompose unless it is told to
            return list(self._own.fallback("functorchbatched", slow))
        return own + self._of_inner(
            lambda tables: list(tables.vmap()) or tables.fallback("functorchbatched", slow)
        )

    def _own_or_inner(self, nodes_of: Callable[[OperatorTables], Iterable[Node]]) -> list[Node]:
        return list(nodes_of(self._own)) or self._of_inner(nodes_of)

    def _of_inner(self, nodes_of: Callable[[OperatorTables], Iterable[Node]]) -> list[Node]:
        return [
            replace(node, note="; ".join(filter(None, [f"of {tables.op.short}", node.note])))
            for tables in self._inner
            for node in nodes_of(tables)
        ]


def _meta_or_decomposition(tables: OperatorTables) -> list[Node]:
    """Where an operator has no meta function, its decomposition runs on meta tensors."""
    if found := list(tables.meta()):
        return found
    if tables.is_composite or not tables.rules(RuleTable.DECOMPOSITION):
        return []
    return [replace(node, note="its decomposition serves") for node in tables.decomposition()][-1:]


def _inductor_decomposition(tables: OperatorTables) -> list[str] | None:
    """The operators that the decomposition which Inductor uses calls; None if it uses none."""
    rules = tables.rules(RuleTable.INDUCTOR_DECOMPOSITION)
    if not rules and tables.rules(RuleTable.SELECTED) and not tables.rules(RuleTable.EXCLUDED):
        rules = tables.rules(RuleTable.DECOMPOSITION)
    return list(rules[0][1].operators) if rules else None


def _fate(tables: OperatorTables) -> str:
    lowering = next(tables.lowering(), None)
    lowered = "is left to the eager kernel"
    if lowering is None:
        lowered = "has no lowering in the source, so it should be left to the eager kernel"
    elif "fallback" not in (lowering.note or ""):
        lowered = f"is lowered at {lowering.path}:{lowering.line}"
    if (operators := _inductor_decomposition(tables)) is None:
        if tables.op.is_in_place and lowering is None:
            return f"becomes {tables.op.functional.short} and a copy"
        return lowered
    if lowering:  # then the decomposition mostly declines
        return f"{lowered}, unless its decomposition takes the call"
    return f"is decomposed, to operators such as {', '.join(operators)}" if operators else "is decomposed"
