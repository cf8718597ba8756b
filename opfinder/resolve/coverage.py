"""Checks that every operator and stub of a source leads somewhere, so that a new idiom shows up as a gap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opfinder.aten.dispatch_keys import backend
from opfinder.index.wheel.binary import CPU, CUDA
from opfinder.indexers.corpus import OPERATOR_TABLE
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep

DEFINED, GENERATED, UNIMPLEMENTED, MISSING = "defined", "generated", "no implementation", "not found"
NOT_SHIPPED = "not in this build"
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
    """How many of a source's operators and stubs lead to a definition."""

    entries: Mapping[str, int]  # the yaml's entries, by outcome
    stubs: Mapping[str, int]
    gaps: tuple[Gap, ...]
    unknown_keys: Mapping[str, int]  # yaml keys that opfinder does not know, and the line of the first use


def measure_coverage(graph: Graph) -> Coverage:
    """Follows every yaml entry and every stub to its kernels."""
    gaps: list[Gap] = []
    entries = Counter(
        _outcome(graph, graph.steps.operator(path, entry), graph.dispatcher.keys(entry), gaps)
        for path, entry in graph.catalog.entries.everything()
        if path == OPERATOR_TABLE
    )
    stubs = Counter(
        _outcome(graph, stub, graph.stubs.devices(name), gaps)
        for name in graph.catalog.stubs.names()
        for stub in graph.stubs.named(name)
    )
    unknown = graph.catalog.unknown_keys
    return Coverage(
        entries=dict(entries.most_common()),
        stubs=dict(stubs.most_common()),
        gaps=tuple(gaps),
        unknown_keys={name: found.line for name in unknown.names() for _, found in unknown[name]},
    )


def _outcome(graph: Graph, step: TrailStep, keys: list[str], gaps: list[Gap]) -> str:
    """Classes an operator or a stub by its kernels, and adds the undefined ones to `gaps`."""
    in_tree = [key for key in keys if not key.endswith(_OUT_OF_TREE)]
    kernels = [(key, kernel) for key in in_tree for kernel in _kernels(graph, step, key)]
    if not kernels:
        return UNIMPLEMENTED
    if missing := [(key, kernel) for key, kernel in kernels if kernel.undefined]:
        if not (missing := [(key, kernel) for key, kernel in missing if _can_be_found(graph, key)]):
            return NOT_SHIPPED
        gaps.extend(Gap(step.name, key, kernel.name, step.path or "", step.line) for key, kernel in missing)
        return MISSING
    return GENERATED if all(kernel.generated for _, kernel in kernels) else DEFINED


def _can_be_found(graph: Graph, key: str) -> bool:
    """A wheel has no C++ source, so a new kernel is known only if it has symbols for that device."""
    binary = graph.catalog.index.binary
    if not binary:
        return True
    if backend(key) == "mps":
        return binary.has_mps
    return binary.has_symbols(CUDA if backend(key) == "cuda" else CPU)


def _kernels(graph: Graph, step: TrailStep, key: str) -> Iterator[TrailStep]:
    for link in graph.links(step, key):
        delegate = link.step.entry
        if delegate and not delegate.delegate:
            yield from _kernels(graph, link.step, key)
        elif not delegate and link.step.role != "meta":
            yield link.step
