"""The direct callers of a step: candidates from the index, each confirmed by following its links."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opfinder.aten.names import OpName, aten_op, base_name
from opfinder.index.store import Row
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.shaders import names_in_strings
from opfinder.resolve.linking.steps import Link, TrailStep


class Neighbours:
    """Looks one link backwards."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def callers(self, step: TrailStep, delegates_only: bool = False) -> Iterator[tuple[TrailStep, Link]]:
        """Each caller with its link; with `delegates_only`, only the overloads that delegate to it."""
        if step.role == "backward":
            return
        if step.role == "python":
            yield from self._python_callers(step)
            return
        candidates = self._delegating_overloads(step) if delegates_only else self._candidates(step)
        for candidate in dict.fromkeys(candidates):
            for device in self._devices(candidate):
                links = self._graph.links(candidate, device)
                if calls := [link for link in links if link.step is step]:
                    yield candidate, calls[0]._replace(sites=len(calls))
                for link in links:
                    if (
                        link.step.generated and link.step is not step
                    ):  # it is in no file, so no candidate of its own
                        yield from (
                            (link.step, inner) for inner in link.step.known_links if inner.step is step
                        )

    def _python_callers(self, step: TrailStep) -> Iterator[tuple[TrailStep, Link]]:
        rows = self._graph.catalog.index.mentioning(last_name(step.name))
        for caller in filter(None, map(self._graph.step_of, rows)):
            links = self._graph.links(caller) if caller.role == "python" and caller is not step else []
            yield from [(caller, link) for link in links if link.step is step][:1]

    def _devices(self, step: TrailStep) -> list[str]:
        if step.entry:
            return self._graph.dispatcher.keys(step.entry)
        return self._graph.stubs.devices(step.name) if step.role == "stub" else [""]

    def _delegating_overloads(self, step: TrailStep) -> Iterator[TrailStep]:
        op = aten_op(base_name(step.name))
        yield from self._graph.dispatcher.overloads(op)
        yield from self._graph.dispatcher.overloads(op.in_place)

    def _candidates(self, step: TrailStep) -> Iterator[TrailStep]:
        name = base_name(step.name) if step.role == "op" else last_name(step.name)
        suffixes = ("", "_out", "_outf", "_symint") if step.role == "op" else ("",)
        for spelling in (name + suffix for suffix in suffixes):
            for row in self._graph.catalog.index.mentioning(spelling):
                yield from (found for found in self._mentioners(row, spelling) if found and found is not step)
        if step.function and step.function.scope == "metal":
            paths = (
                path
                for text in names_in_strings(name)
                for path in self._graph.catalog.index.files_mentioning(text)
            )
            rows = (
                row for path in paths if "/mps/" in path for row in self._graph.catalog.index.in_file(path)
            )
            yield from filter(None, map(self._graph.step_of, rows))
        # An implicit composite, a meta function and a ufunc's loop are named by convention alone.
        stem = name.removeprefix("CUDAFunctor_").removeprefix("ufunc_")
        while stem:
            yield from self._graph.dispatcher.overloads(aten_op(stem))
            if stub := self._graph.stubs.find(f"{stem}_stub"):
                yield stub
            stem = stem.rpartition("_")[0]

    def _mentioners(self, row: Row, name: str) -> Sequence[TrailStep | None]:
        """The steps whose links a row that mentions a name may be part of."""
        graph, catalog = self._graph, self._graph.catalog
        if catalog.stub_kernels.holds(row):
            return graph.stubs.named(catalog.stub_kernels.name_of(row))
        if catalog.op_kernels.holds(row):
            return [graph.dispatcher.operator(OpName.parse(catalog.op_kernels.name_of(row)))]
        if not catalog.definitions.holds(row) and f'{name}"' in row.payload:
            return [graph.step_of(row)]
        return []


def is_public_python(step: TrailStep) -> bool:
    name = last_name(step.name)
    return step.role == "python" and (not name.startswith("_") or name.endswith("__"))
