"""Lists of operators, and of Tensor's methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from opfinder.aten.names import OpName, aten_op, base_name
from opfinder.aten.python_syntax import AUGMENTED_METHODS
from opfinder.indexers.facts import last_name
from opfinder.model import Operator, Place
from opfinder.resolve.linking.bindings import owner_of
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_names import METHODS, TENSOR_CLASS, CompiledName
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.operators import describe

# Python 2's in-place division is still bound.
_WRITING_SPECIAL_METHODS = frozenset({*AUGMENTED_METHODS, "__idiv__", "__setitem__"})


def all_operators(graph: Graph, wanted: Callable[[str], bool]) -> list[Operator]:
    """Every overload whose name is wanted, sorted by name."""
    return [describe(graph, step) for step in _operator_steps(graph) if wanted(step.name)]


def tensor_methods(graph: Graph, wanted: Callable[[str], bool]) -> list[Operator]:
    """Every method whose name is wanted: the operators that Python can call so, and those that are none."""
    written = _written_methods(graph)
    listed: list[tuple[str, Operator]] = []
    for operator in all_operators(graph, wanted):
        name = base_name(operator.op)
        if "method" in operator.variants and (name in written or graph.bindings.is_generated(name)):
            listed.append((OpName.parse(operator.op).short, replace(operator, binding=written.get(name))))
    for name, place in written.items():
        entries = graph.catalog.entries[aten_op(name).packet]
        if wanted(f"Tensor.{name}") and not any("method" in entry.variants for _, entry in entries):
            writes = ("self",) if _writes_by_convention(name) else ()
            method = Operator(
                f"Tensor.{name}", "", place.path, place.line, variants=("method",), writes=writes
            )
            listed.append((name, method))
    return [operator for _, operator in sorted(listed, key=lambda pair: pair[0])]


def _operator_steps(graph: Graph) -> Iterator[TrailStep]:
    for name in sorted({*graph.catalog.entries.names(), *graph.catalog.autogen.names()}):
        yield from graph.dispatcher.all_overloads(OpName.parse(name))


def _written_methods(graph: Graph) -> dict[str, Place]:
    """Where each hand-written method is. Python's definition of a name hides a binding's."""
    written = {}
    for path, row in graph.catalog.bindings.everything():
        if owner_of(row) == METHODS:
            function = graph.bindings.bound(CompiledName(METHODS, row.name), None).binding
            written[row.name] = Place(row.name, path, row.line)
            if function:
                written[row.name] = Place(row.name, function.path or "", function.line)
    for dotted in graph.catalog.definitions.names(TENSOR_CLASS + "."):
        for path, definition in graph.catalog.definitions[dotted]:
            written[last_name(dotted)] = Place(last_name(dotted), path, definition.line)
    return written


def _writes_by_convention(method: str) -> bool:
    return method in _WRITING_SPECIAL_METHODS if method.endswith("__") else method.endswith("_")
