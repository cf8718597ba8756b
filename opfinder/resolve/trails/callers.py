"""Walks the graph backwards, from a stub or function up to the operators that reach it."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from opfinder.aten.dispatch_keys import backend, is_device
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.trails.neighbours import Neighbours, is_public_python
from opfinder.resolve.trails.tree import Subtree

_MOST_STEPS = 300
_ORIGINS = ("op", "backward")


class Callers:
    """The callers of some steps, up to the first operators."""

    def __init__(self, graph: Graph, targets: Sequence[TrailStep], most: int = _MOST_STEPS) -> None:
        neighbours = Neighbours(graph)
        self._towards: dict[TrailStep, Link | None] = dict.fromkeys(targets)  # the next link to a target
        self.origins: list[TrailStep] = []  # operators, backward nodes or public Python; nearest first
        backends = set[str]()
        self.origins += (step for step in targets if is_public_python(step))
        pending = deque(step for step in targets if step not in self.origins)
        while pending and len(self._towards) < most + len(targets):
            step = pending.popleft()
            for caller, link in neighbours.callers(
                step, delegates_only=step.role == "op" and step not in targets
            ):
                backends.add(backend(link.device))
                if caller not in self._towards:
                    self._towards[caller] = link
                    if not is_public_python(caller):
                        pending.append(caller)
                    if caller.role in _ORIGINS or is_public_python(caller):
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
