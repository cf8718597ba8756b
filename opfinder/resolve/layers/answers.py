"""Adds layers and a backend's gaps to an answer, and answers for a kernel that Inductor generated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opfinder.aten.dispatch_keys import DispatchKey, layer_of_key
from opfinder.aten.names import OpName, aten_op
from opfinder.errors import NotFoundError
from opfinder.model import Answer, Node, Source
from opfinder.resolve.layers.fused_names import fused_operators
from opfinder.resolve.layers.result_node import result_node
from opfinder.resolve.layers.stack import LayerStack, operators_below
from opfinder.resolve.layers.support import gaps_on, has_its_kernels_here
from opfinder.resolve.layers.tables import OperatorTables
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.operators import describe
from opfinder.resolve.queries.operator_lookup import find_operator
from opfinder.resolve.queries.start import Start
from opfinder.resolve.ranking.search import Search, best_search
from opfinder.resolve.trails.nodes import NodeMaker

_NO_OPERATOR = "it reaches no operator, so it has no layers of its own"


class LayerAnswers:
    """The parts of an answer that need the rules. A plain lookup loads none of this."""

    def __init__(self, graph: Graph, nodes: NodeMaker, source: Source) -> None:
        self._graph = graph
        self._nodes = nodes
        self._source = source

    def with_layers(
        self, answer: Answer, operator: TrailStep | None, search: Search, keys: Sequence[str], whole: bool
    ) -> Answer:
        """Each of `keys` gets its layer as its answer. `whole` adds all the layers."""
        recording = best_search(self._graph, replace(search.start, needs_gradient=True), search.device)
        result = None if search.start.roots[0].role == "backward" else result_node(recording)
        operator = operator or (result.operator if result else None)
        if operator is None:
            return replace(
                answer,
                answer={**answer.answer, **dict.fromkeys(keys, ())},
                notes=(*answer.notes, _NO_OPERATOR),
            )
        inner = operators_below(self._graph, search, operator)
        stack = LayerStack(self._graph, self._nodes, operator, inner, result)
        by_key = {key: _on_its_device(stack.layer(layer_of_key(key) or ""), key) for key in keys}
        notes = [f"the source registers nothing for {operator.name} under {k}" for k in keys if not by_key[k]]
        answer = replace(answer, answer={**answer.answer, **by_key}, notes=(*answer.notes, *notes))
        return replace(answer, layers=stack.layers(), compiled=stack.compiled()) if whole else answer

    def with_gaps(self, answer: Answer, start: Start, devices: Sequence[str]) -> Answer:
        """Says on which devices the call fails or leaves the device. A kernel is no answer for the former."""
        known = [device for device in devices if has_its_kernels_here(device, bool(self._source.extras))]
        notes = [
            f"most kernels for {device.upper()} are outside PyTorch's tree; add their source with --extra DIR"
            for device in devices
            if device not in known
        ]
        gaps = {device: gaps_on(self._graph, start, device) for device in known}
        unsupported = {device: found.missing for device, found in gaps.items() if found.missing}
        return replace(
            answer,
            answer={
                device: () if device in unsupported else nodes for device, nodes in answer.answer.items()
            },
            notes=(*answer.notes, *notes),
            unsupported=unsupported,
            falls_back={device: found.on_cpu for device, found in gaps.items() if found.on_cpu},
        )

    def fused_kernel(self, query: str, name: str) -> Answer:
        """The operators in the name of a generated kernel, each with its lowering or decomposition."""
        words, unknown = fused_operators(name, lambda word: bool(self._operator_named(word)))
        steps = [step for word in words if (step := self._operator_named(word))]
        if not steps:
            raise NotFoundError(
                f"{name[:100]} is a kernel that Inductor generated, but its name holds no operator"
            )
        trees = [self._with_compiled_form(step) for step in steps]
        notes = ["Inductor generated this kernel; TORCH_LOGS=output_code prints it"]
        if unknown:
            notes.append(f"no operator was found for {', '.join(unknown)}")
        return Answer(
            query,
            self._source,
            answer={"inductor": tuple(tree.children[0] for tree in trees if tree.children)},
            nodes=tuple(trees),
            operators=tuple(describe(self._graph, step) for step in steps if step.entry),
            reached_from=(),
            notes=tuple(notes),
            is_device_specific=False,
        )

    def _operator_named(self, word: str) -> TrailStep | None:
        if not word.endswith("_") and (start := find_operator(self._graph, aten_op(word))):
            return start.operators[0]
        prim = OpName("prims", word)
        return TrailStep("op", str(prim)) if word and self._graph.catalog.rules[prim.packet] else None

    def _with_compiled_form(self, step: TrailStep) -> Node:
        tables = OperatorTables(self._graph, self._nodes, step)
        forms = [*tables.lowering(), *tables.decomposition()]
        children = tuple(replace(form, main=True, note=None) for form in forms[:1])
        return self._nodes.node(Link(step), children=children, main=True)


def _on_its_device(nodes: Sequence[Node], key: str) -> tuple[Node, ...]:
    """`AutocastCPU` has only the CPU's rule."""
    device = DispatchKey.parse(key).backend
    return tuple(node for node in nodes if not device or not node.devices or device in node.devices)
