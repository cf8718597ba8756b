"""Chooses the dispatch key to search for each device."""

from __future__ import annotations

from collections.abc import Sequence

from opfinder.aten.dispatch_keys import DEFAULT_DEVICES, DispatchKey, backend
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.queries.operator_lookup import operator_start
from opfinder.resolve.queries.start import Start
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.forwarding import aliased_operator
from opfinder.resolve.ranking.search import Search, best_search


def searches_for(graph: Graph, start: Start, devices: Sequence[str]) -> dict[str, Search]:
    """A settled search for each device. An operator for MPS alone, say, also gets one for that."""
    if start.entry and start.roots[0].role != "backward":
        _name_after_aliased_operator(graph, start)
    searches = {device: _search(graph, start, device) for device in devices}
    if start.entry and tuple(devices) == DEFAULT_DEVICES and not any(one.best for one in searches.values()):
        keys = graph.dispatcher.keys(start.entry)
        others = [key for key in keys if key == backend(key) and not DispatchKey.parse(key).is_composite]
        if others:
            searches[others[0]] = _search(graph, start, others[0])
    return searches


def lacks_kernel(graph: Graph, start: Start, search: Search) -> bool:
    """Whether the overload that the call takes has no kernel for the searched device."""
    if not start.entry or start.roots[0].role == "backward":
        return False
    return not graph.dispatcher.key_for(start.entry, search.device)


def _name_after_aliased_operator(graph: Graph, start: Start) -> None:
    """Ranks an alias as the operator that it stands for, so that both get one answer."""
    aliased = aliased_operator(graph, start.operators[0])
    if aliased is not start.operators[0]:
        like = operator_start([aliased], [aliased], [])
        start.words, start.tier = start.words._replace(name=like.words.name), like.tier


def _search(graph: Graph, start: Start, device: str) -> Search:
    """Searches a device, or its sparse, nested or quantized key if the call is only for such tensors."""
    entry = start.entry
    if entry and start.is_sparse and device in DEFAULT_DEVICES:
        sparse = str(DispatchKey("sparse", device))
        if graph.dispatcher.key_for(entry, sparse):
            device = sparse
    search = best_search(graph, start, device)
    if search.found_work or device not in DEFAULT_DEVICES or not entry:
        return search
    key = _key_of_dead_end(graph, search)
    return best_search(graph, start, key) if key else search


def _key_of_dead_end(graph: Graph, search: Search) -> str | None:
    """The key on this backend of the first likely operator that has no dense kernel."""
    for step, visit in search.visits.items():
        if step.entry and visit.cost < UNLIKELY and not search.followed[step]:
            for key in map(DispatchKey.parse, graph.dispatcher.keys(step.entry)):
                if key.backend == search.device and not key.functionality.startswith("autograd"):
                    return str(key)
    return None
