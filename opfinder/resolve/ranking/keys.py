"""Chooses the dispatch key to search for each device, and says where there is no kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from opfinder.aten.dispatch_keys import DEFAULT_DEVICES, backend
from opfinder.indexers.facts import OperatorEntry
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.words import shared_words
from opfinder.resolve.operators import describe
from opfinder.resolve.queries.lookup import Start
from opfinder.resolve.ranking.search import UNLIKELY, Search, Work, best_search
from opfinder.resolve.ranking.shortlist import main_way


def searches_for(graph: Graph, start: Start, devices: Sequence[str]) -> dict[str, Search]:
    searches = {device: _search(graph, start, device) for device in devices}
    entry = _entry(start)
    if entry and tuple(devices) == DEFAULT_DEVICES and not any(search.best for search in searches.values()):
        others = [
            key
            for key in graph.dispatcher.keys(entry)
            if key == backend(key) and not key.startswith("composite")
        ]
        searches |= {
            key: _search(graph, start, key) for key in others[:1]
        }  # such as an operator for MPS alone
    return searches


def _search(graph: Graph, start: Start, device: str) -> Search:
    """A call that is only for sparse, nested or quantized tensors is shown for those."""
    entry, dispatcher = _entry(start), graph.dispatcher
    if (
        entry
        and start.is_sparse
        and device in DEFAULT_DEVICES
        and dispatcher.key_for(entry, f"sparse{device}")
    ):
        device = f"sparse{device}"
    search = best_search(graph, start.roots, device, start.intent, start.tier)
    if start.intent.hints and not _follows_hints(search):
        start.intent = start.intent._replace(hints=frozenset())  # they name no branch
        search = best_search(graph, start.roots, device, start.intent, start.tier)
    if search.best_score < Work.COMPOSITE or device not in DEFAULT_DEVICES or not entry:
        return search
    flavours = (
        key
        for step, visit in search.visits.items()
        if isinstance(step.fact, OperatorEntry) and visit.cost < UNLIKELY and not search.followed[step]
        for key in dispatcher.keys(step.fact)
        if backend(key) == device and not key.startswith("autograd")
    )
    key = next(flavours, None)
    return best_search(graph, start.roots, key, start.intent, start.tier) if key else search


def _follows_hints(search: Search) -> bool:
    links = [search.visits[step].link for step in main_way(search)]
    return any(shared_words(search.intent.hints, link.mode or link.step.name) for link in links)


def _entry(start: Start) -> OperatorEntry | None:
    return fact if start.operators and isinstance(fact := start.operators[0].fact, OperatorEntry) else None


def lacks_kernel(graph: Graph, start: Start, search: Search) -> bool:
    entry = _entry(start)
    return (
        entry is not None
        and start.roots[0].role != "backward"
        and not graph.dispatcher.key_for(entry, search.device)
    )


def key_notes(graph: Graph, start: Start, searches: dict[str, Search]) -> Iterator[str]:
    if not (entry := _entry(start)):
        return
    missing = [device for device, search in searches.items() if lacks_kernel(graph, start, search)]
    if missing:
        keys = describe(graph, start.operators[0]).dispatch_keys
        others = f"it has kernels for {', '.join(keys)}" if keys else "the source registers none for it"
        yield f"{entry.op} has no kernel for {' or '.join(missing).upper()}; {others}"
    if flavoured := [search.device for device, search in searches.items() if search.device != device]:
        yield f"shown for the dispatch key {' and '.join(flavoured)}; to pick another, use --device"


def override_notes(graph: Graph, searches: Iterable[Search]) -> Iterator[str]:
    operators = (step.name for search in searches for step in main_way(search) if step.role == "op")
    for op in dict.fromkeys(operators):
        for path, override in graph.catalog.overrides[op]:
            kernel = " ".join(filter(None, [override.key, "kernel"]))
            yield f"{path}:{override.line} can replace the {kernel} of {op} from Python"
