"""The notes of an answer that are about dispatch keys, dtypes and overrides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from opfinder.model import Node
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.operators import describe
from opfinder.resolve.queries.start import Start
from opfinder.resolve.ranking.keys import lacks_kernel
from opfinder.resolve.ranking.main_way import main_way
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.words import shared_words


def key_notes(graph: Graph, start: Start, searches: dict[str, Search]) -> Iterator[str]:
    """Says which devices have no kernel, and where another key than the one asked for is shown."""
    if not start.entry:
        return
    if missing := [device for device, search in searches.items() if lacks_kernel(graph, start, search)]:
        keys = describe(graph, start.operators[0]).dispatch_keys
        others = f"it has kernels for {', '.join(keys)}" if keys else "the source registers none for it"
        yield f"{start.entry.op} has no kernel for {' or '.join(missing).upper()}; {others}"
    if shown := [search.device for device, search in searches.items() if search.device != device]:
        yield f"shown for the dispatch key {' and '.join(shown)}; to pick another, use --device"


def dtype_notes(dtype: str, answer: Mapping[str, Sequence[Node]]) -> Iterator[str]:
    """Says where the kernel's dtype switch lacks the dtype that was asked for."""
    for device, nodes in answer.items() if dtype else ():
        if nodes and nodes[0].dtypes and dtype not in nodes[0].dtypes:
            yield (
                f"the dtype switch of {nodes[0].name} has no {dtype}, "
                f"so on {device.upper()} the input is converted first or the call fails"
            )


def override_notes(graph: Graph, searches: Iterable[Search]) -> Iterator[str]:
    """Names the Python code that can replace the kernel of the operator that was asked for."""
    notes: dict[tuple[str, int], str] = {}
    for search in searches:
        for position, op in enumerate(step.name for step in main_way(search) if step.role == "op"):
            is_asked_for = not position or shared_words(search.words.name, op)
            for path, override in graph.catalog.overrides[op] if is_asked_for else ():
                if override.key.lower() in ("", search.device):
                    kernel = f"{override.key} kernel".strip()
                    note = f"{path}:{override.line} can replace the {kernel} of {op} from Python"
                    notes.setdefault((path, override.line), note)
    yield from notes.values()
