"""Finds the cheapest way from a call's entry to the code that does its work on one device, by Dijkstra."""

from __future__ import annotations

import heapq
from collections.abc import Container
from itertools import pairwise
from typing import Final, NamedTuple

from opfinder.aten.dispatch_keys import backend
from opfinder.aten.dtypes import find_dtype
from opfinder.indexers.facts import Mark, Use
from opfinder.resolve.evaluation.branches import judged_links
from opfinder.resolve.evaluation.comparison import Comparer
from opfinder.resolve.evaluation.entry import entry_frame
from opfinder.resolve.evaluation.frame import Frame
from opfinder.resolve.evaluation.profile import FLOAT32, CallProfile
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.queries.start import QueryWords, Start
from opfinder.resolve.ranking import features
from opfinder.resolve.ranking.features import NESTED_SHARE, UNLIKELY, Charge, price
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
        self, graph: Graph, start: Start, device: str, tier: int, frame: Frame | None = None
    ) -> None:
        """`frame` has the root's arguments, where another search has worked them out."""
        self._root_frame = frame
        self._charges: dict[tuple[TrailStep, TrailStep], list[Charge]] = {}  # by caller and callee
        self.start = start
        self.device = device
        self.words = words = start.words
        self.tier = tier
        self.visits: dict[TrailStep, Visit] = {}  # parents before their children
        self.followed: dict[TrailStep, list[PricedLink]] = {}
        self.endings: list[Ending] = []
        self.best: TrailStep | None = None
        self.best_score = float("inf")
        self.below_wrapper: TrailStep | None = None  # where the work is, if the best ending is only a wrapper
        self.graph = graph
        self._pricing = Pricing(graph, device, words)
        profile = CallProfile(
            device, find_dtype(start.dtype) or FLOAT32, words.name | words.dimension, start.needs_gradient
        )
        self._comparer = Comparer(graph.catalog, profile)
        self._dense_comparer = Comparer(graph.catalog, profile.dense())
        self._calls: dict[TrailStep, dict[TrailStep, list[Link]]] = {}  # by caller, then by callee
        self._queue: list[tuple[float, int, TrailStep | None, Link]] = [
            (float(position), position, None, Link(root)) for position, root in enumerate(start.roots)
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
        if self.best and self.best.device == "cuda":
            self._visit_own_callees(self.dispatched_function(self.way_to(self.best)))
        return self

    def of_callee(self, caller: TrailStep, operator: TrailStep) -> Search:
        """A settled search for an operator that a visited step calls, with the arguments of that call."""
        start = Start([operator], QueryWords(words_of(operator.name)), dtype=self.start.dtype)
        frame = self.visits[caller].frame.enter(self._calls[caller][operator])
        return Search(self.graph, start, self.device, Tier.WORK, frame).settle()

    def explore(self, stop_at: Container[TrailStep] = (), most: int = _MOST_STEPS) -> Search:
        """Goes on through the unlikely branches, without changing the answer."""
        while self._queue and len(self.visits) < most:
            self._visit_next(stop_at)
        return self

    def all_endings(self) -> list[Ending]:
        """Every step that does work, cheapest first. Unlike `endings`, it has the unlikely ones too."""
        endings = filter(None, map(self._ending, self.explore().visits.values()))
        return sorted(endings, key=lambda ending: ending.score)

    def charges_to(self, ending: TrailStep) -> list[Charge]:
        """Every feature of the way to an ending."""
        on_the_way = [charge for call in pairwise(self.way_to(ending)) for charge in self._charges[call]]
        return on_the_way + (
            self._pricing.ending_charges(self.visits[ending], self.likely_links(ending)) or []
        )

    def dispatched_function(self, way: list[TrailStep]) -> TrailStep:
        """The last written function on a way that the dispatcher or a stub chose; else the way's end."""
        chosen = (step for step in reversed(way) if self.link_to(step).role in ("kernel", "impl"))
        return next((step for step in chosen if not step.generated), way[-1])

    def direct_callees(self, step: TrailStep) -> list[PricedLink]:
        """The links out of a visited step, plumbing and all."""
        return self._priced_links(self.visits[step], Tier.PLUMBING)[0]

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

    def calls(self, caller: TrailStep, callee: TrailStep) -> list[Link]:
        """Every call of a callee by a visited step, the likeliest first."""
        return self._calls[caller][callee]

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
        """Visits what costs at most `margin` more than the best way. It shrinks as the prices do."""
        put_off = []
        while self._queue and len(self.visits) < _MOST_STEPS:
            cost, _, parent, _ = self._queue[0]
            if cost > min(self.best_score + margin, 2 * UNLIKELY):
                break
            if parent and cost > self.best_score + margin * self.visits[parent].share:
                put_off.append(heapq.heappop(self._queue))
            elif (visit := self._visit_next(())) and (ending := self._ending(visit)):
                self.endings.append(ending)
                if ending.score < self.best_score:
                    self.best_score, self.best = ending
        for entry in put_off:
            heapq.heappush(self._queue, entry)

    def _visit_own_callees(self, top: TrailStep) -> None:
        """Visits the likely code below a function, up to other operators, to find all its GPU kernels."""
        inside = {step for step in self.visits if top in self.way_to(step)}
        put_off = []
        while self._queue and self._queue[0][0] < UNLIKELY and len(self.visits) < _MOST_STEPS:
            _, _, parent, link = self._queue[0]
            if parent not in inside or link.step.is_dispatched or parent.marks & Mark.GLOBAL:
                put_off.append(heapq.heappop(self._queue))
            elif self._visit_next(()):
                inside.add(link.step)
        for entry in put_off:
            heapq.heappush(self._queue, entry)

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
        self.followed[step], self._calls[step] = (
            ([], {}) if step in stop_at else self._priced_links(visit, self.tier)
        )
        for link_price, onward in self.followed[step]:
            if onward.step not in self.visits:
                self._pushed += 1
                heapq.heappush(self._queue, (cost + link_price, self._pushed, step, onward))
        return visit

    def _arrival(self, cost: float, parent: TrailStep | None, link: Link) -> Visit:
        step = link.step
        share, words, unwrapped = 1.0, self.words.all, False
        is_below_operator, is_aside = step.role in ("op", "backward"), self._pricing.is_aside(link)
        if parent:
            above = self.visits[parent]
            is_below_operator, is_aside = (
                is_below_operator or above.is_below_operator,
                is_aside or above.is_aside,
            )
            share, words, unwrapped = above.share, above.words, above.unwrapped
        if not unwrapped and link.device == self.device != backend(self.device):
            unwrapped = not only_forwards(self.graph, step, self.device)
        if step.role == "op" and link.is_call:
            share *= NESTED_SHARE
            words = words_of(step.name) | (
                self.words.all if self.is_named(step) else self.words.all - self.words.name
            )
            if self._pricing.is_asked_for(step.name):  # `_sparse_addmm` is still sparse
                unwrapped = False
        if parent:
            comparer = self._dense_comparer if unwrapped and step.role == "op" else None
            frame = self.visits[parent].frame.enter(self._calls[parent][step], comparer)
        else:
            frame = self._root_frame or entry_frame(self.graph, self._comparer, self.start, step)
        return Visit(cost, parent, link, share, words, unwrapped, frame, is_below_operator, is_aside)

    def _priced_links(self, visit: Visit, tier: int) -> tuple[list[PricedLink], dict[TrailStep, list[Link]]]:
        """The link to each callee up to a tier, and all the calls that it stands for."""
        links = self.graph.links(visit.link.step, self.device, visit.unwrapped)
        calls = judged_links(visit.frame, [link for link in links if link.tier <= tier])
        likeliest = [group[0] for group in calls.values()]
        by_sibling = self._pricing.sibling_charges(visit, likeliest)
        priced = []
        for link in likeliest:
            if charges := self._pricing.link_charges(visit, link):
                charges += [by_sibling[link.step]] if link.step in by_sibling else []
                self._charges.setdefault((visit.link.step, link.step), charges)
                priced.append(PricedLink(price(charges), link))
        return priced, calls

    def _ending(self, visit: Visit) -> Ending | None:
        step = visit.link.step
        charges = self._pricing.ending_charges(visit, self.likely_links(step))
        return Ending(visit.cost + price(charges), step) if charges else None


def best_search(graph: Graph, start: Start, device: str) -> Search:
    """Searches at one tier, and lets in copies and then allocation only while no real work is found."""
    best = Search(graph, start, device, start.tier).settle()
    for wider in range(start.tier + 1, Tier.PLUMBING + 1):
        if best.found_work:
            break
        other = Search(graph, start, device, wider).settle()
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
        if step.role == "op":  # code that only allocates its result fills it in some other way
            return link.tier != Tier.PLUMBING or search.is_named(step)
    return True
