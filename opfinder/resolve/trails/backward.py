"""The backward nodes of a call: its operator's, or for a composite those of the operators that it calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opfinder.aten.dispatch_keys import backend
from opfinder.indexers.facts import Derivative, OperatorEntry
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Step
from opfinder.resolve.ranking.search import UNLIKELY, Search
from opfinder.resolve.ranking.shortlist import shown_way

_MOST = 12


def backward_steps(graph: Graph, searches: Sequence[Search]) -> dict[Step, bool]:
    """Each, and whether its operator is on a main way. Those come first."""
    found: dict[Step, bool] = {}
    recorded = [pair for search in searches for pair in _recorded(graph, search)]
    for (is_aside, _), step in sorted(recorded, key=lambda pair: pair[0]):
        if len(found) < _MOST:
            found.setdefault(step, not is_aside)
    return found


def _recorded(graph: Graph, search: Search) -> Iterator[tuple[tuple[bool, float], Step]]:
    """Autograd sees an operator only if every operator above it is an implicit composite."""
    way, is_composite = shown_way(search)
    seen_by_autograd = set[Step | None]([None])
    for step, visit in search.visits.items():  # parents come first
        if visit.parent not in seen_by_autograd or visit.cost >= UNLIKELY or step.role == "backward":
            continue
        entry = step.fact
        if not isinstance(entry, OperatorEntry) or graph.dispatcher.is_implicit(entry, search.device):
            seen_by_autograd.add(step)
        elif found := _derivative(graph, entry, search.device):
            is_part = is_composite and all(
                above in way or above.role == "op" or search.visits[above].link.role
                for above in search.way_to(step)
            )
            yield (step not in way and not is_part, visit.cost), graph.steps.backward(*found)


def _derivative(graph: Graph, entry: OperatorEntry, device: str) -> tuple[str, Derivative] | None:
    name, dot, overload = entry.op.partition(".")
    # An in-place operator shares the formula of its functional form.
    found = (
        graph.catalog.derivatives[entry.op]
        or graph.catalog.derivatives[name.removesuffix("_") + dot + overload]
    )
    for key in (f"autograd{device.removesuffix(backend(device)) or device}", ""):
        for path, derivative in found:
            if derivative.key.lower() == key and derivative.node:
                return path, derivative
    return None
