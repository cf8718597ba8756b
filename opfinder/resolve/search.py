"""Finds the likeliest way from a call's entry to the code that does its work on one device.

Every link has a cost that says how unlikely an ordinary call is to take it; the search is Dijkstra's.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from opfinder.facts import Entry, Mark, Use
from opfinder.resolve.devices import backend
from opfinder.resolve.graph import Graph
from opfinder.resolve.steps import Link, Step, Tier
from opfinder.schema import parse_schema

UNLIKELY: Final = 100.0  # the cost of a branch that an ordinary call does not take
ALTERNATIVES_MARGIN: Final = 14.0
_MOST_STEPS = 450
_FILLER_WORDS = frozenset(
    "torch aten nn functional tensor out impl stub kernel cpu cuda native symint linalg special ops default".split()
)
# Words that name a rare path. A query that has one is asking for that path.
_RARE_WORDS = re.compile(r"transpose|sparse|complex|quantiz|nested|dilated|depthwise|mkldnn|magma|miopen")


class Work:
    """What ending the search at a step costs: the less, the better an answer that step is."""

    REGISTERED_KERNEL: Final = 0.0
    LIBRARY_CALL: Final = 2.0
    VIEW: Final = 4.0
    LOOP: Final = 5.0
    DEVICE_FUNCTION: Final = 22.0
    COMPOSITE: Final = 60.0


class Intent(NamedTuple):
    """What a query says about the branch that it wants."""

    words: frozenset[str] = frozenset()  # of the name asked for
    hints: frozenset[str] = frozenset()  # of its arguments: `floor`, `bilinear`


class Visit(NamedTuple):
    cost: float
    parent: Step | None
    link: Link


@lru_cache(maxsize=16384)
def words_of(name: str) -> frozenset[str]:
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\dd", name.partition(".")[0] if "::" in name else name)
    return frozenset(word.lower() for word in found) - _FILLER_WORDS


class Search:
    def __init__(
        self,
        graph: Graph,
        roots: Iterable[Step],
        device: str,
        intent: Intent,
        tier: int,
        is_aside: bool = False,
    ) -> None:
        self.device, self.tier = device, tier
        self.is_aside = is_aside  # for the record only: no call of the query's goes this way
        self.visits: dict[Step, Visit] = {}
        self.followed: dict[Step, list[tuple[float, Link]]] = {}  # each step's links, with their own costs
        self.endings: list[tuple[float, Step]] = []
        self.best_score = float("inf")
        self._graph, self._intent, self._backend = graph, intent, backend(device)
        self._wanted_rare = {word for word in intent.words | intent.hints if _RARE_WORDS.match(word)}
        self._not_here = {"cpu": Use.NOT_CPU, "cuda": Use.NOT_CUDA}.get(self._backend, Use.RARE)
        self._queue: list[tuple[float, int, Step | None, Link]] = [
            (float(turn), turn, None, Link(root)) for turn, root in enumerate(roots)
        ]
        self._turn = len(self._queue)

    @property
    def best(self) -> Step | None:
        return min(self.endings, key=lambda ending: ending[0])[1] if self.endings else None

    @property
    def is_cut_short(self) -> bool:
        return any(link.step not in self.visits for *_, link in self._queue)

    def run(self, exhaustive: bool, stop_at: Container[Step] = (), limit: int = _MOST_STEPS) -> Search:
        """Goes on until nothing left can change the answer, or with `exhaustive` until all is seen."""
        queue, visits = self._queue, self.visits
        while queue and len(visits) < limit:
            if not exhaustive and queue[0][0] > self.best_score + ALTERNATIVES_MARGIN:
                break
            cost, _, parent, link = heapq.heappop(queue)
            if (step := link.step) in visits:
                continue
            visits[step] = Visit(cost, parent, link)
            if (work := self.work(link, parent)) is not None:
                self.endings.append((cost + work, step))
                self.best_score = min(self.best_score, cost + work)
            self.followed[step] = followed = [] if step in stop_at else self._priced(step)
            for price, onward in followed:
                if onward.step not in visits:
                    self._turn += 1
                    heapq.heappush(queue, (cost + price, self._turn, step, onward))
        return self

    def way_to(self, step: Step) -> list[Step]:
        way = [step]
        while parent := self.visits[way[-1]].parent:
            way.append(parent)
        return way[::-1]

    def work(self, link: Link, parent: Step | None) -> float | None:
        step = link.step
        if step.role == "library":
            return Work.LIBRARY_CALL
        if step.generated or not step.path:
            return None
        if link.role == "kernel":
            return Work.REGISTERED_KERNEL
        if link.role == "impl" and parent and isinstance(parent.fact, Entry):
            if parse_schema(parent.fact.schema).returns_view and not self._graph.dispatcher.is_implicit(
                parent.fact, self.device
            ):
                return Work.VIEW
            if not step.marks & Mark.LOOPS:
                return Work.DEVICE_FUNCTION if link.device else Work.COMPOSITE
        return Work.LOOP if step.marks & (Mark.LOOPS | Mark.GLOBAL | Mark.JITERATOR) else None

    def is_named(self, step: Step) -> bool:
        """Whether a step's name has a word of the query's."""
        return not self._intent.words.isdisjoint(words_of(step.name))

    def _priced(self, step: Step) -> list[tuple[float, Link]]:
        priced = []
        for link in self._graph.links(step, self.device):
            device = link.step.device
            if link.tier > self.tier:
                continue
            if device and device != self._backend and not link.device:
                if (
                    device == "cpu" and step.device == self._backend
                ):  # a GPU function can fall back to the CPU
                    priced.append((UNLIKELY + self._price(step, link), link))
                continue
            priced.append((self._price(step, link), link))
        return priced

    def _price(self, caller: Step, link: Link) -> float:
        step, flags = link.step, link.flags
        price = 0.25 + 2.0 * link.depth + 3.0 * link.tier + link.inferred - 0.05 * min(link.sites, 4)
        if not link.line:
            return price  # the dispatcher's choice, not a call
        words = words_of(step.name)
        is_asked_for = not (self._wanted_rare.isdisjoint(words) and self._intent.hints.isdisjoint(words))
        if flags & self._not_here == self._not_here and not is_asked_for:
            price += UNLIKELY
        price += UNLIKELY * (bool(flags & Use.CHECK) + bool(flags & Use.OTHER_BUILD))
        price += 0.0 if flags & Use.RETURNED else 0.5
        if step.role in ("op", "stub"):
            shared = len(self._intent.words & words)
            price += 4.0 / (1 + 2 * shared) + 0.1 * (len(words) - shared)
            price += 12.0 if self._intent.hints and self._intent.hints.isdisjoint(words) else 0.0
        if step.role == "op":
            price += 5.0 if caller.device else 2.0  # a device's own code mostly does its own work
        return price


def best_search(graph: Graph, roots: Sequence[Step], device: str, intent: Intent, tier: int) -> Search:
    """Stoops to copies and then to allocation only while no real work is found."""
    best = Search(graph, roots, device, intent, tier).run(exhaustive=False)
    for lower in range(tier + 1, Tier.PLUMBING + 1):
        if best.best_score < Work.COMPOSITE:
            break
        other = Search(graph, roots, device, intent, lower).run(exhaustive=False)
        if other.best_score < min(best.best_score, Work.COMPOSITE) or not best.endings:
            best = other
    return best
