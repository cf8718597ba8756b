"""Walks the graph backwards, from a stub or function up to the operators that reach it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from opfinder.aten.dispatch_keys import backend, is_device
from opfinder.aten.names import base_name
from opfinder.indexers.facts import OperatorEntry, last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Step
from opfinder.resolve.queries.internals import Internals
from opfinder.resolve.trails.tree import Branch

_MOST_STEPS = 300
_ORIGINS = ("op", "backward")


class Callers:
    """Every caller is a candidate from the index, confirmed by following its links forwards."""

    def __init__(self, graph: Graph, internals: Internals, targets: Sequence[Step]) -> None:
        self._graph, self._internals = graph, internals
        self._towards: dict[Step, Link | None] = dict.fromkeys(targets)
        self.origins: list[Step] = []
        self.backends = set[str]()  # those on which some operator reaches a target; empty for shared code
        pending = deque(targets)
        while pending and len(self._towards) < _MOST_STEPS:
            step = pending.popleft()
            for caller, link in self._callers(step, delegates_only=step.role == "op" and step not in targets):
                self.backends.add(backend(link.device))
                if caller not in self._towards:
                    self._towards[caller] = link
                    pending.append(caller)
                    if caller.role in _ORIGINS:
                        self.origins.append(caller)
        self.is_cut_short = bool(pending)
        self.backends = set(filter(is_device, self.backends))
        self.origins.sort(
            key=lambda step: (step.role != "op", self._length(step, skip_delegates=True), step.name)
        )

    def link_from_caller(self, target: Step) -> Link:
        """How the nearest caller sees a target: a function is a kernel to its stub."""
        links = [link for link in self._towards.values() if link and link.step is target and link.role]
        return Link(target, role=links[0].role, device=links[0].device) if links else Link(target)

    def branches(self, placed: set[Step], most: int) -> list[Branch]:
        """The way down from each origin. One that joins an earlier way ends where it joins."""
        found = []
        for origin in self.origins:
            if most <= 0:
                break
            branch = top = Branch(Link(origin), 0, repeated=origin in placed)
            while (step := branch.link.step) not in placed and (link := self._towards[step]):
                placed.add(step)
                repeated = link.step in placed and self._towards[link.step] is not None
                branch.children = [Branch(link, 0, [link.device] if link.device else [], repeated=repeated)]
                branch = branch.children[0]
                most -= 1
            found.append(top)
            most -= 1
        return found

    def _length(self, step: Step, skip_delegates: bool) -> int:
        length = 0
        while link := self._towards[step]:
            length += not (skip_delegates and step.role == link.step.role == "op")
            step = link.step
        return length

    def _callers(self, step: Step, delegates_only: bool) -> Iterator[tuple[Step, Link]]:
        if step.role == "backward":
            return
        for candidate in dict.fromkeys(self._candidates(step, delegates_only)):
            for device in self._devices(candidate):
                for link in self._graph.links(candidate, device):
                    if link.step is step:
                        yield candidate, link
                    elif link.step.generated and any(inner.step is step for inner in link.step.fixed or ()):
                        yield link.step, next(inner for inner in link.step.fixed or () if inner.step is step)

    def _devices(self, step: Step) -> list[str]:
        if isinstance(step.fact, OperatorEntry):
            return self._graph.dispatcher.keys(step.fact)
        return self._graph.dispatcher.stub_devices(step.name) if step.role == "stub" else [""]

    def _candidates(self, step: Step, delegates_only: bool) -> Iterator[Step]:
        dispatcher, catalog = self._graph.dispatcher, self._graph.catalog
        if delegates_only:
            yield from dispatcher.overloads(f"aten::{base_name(step.name)}")
            yield from dispatcher.overloads(f"aten::{base_name(step.name)}_")
            return
        name = base_name(step.name) if step.role == "op" else last_name(step.name)
        spellings = [name]
        if step.role == "op":
            spellings += [f"{name}_out", f"{name}_outf", f"{name}_symint"]
        for spelling in spellings:
            for row in catalog.index.mentioning(spelling):
                found = None
                if catalog.stub_kernels.holds(row):
                    yield from dispatcher.stubs(catalog.stub_kernels.name_of(row))
                elif catalog.op_kernels.holds(row):
                    found = dispatcher.operator(catalog.op_kernels.name_of(row))
                elif not catalog.definitions.holds(row) and f'{spelling}"' in row.payload:
                    found = self._internals.step_of(row)
                if found and found is not step:
                    yield found
        # An implicit composite, a meta function and a ufunc's loop are named by convention alone.
        core = name.removeprefix("CUDAFunctor_").removeprefix("ufunc_")
        while core:
            yield from dispatcher.overloads(f"aten::{core}")
            if stub := dispatcher.stub(f"{core}_stub"):
                yield stub
            core = core.rpartition("_")[0]
