"""Lists of operators, and of Tensor's methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from opfinder.aten.names import base_name
from opfinder.model import Operator, Place
from opfinder.resolve.linking.bindings import owner_of
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_names import METHODS, TENSOR_CLASS, Compiled
from opfinder.resolve.linking.steps import Step
from opfinder.resolve.operators import describe


def operator_steps(graph: Graph) -> Iterator[Step]:
    for name in sorted({*graph.catalog.entries.names(), *graph.catalog.autogen.names()}):
        yield from graph.dispatcher.overloads(name)
        yield from graph.dispatcher.generated_overloads(name)


def all_operators(graph: Graph, wanted: Callable[[str], bool]) -> list[Operator]:
    return [describe(graph, step) for step in operator_steps(graph) if wanted(step.name)]


def tensor_methods(graph: Graph, wanted: Callable[[str], bool]) -> list[Operator]:
    """Python's definition of a name hides a hand-written binding, which hides a generated one."""
    catalog = graph.catalog
    written = {
        binding.name: (path, binding.line)
        for path, binding in catalog.bindings.everything()
        if owner_of(binding) == METHODS
    }
    for name in written:
        if function := graph.bindings.bound(Compiled(METHODS, name), None).binding:
            written[name] = (function.path or "", function.line)
    for name in catalog.definitions.names(TENSOR_CLASS + "."):
        written |= {name.rpartition(".")[2]: (path, found.line) for path, found in catalog.definitions[name]}
    found = []
    for operator in all_operators(graph, wanted):
        name = base_name(operator.op)
        if "method" in operator.variants and (name in written or graph.bindings.is_generated(name)):
            found.append(replace(operator, binding=Place(name, *written[name]) if name in written else None))
    found += (
        Operator(f"Tensor.{name}", "", path, line, ("method",), writes=("self",) * _writes(name))
        for name, (path, line) in written.items()
        if wanted(f"Tensor.{name}")
        and not any("method" in entry.variants for _, entry in catalog.entries[f"aten::{name}"])
    )
    return sorted(found, key=lambda operator: operator.op.removeprefix("aten::").removeprefix("Tensor."))


def _writes(method: str) -> bool:
    """With no schema there is only Python's convention to go by."""
    if method.endswith("__"):
        return method == "__setitem__" or (
            method.startswith("__i") and method[3:-2] not in ("nt", "ndex", "nvert", "ter")
        )
    return method.endswith("_")
