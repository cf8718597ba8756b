"""The backward nodes of a call: its operator's, or for a composite those of the operators that it calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opfinder.aten.dispatch_keys import DispatchKey
from opfinder.aten.names import OpName
from opfinder.indexers.facts import Derivative, OperatorEntry
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.main_way import runs_kernel, shown_way
from opfinder.resolve.ranking.search import Search

_MOST_NODES = 12
_WITHOUT_GRADIENT = (
    "torch/optim/",
    "torch/nn/init.py",
    "torch/nn/utils/",
    "torch/amp/",
    "torch/distributed/",
)


class BackwardNode(NamedTuple):
    """A node that autograd records for a call."""

    step: TrailStep
    main: bool  # its operator is on a main way
    cost: float


def backward_nodes(graph: Graph, searches: Sequence[Search]) -> list[BackwardNode]:
    """The nodes for the operators that the searches found likely, those of the main ways first."""
    recorded = [node for search in searches if makes_tensor(search) for node in _recorded(graph, search)]
    distinct: dict[TrailStep, BackwardNode] = {}
    for node in sorted(recorded, key=lambda node: (not node.main, node.cost)):
        distinct.setdefault(node.step, node)
    return list(distinct.values())[:_MOST_NODES]


def makes_tensor(search: Search) -> bool:
    """False for code that runs no kernel, or that only works in place, as an optimizer does."""
    if not search.best or not runs_kernel(search):
        return search.start.entry is not None
    python = [step for step in search.way_to(search.best) if step.role == "python"]
    return not any(step.path and step.path.startswith(_WITHOUT_GRADIENT) for step in python)


def _recorded(graph: Graph, search: Search) -> Iterator[BackwardNode]:
    """Autograd sees an operator only if every operator above it is an implicit composite."""
    way, ends_at_composite, _ = shown_way(search)
    seen_by_autograd: set[TrailStep | None] = {None}
    for step, visit in search.visits.items():
        if visit.parent not in seen_by_autograd or visit.cost >= UNLIKELY or step.role == "backward":
            continue
        if not step.entry or graph.dispatcher.is_implicit(step.entry, search.device):
            seen_by_autograd.add(step)
        elif node := backward_of(graph, step.entry, search.device):
            is_part_of_composite = ends_at_composite and all(
                above in way or above.role == "op" or search.link_to(above).role
                for above in search.way_to(step)
            )
            yield BackwardNode(node, step in way or is_part_of_composite, visit.cost)


def backward_of(graph: Graph, entry: OperatorEntry, device: str) -> TrailStep | None:
    """The node that autograd records for an operator on a device; None if it is not differentiable."""
    found = derivatives_of(graph, entry)
    for key in (f"autograd{DispatchKey.parse(device).functionality or device}", ""):
        for path, derivative in found:
            if derivative.key.lower() == key and derivative.node:
                return graph.steps.backward(path, derivative)
    return None


def derivatives_of(graph: Graph, entry: OperatorEntry) -> list[tuple[str, Derivative]]:
    """An operator's formulas. `add_` shares those of `add`, and `view_copy` those of `view`."""
    derivatives, op = graph.catalog.derivatives, OpName.parse(entry.op)
    found = derivatives[entry.op] or derivatives[str(op.functional)]
    if found or "view_copy" not in entry.tags:
        return found
    of_view = derivatives[str(op._replace(base=op.base.replace("_copy", "", 1)))]
    return [(path, one._replace(node=f"{one.node}_copy")) for path, one in of_view if one.node]
