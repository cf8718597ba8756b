"""Finds the cheapest way from a call's entry to the code that does its work on one device, by Dijkstra."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterable, Sequence
from typing import Final, NamedTuple

from opfinder.aten.dispatch_keys import backend
from opfinder.indexers.facts import Mark, Use
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.queries.start import QueryWords
from opfinder.resolve.ranking import features
from opfinder.resolve.ranking.features import NESTED_SHARE, UNLIKELY, price
from opfinder.resolve.ranking.forwarding import only_forwards
from opfinder.resolve.ranking.pricing import WORKS_ITSELF, Pricing, Visit
from opfinder.resolve.words import words_of

ALTERNATIVES_MARGIN: Final = 6.0  # a way that costs this much more than the best is still an answer
_WRAPPER_MARGIN = 25.0  # how far to look below a registered kernel that only calls other operators
_MOST_STEPS = 450


class PricedLink(NamedTuple):
    price: float
    link: Link


class Ending(NamedTuple):
    """A step that does work, and the cost of the way that ends there."""

    score: float
    step: TrailStep


class Search:
    """One search. `settle` finds the answer, and `explore` goes on for the whole trail."""

    def __init__(
        self, graph: Graph, roots: Iterable[TrailStep], device: str, words: QueryWords, tier: int
    ) -> None:
        self.device = device
        self.words = words
        self.tier = tier
        self.visits: dict[TrailStep, Visit] = {}  # parents before their children
        self.followed: dict[TrailStep, list[PricedLink]] = {}
        self.endings: list[Ending] = []
        self.best: TrailStep | None = None
        self.best_score = float("inf")
        self.below_wrapper: TrailStep | None = None  # where the work is, if the best ending is only a wrapper
        self._graph = graph
        self._pricing = Pricing(graph, device, words)
        self._queue: list[tuple[float, int, TrailStep | None, Link]] = [
            (float(position), position, None, Link(root)) for position, root in enumerate(roots)
        ]
        self._pushed = len(self._queue)  # breaks ties in the order of the source

    @property
    def is_cut_short(self) -> bool:
        return any(link.step not in self.visits for *_, link in self._queue)

    @property
    def found_work(self) -> bool:
        """Whether the best way ends at something better than a composite."""
        return self.best_score < features.COMPOSITE.weight

    def settle(self) -> Search:
        """Searches until nothing that is left can change the shortlist."""
        self._run_to(ALTERNATIVES_MARGIN)
        if self.best and self.visits[self.best].link.role == "kernel" and not self._works_itself(self.best):
            self._run_to(_WRAPPER_MARGIN)
            below = [ending for ending in self.endings if self.best in self.way_to(ending.step)[:-1]]
            self.below_wrapper = min(below, key=lambda ending: ending.score).step if below else None
        return self

    def explore(self, stop_at: Container[TrailStep] = (), most: int = _MOST_STEPS) -> Search:
        """Goes on through the unlikely branches, without changing the answer."""
        while self._queue and len(self.visits) < most:
            self._visit_next(stop_at)
        return self

    def forget_endings(self) -> None:
        self.best, self.best_score, self.endings = None, float("inf"), []

    def way_to(self, step: TrailStep) -> list[TrailStep]:
        """The steps from a root to a visited step."""
        way = [step]
        while parent := self.visits[way[-1]].parent:
            way.append(parent)
        return way[::-1]

    def link_to(self, step: TrailStep) -> Link:
        """The link by which a visited step was reached."""
        return self.visits[step].link

    def likely_links(self, step: TrailStep) -> list[Link]:
        """The links out of a step that an ordinary call may take."""
        return [link for cost, link in self.followed.get(step, ()) if cost < UNLIKELY]

    def is_child(self, step: TrailStep, parent: TrailStep) -> bool:
        """Whether the cheapest way to a step comes from `parent`."""
        return step in self.visits and self.visits[step].parent is parent

    def is_named(self, step: TrailStep) -> bool:
        """Whether a step's name has a word of the query's."""
        return self._pricing.is_named(step)

    def _run_to(self, margin: float) -> None:
        while self._queue and len(self.visits) < _MOST_STEPS:
            if self._queue[0][0] > min(self.best_score + margin, 2 * UNLIKELY):
                break
            if visit := self._visit_next(()):
                self._try_ending(visit)

    def _works_itself(self, step: TrailStep) -> bool:
        """False for a wrapper that only calls other operators."""
        if step.marks & (WORKS_ITSELF | Mark.FUNCTOR) or step.role == "library":
            return True
        callees = [link.step for link in self.likely_links(step) if self.is_child(link.step, step)]
        return any(self._works_itself(callee) for callee in callees if not callee.is_dispatched)

    def _visit_next(self, stop_at: Container[TrailStep]) -> Visit | None:
        """Takes the cheapest link off the queue. Returns its visit, if it leads to a new step."""
        cost, _, parent, link = heapq.heappop(self._queue)
        step = link.step
        if step in self.visits:
            return None
        visit = self.visits[step] = self._arrival(cost, parent, link)
        self.followed[step] = [] if step in stop_at else self._priced_links(visit)
        for link_price, onward in self.followed[step]:
            if onward.step not in self.visits:
                self._pushed += 1
                heapq.heappush(self._queue, (cost + link_price, self._pushed, step, onward))
        return visit

    def _arrival(self, cost: float, parent: TrailStep | None, link: Link) -> Visit:
        step = link.step
        share, words, unwrapped = 1.0, self.words.all, False
        if parent:
            above = self.visits[parent]
            share, words, unwrapped = above.share, above.words, above.unwrapped
        if not unwrapped and link.device == self.device != backend(self.device):
            unwrapped = not only_forwards(self._graph, step, self.device)
        if step.role == "op" and link.is_call:
            share *= NESTED_SHARE
            words = words_of(step.name) | (self.words.all if self.is_named(step) else self.words.arguments)
            if self._pricing.is_asked_for(step.name):  # `_sparse_addmm` is still sparse
                unwrapped = False
        return Visit(cost, parent, link, share, words, unwrapped)

    def _priced_links(self, visit: Visit) -> list[PricedLink]:
        priced = []
        for link in self._graph.links(visit.link.step, self.device, visit.unwrapped):
            if link.tier <= self.tier and (charges := self._pricing.link_charges(visit, link)):
                priced.append(PricedLink(price(charges), link))
        return priced

    def _try_ending(self, visit: Visit) -> None:
        step = visit.link.step
        if charges := self._pricing.ending_charges(visit, self.likely_links(step)):
            score = visit.cost + price(charges)
            self.endings.append(Ending(score, step))
            if score < self.best_score:
                self.best, self.best_score = step, score


def best_search(
    graph: Graph, roots: Sequence[TrailStep], device: str, words: QueryWords, tier: int
) -> Search:
    """Searches at one tier, and lets in copies and then allocation only while no real work is found."""
    best = Search(graph, roots, device, words, tier).settle()
    for wider in range(tier + 1, Tier.PLUMBING + 1):
        if best.found_work:
            break
        other = Search(graph, roots, device, words, wider).settle()
        if other.best and not makes_the_result(other, other.best):
            other.forget_endings()
        if (other.found_work or best.best_score >= UNLIKELY) and other.best_score <= best.best_score:
            best = other
    return best


def makes_the_result(search: Search, ending: TrailStep) -> bool:
    """Whether each call down to the first operator is returned. Python and bindings also copy on the side."""
    for step in search.way_to(ending):
        link = search.link_to(step)
        if link.is_call and not link.flags & Use.RETURNED and not search.is_named(step):
            return False
        if step.role == "op":
            break
    return True
