"""Walks backwards from changed code through composites, backward formulas and Python, the nearest first."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence

from opfinder.aten.dispatch_keys import DispatchKey
from opfinder.aten.names import OpName, base_name
from opfinder.indexers.corpus import Depth, depth_of
from opfinder.indexers.facts import Mark, Use, last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.trails.neighbours import Neighbours

# Distances. Within one operator's own code there is next to none.
_CALL = 0.05
_THROUGH_OPERATOR = 1.0
_IN_BRANCH = 0.25
_GUESSED = 1.0
_THROUGH_BACKWARD = 1.5
_OTHER_TENSORS = 3.0  # sparse, nested and quantized, which have test suites of their own
_FURTHEST = 4.0
_MOST_STEPS = 700
_MOST_MENTIONS = 120  # an operator that more files call is used by everything


class Reach:
    """Yields each step that can reach the targets, with its distance, for as long as it is asked."""

    def __init__(self, graph: Graph, targets: Sequence[TrailStep]) -> None:
        self._graph = graph
        self._targets = targets
        self._neighbours = Neighbours(graph)
        self.is_broad = False  # too much code calls the targets to follow it all
        self.is_cut = False  # the same holds further away
        self.reaches_backward = False

    def __iter__(self) -> Iterator[tuple[TrailStep, float]]:
        order, seen = itertools.count(), set[TrailStep]()
        queue = [(0.0, next(order), step, step.device) for step in self._targets]
        while queue:
            distance, _, step, device = heapq.heappop(queue)
            if step in seen:
                continue
            if len(seen) >= _MOST_STEPS + len(self._targets):
                self.is_broad |= distance < _THROUGH_OPERATOR
                self.is_cut = True
                return
            seen.add(step)
            yield step, distance
            for further, caller, on in self._callers(step, device, distance):
                if caller not in seen and distance + further < _FURTHEST:
                    heapq.heappush(queue, (distance + further, next(order), caller, on))

    def _callers(
        self, step: TrailStep, device: str, distance: float
    ) -> Iterator[tuple[float, TrailStep, str]]:
        """Each caller, with the distance to it and the only backend on which it reaches the targets."""
        if step.derivative:
            self.reaches_backward |= distance < _THROUGH_BACKWARD + _THROUGH_OPERATOR
            if operator := self._graph.dispatcher.operator(OpName.parse(step.derivative.op)):
                yield _CALL, operator, device
            return
        name = base_name(step.name) if step.role == "op" else last_name(step.name)
        is_common = self._graph.catalog.index.count_mentions(name) > _MOST_MENTIONS
        is_own_only = step.role == "op" and (is_common or distance + _THROUGH_OPERATOR >= _FURTHEST)
        # In native/, a name that many files have is rather that of a helper which each defines for itself.
        if (
            is_common
            and step.role != "op"
            and "/native/" not in (step.path or "")
            and not step.marks & Mark.LOCAL
        ):
            self.is_broad |= not distance and step.role != "python"
            self.is_cut |= step.role != "python"
            return
        found = list(self._neighbours.callers(step, delegates_only=is_own_only))
        if step.role == "op" and not is_own_only:
            found += self._python_callers(step, name)
        backends = {DispatchKey.parse(link.device).backend for _, link in found}
        for caller, link in found:
            key = DispatchKey.parse(link.device)
            only = key.backend if len(backends) == 1 else ""
            if len({device, key.backend, caller.device} - {""}) <= 1:
                yield _distance(step, caller, link, key), caller, device or caller.device or only

    def _python_callers(self, operator: TrailStep, name: str) -> Iterator[tuple[TrailStep, Link]]:
        """Python calls a binding, which leads to the operator."""
        graph = self._graph
        spellings = dict.fromkeys([name, *(name.removeprefix(p) for p in ("linalg_", "fft_", "special_"))])
        rows = (row for spelling in spellings for row in graph.catalog.index.mentioning(spelling))
        is_api = (row for row in rows if row.path.endswith(".py") and depth_of(row.path) == Depth.CORE)
        for caller in filter(None, map(graph.step_of, is_api)):
            for link in graph.links(caller):
                reached = [link.step, *(inner.step for inner in link.step.known_links)]
                if any(one.role == "op" and base_name(one.name) == name for one in reached):
                    yield caller, link
                    break


def _distance(step: TrailStep, caller: TrailStep, link: Link, key: DispatchKey) -> float:
    distance = _THROUGH_OPERATOR if step.role == "op" and link.is_call else _CALL
    if caller.role == "python" or link.flags & Use.RETURNED:  # mostly a thin wrapper
        distance /= 2
    if step.role == "op" and link.branch:
        distance += _IN_BRANCH
    if link.is_guess or link.flags & (Use.CHECK | Use.OTHER_BUILD):
        distance += _GUESSED
    if caller.role == "backward":
        distance += _THROUGH_BACKWARD
    if key.is_device and key.functionality and not _is_for_other_tensors(step):
        distance += _OTHER_TENSORS
    return distance + _OTHER_TENSORS * (
        _is_for_other_tensors(caller) and not _is_for_other_tensors(step) and step.role == "op"
    )


def _is_for_other_tensors(step: TrailStep) -> bool:
    return any(
        f"/native/{folder}/" in (step.path or "") for folder in ("sparse", "nested", "quantized", "ao_sparse")
    )
