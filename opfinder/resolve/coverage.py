"""Checks that every operator and stub of a source leads somewhere, so that a new idiom shows up as a gap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opfinder.indexers.corpus import OPERATOR_TABLE
from opfinder.indexers.facts import OperatorEntry
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Step

DEFINED, GENERATED, UNIMPLEMENTED, MISSING = "defined", "generated", "no implementation", "not found"
_OUT_OF_TREE = ("xpu", "mtia", "hpu")  # their kernels live in other repositories


@dataclass(frozen=True)
class Gap:
    """A kernel that the source names, and whose definition the index lacks."""

    owner: str  # an operator or a stub
    key: str
    kernel: str
    path: str
    line: int


@dataclass(frozen=True)
class Coverage:
    entries: Mapping[str, int]  # the yaml's entries, by outcome
    stubs: Mapping[str, int]
    gaps: tuple[Gap, ...]
    unknown_keys: Mapping[str, int]  # yaml keys that opfinder does not know, and the line of the first use


def measure_coverage(graph: Graph) -> Coverage:
    dispatcher, gaps = graph.dispatcher, list[Gap]()

    def outcome(step: Step, keys: list[str]) -> str:
        kernels = [
            (key, kernel)
            for key in keys
            if not key.endswith(_OUT_OF_TREE)
            for kernel in _kernels(graph, step, key)
        ]
        missing = [(key, kernel) for key, kernel in kernels if kernel.undefined]
        gaps.extend(Gap(step.name, key, kernel.name, step.path or "", step.line) for key, kernel in missing)
        if missing or not kernels:
            return MISSING if missing else UNIMPLEMENTED
        return GENERATED if all(kernel.generated for _, kernel in kernels) else DEFINED

    entries = Counter(
        outcome(graph.steps.operator(path, entry), dispatcher.keys(entry))
        for path, entry in graph.catalog.entries.everything()
        if path == OPERATOR_TABLE
    )
    stubs = Counter(
        outcome(stub, dispatcher.stub_devices(name))
        for name in graph.catalog.stubs.names()
        for stub in dispatcher.stubs(name)
    )
    unknown = graph.catalog.unknown_keys
    keys = {name: found.line for name in unknown.names() for _, found in unknown[name]}
    return Coverage(dict(entries.most_common()), dict(stubs.most_common()), tuple(gaps), keys)


def _kernels(graph: Graph, step: Step, key: str) -> Iterator[Step]:
    for link in graph.links(step, key):
        if isinstance(link.step.fact, OperatorEntry):
            yield from _kernels(graph, link.step, key) if not getattr(link.step.fact, "delegate", "") else ()
        elif link.step.role != "meta":
            yield link.step
