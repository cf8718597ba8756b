"""Finds the likeliest way from a call's entry to the code that does its work on one device.

Every link has a price that says how unlikely an ordinary call is to take it; the search is Dijkstra's.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Container, Iterable, Sequence
from typing import Final, NamedTuple

from opfinder.aten.dispatch_keys import backend
from opfinder.aten.schema import parse_schema
from opfinder.indexers.facts import Mark, OperatorEntry, Use
from opfinder.resolve.linking.devices import INSIDE, inside
from opfinder.resolve.linking.forwarding import only_forwards
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.libraries import is_auxiliary
from opfinder.resolve.linking.steps import Link, Step, Tier
from opfinder.resolve.linking.words import Intent, shared_words, strangeness, words_of

UNLIKELY: Final = 100.0  # the price of a branch that an ordinary call does not take
ALTERNATIVES_MARGIN: Final = 6.0
_THIN_KERNEL_MARGIN = 25.0
_NOT_HINTED = 20.0
_MOST_STEPS = 450
# Which operator a composite calls matters more than how far that operator's own kernel is.
_NESTED_WEIGHT = 0.3
# Words that name a rare path. A query or device that has one is asking for that path.
_RARE_WORDS = re.compile(
    r"transpose|sparse|[bc]s[rc]|complex|quantized|nested|dilated|depthwise|miopen|mps|fused"
)
_WORKING = Mark.LOOPS | Mark.GLOBAL | Mark.JITERATOR


class Work:
    """What ending the search at a step costs: the less, the better an answer that step is."""

    REGISTERED_KERNEL: Final = 0.0
    LIBRARY_CALL: Final = 1.0
    VIEW: Final = 4.0
    LOOP: Final = 6.0
    AUXILIARY_CALL: Final = 12.0
    DEVICE_FUNCTION: Final = 22.0
    COMPOSITE: Final = 60.0


class Visit(NamedTuple):
    cost: float
    parent: Step | None
    link: Link
    weight: float  # how much the choices below it count
    words: frozenset[str]  # the query's, and those of the nearest operator above
    device: str  # what the operators that it calls dispatch on


class Search:
    def __init__(self, graph: Graph, roots: Iterable[Step], device: str, intent: Intent, tier: int) -> None:
        self.device, self.intent, self.tier = device, intent, tier
        self.visits: dict[Step, Visit] = {}
        self.followed: dict[Step, list[tuple[float, Link]]] = {}  # each step's links, with their prices
        self.endings: list[tuple[float, Step]] = []
        self.best: Step | None = None
        self.deeper: Step | None = None  # where the work is, if the best ending is only a wrapper
        self.best_score = float("inf")
        self._graph, self._backend = graph, backend(device)
        words = intent.words if "conv" in intent.words else intent.words - {"transpose"}  # rare only there
        self._asked_for = intent.hints.union(_RARE_WORDS.findall(" ".join([*words, device])))
        self._not_here = {"cpu": Use.NOT_CPU, "cuda": Use.NOT_CUDA}.get(self._backend, Use.RARE)
        self._queue: list[tuple[float, int, Step | None, Link]] = [
            (float(turn), turn, None, Link(root)) for turn, root in enumerate(roots)
        ]
        self._turn = len(self._queue)

    @property
    def is_cut_short(self) -> bool:
        return any(link.step not in self.visits for *_, link in self._queue)

    def settle(self) -> Search:
        """Goes on until nothing left can change the shortlist."""
        self._run_to(ALTERNATIVES_MARGIN)
        if self.best and self.visits[self.best].link.role == "kernel" and not self._works_itself(self.best):
            self._run_to(_THIN_KERNEL_MARGIN)
            below = [pair for pair in self.endings if self.best in self.way_to(pair[1])[:-1]]
            self.deeper = min(below, key=lambda pair: pair[0])[1] if below else None
        return self

    def _run_to(self, margin: float) -> None:
        while self._queue and len(self.visits) < _MOST_STEPS:
            if self._queue[0][0] > min(self.best_score + margin, 2 * UNLIKELY):
                break
            self._advance((), may_end=True)

    def _works_itself(self, step: Step) -> bool:
        """False for a wrapper that only calls other operators."""
        callees = [link.step for price, link in self.followed.get(step, ()) if price < UNLIKELY]
        own = [callee for callee in callees if callee in self.visits and self.visits[callee].parent is step]
        if step.marks & (_WORKING | Mark.FUNCTOR) or step.role == "library":
            return True
        return any(self._works_itself(callee) for callee in own if callee.role not in ("op", "stub"))

    def explore(self, stop_at: Container[Step] = (), most: int = _MOST_STEPS) -> Search:
        """Goes on through the unlikely branches, for the whole trail."""
        while self._queue and len(self.visits) < most:
            self._advance(stop_at, may_end=False)
        return self

    def way_to(self, step: Step) -> list[Step]:
        way = [step]
        while parent := self.visits[way[-1]].parent:
            way.append(parent)
        return way[::-1]

    def is_named(self, step: Step) -> bool:
        """Whether a step's name has a word of the query's."""
        return bool(shared_words(self.intent.words | self.intent.hints, step.name))

    def _advance(self, stop_at: Container[Step], may_end: bool) -> None:
        cost, _, parent, link = heapq.heappop(self._queue)
        if (step := link.step) in self.visits:
            return
        weight, words, device = (
            self.visits[parent][3:] if parent else (1.0, self.intent.words | self.intent.hints, self.device)
        )
        if link.device == device != self._backend and not only_forwards(self._graph, step, device):
            device = inside(device)
        if step.role == "op" and link.line:
            weight *= _NESTED_WEIGHT
            device = (
                self.device if self._is_asked_for(step.name) else device
            )  # `_sparse_addmm` is still sparse
            words = (
                words_of(step.name)
                | (self.intent.words if self.is_named(step) else frozenset())
                | self.intent.hints
            )
        self.visits[step] = visit = Visit(cost, parent, link, weight, words, device)
        self.followed[step] = followed = [] if step in stop_at else self._priced(step, visit)
        for price, onward in followed:
            if onward.step not in self.visits:
                self._turn += 1
                heapq.heappush(self._queue, (cost + price, self._turn, step, onward))
        if may_end and (work := self._work(visit)) is not None:
            score = cost + work * (weight if work < Work.COMPOSITE else 1.0)
            self.endings.append((score, step))
            if score < self.best_score:
                self.best, self.best_score = step, score

    def _work(self, visit: Visit) -> float | None:
        link, step = visit.link, visit.link.step
        if step.role == "library":
            is_alike = any(step.name.startswith(word) for word in visit.words)
            return Work.AUXILIARY_CALL if is_auxiliary(step.name) else Work.LIBRARY_CALL - 0.9 * is_alike
        if step.generated or not step.path:
            return None
        if link.role == "kernel":
            return Work.REGISTERED_KERNEL
        likely = [onward for price, onward in self.followed[step] if price < UNLIKELY]
        # What a function hands on to a stub or a library is its main work, not its own loops.
        hands_on = any(
            onward.step.role == "stub" or onward.role == "kernel" or onward.step.marks & Mark.GLOBAL
            for onward in likely
        )
        loops = step.marks & _WORKING and not hands_on and not step.path.startswith("torch/csrc/")
        entry = visit.parent.fact if visit.parent and link.role == "impl" else None
        if not isinstance(entry, OperatorEntry):
            is_launched = step.marks & Mark.GLOBAL  # of a function's several kernels, most only prepare
            return Work.LOOP + strangeness(visit.words, step.name) * bool(is_launched) if loops else None
        is_explicit = not self._graph.dispatcher.is_implicit(entry, self.device)
        if is_explicit and parse_schema(entry.schema).returns_view:
            return Work.VIEW
        if loops:
            return Work.LOOP
        if is_explicit and visit.weight < 1 and not likely and not link.device and self.is_named(step):
            return Work.LIBRARY_CALL  # a composite that only moves data is still one of its caller's choices
        return Work.DEVICE_FUNCTION if link.device else Work.COMPOSITE

    def _priced(self, step: Step, visit: Visit) -> list[tuple[float, Link]]:
        priced = []
        for link in self._graph.links(step, visit.device):
            if link.tier > self.tier:
                continue
            device = link.step.device
            if not device or device == self._backend or link.device:
                price = self._price(step, link, visit.words) + self._leaves_its_kind(link, visit.device)
                priced.append((self._rarity(link) + visit.weight * price, link))
            elif device == "cpu" and step.device == self._backend:  # a GPU function can fall back to the CPU
                priced.append((UNLIKELY, link))
        return priced

    def _leaves_its_kind(self, link: Link, device: str) -> float:
        """A sparse or nested kernel is a better answer than the dense operators that it may call."""
        if not (link.line and link.step.role == "op" and device.startswith(INSIDE)):
            return 0.0
        is_own = self._is_asked_for(link.step.name) and self.is_named(link.step)
        return 0.0 if is_own else Work.DEVICE_FUNCTION

    def _rarity(self, link: Link) -> float:
        if not (flags := link.flags & (Use.RARE | Use.CHECK | Use.OTHER_BUILD)):
            return 0.0
        is_rare = flags & self._not_here == self._not_here and not self._is_asked_for(link.step.name)
        return UNLIKELY * (is_rare + bool(flags & Use.CHECK) + bool(flags & Use.OTHER_BUILD))

    def _is_asked_for(self, name: str) -> bool:
        return bool(shared_words(self._asked_for, name)) and self._asked_for.issuperset(
            _RARE_WORDS.findall(name)
        )

    def _price(self, caller: Step, link: Link, words: frozenset[str]) -> float:
        step = link.step
        # A wrapper that is named after a mode passes that mode.
        depth = 0 if link.mode.lower() in self.intent.words else link.depth
        price = 0.25 + depth + 3.0 * link.tier + link.inferred
        if not link.line:
            return price  # the dispatcher's choice, not a call
        price += 0.0 if link.flags & Use.RETURNED else 0.5
        price += 10.0 * bool(caller.marks & Mark.GLOBAL)  # a GPU kernel's helpers are only its parts
        if link.inferred and not link.tie and _RARE_WORDS.search(step.name.lower()):
            price += 10.0  # of the classes that a receiver may have, the special ones are the least likely
        hints = self.intent.hints
        if link.mode and hints:
            return price if words_of(link.mode) == hints else price + 2 * _NOT_HINTED
        if step.role not in ("op", "stub") and link.role != "kernel":
            return price
        price += strangeness(words, step.name)
        if hints and not shared_words(hints, step.name):
            price += _NOT_HINTED
        if isinstance(step.fact, OperatorEntry):
            price += 6.0 / min(link.sites, 4)  # most branches lead to the usual operator
            price += 1.5 * self._graph.dispatcher.is_implicit(step.fact, self.device)  # often a fallback
            price += 3.0 * bool(caller.device)  # a device's own code mostly does its own work
            price += 6.0 * (
                not shared_words(words, step.name) and self._graph.dispatcher.is_pointwise(step.fact)
            )  # glue around the work
        return price


def best_search(graph: Graph, roots: Sequence[Step], device: str, intent: Intent, tier: int) -> Search:
    """Stoops to copies and then to allocation only while no real work is found."""
    best = Search(graph, roots, device, intent, tier).settle()
    for lower in range(tier + 1, Tier.PLUMBING + 1):
        if best.best_score < Work.COMPOSITE:
            break
        other = Search(graph, roots, device, intent, lower).settle()
        if other.best and not makes_the_result(other, other.best):
            other.best, other.best_score, other.endings = None, float("inf"), []
        if other.best_score < Work.COMPOSITE or best.best_score >= UNLIKELY:
            best = other if other.best_score <= best.best_score else best
    return best


def makes_the_result(search: Search, ending: Step) -> bool:
    """Python and binding code fills and copies for many reasons; only what it returns is its work."""
    for step in search.way_to(ending):
        link = search.visits[step].link
        if link.line and not link.flags & Use.RETURNED and not search.is_named(step):
            return False
        if step.role == "op":
            break
    return True
