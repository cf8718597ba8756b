"""Walks the graph backwards, from a stub or function up to the operators that reach it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from opfinder.aten.dispatch_keys import backend, is_device
from opfinder.aten.names import OpName, aten_op, base_name
from opfinder.index.store import Row
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.trails.tree import Subtree

_MOST_STEPS = 300
_ORIGINS = ("op", "backward")


class Callers:
    """The callers of some steps. Each is a candidate from the index, confirmed by following its links."""

    def __init__(self, graph: Graph, targets: Sequence[TrailStep], most: int = _MOST_STEPS) -> None:
        self._graph = graph
        self._towards: dict[TrailStep, Link | None] = dict.fromkeys(targets)  # the next link to a target
        self.origins: list[TrailStep] = []  # operators, backward nodes or public Python; nearest first
        backends = set[str]()
        self.origins += (step for step in targets if _is_public_python(step))
        pending = deque(step for step in targets if step not in self.origins)
        while pending and len(self._towards) < most + len(targets):
            step = pending.popleft()
            for caller, link in self._callers(step, delegates_only=step.role == "op" and step not in targets):
                backends.add(backend(link.device))
                if caller not in self._towards:
                    self._towards[caller] = link
                    if not _is_public_python(caller):
                        pending.append(caller)
                    if caller.role in _ORIGINS or _is_public_python(caller):
                        self.origins.append(caller)
        self.is_cut_short = bool(pending)
        self.backends = set(filter(is_device, backends))  # on which a target is reached; none for shared code
        self.origins.sort(key=lambda step: (step.role != "op", self._distance(step), step.name))

    def link_from_caller(self, target: TrailStep) -> Link:
        """How the nearest caller sees a target: a function is a kernel to its stub."""
        links = [link for link in self._towards.values() if link and link.step is target and link.role]
        return Link(target, role=links[0].role, device=links[0].device) if links else Link(target)

    def nearest(self, target: TrailStep) -> TrailStep | None:
        """The first function that was found to call a target."""
        return next((caller for caller, link in self._towards.items() if link and link.step is target), None)

    def trees(self, expanded: set[TrailStep], most: int) -> list[Subtree]:
        """The way down from each origin. One that joins an earlier way ends where it joins."""
        found = []
        for origin in self.origins:
            if most <= 0:
                break
            tree = Subtree(Link(origin), repeated=origin in expanded)
            found.append(tree)
            most -= 1
            while tree.link.step not in expanded and (link := self._towards[tree.link.step]):
                expanded.add(tree.link.step)
                repeated = link.step in expanded and self._towards[link.step] is not None
                tree.children = [
                    Subtree(link, devices=[link.device] if link.device else [], repeated=repeated)
                ]
                tree = tree.children[0]
                most -= 1
        return found

    def _distance(self, step: TrailStep) -> int:
        """The number of links to a target, not counting those by which an overload delegates to another."""
        distance = 0
        while link := self._towards[step]:
            if not step.role == link.step.role == "op":
                distance += 1
            step = link.step
        return distance

    def _callers(self, step: TrailStep, delegates_only: bool) -> Iterator[tuple[TrailStep, Link]]:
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


def _is_public_python(step: TrailStep) -> bool:
    name = last_name(step.name)
    return step.role == "python" and (not name.startswith("_") or name.endswith("__"))
