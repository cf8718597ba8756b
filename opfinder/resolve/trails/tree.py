"""Cuts one tree out of the searches for several devices: each step is expanded once, on its likeliest way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from opfinder.aten.names import base_name
from opfinder.indexers.facts import Definition, Mark, OperatorEntry, Use
from opfinder.resolve.linking.steps import Link, Step, Tier
from opfinder.resolve.linking.words import has_other_dimension
from opfinder.resolve.ranking.search import UNLIKELY, Search
from opfinder.resolve.ranking.shortlist import shown_way

_MOST_SIBLINGS, _MOST_PARTS = 4, 10
_HELPERS_SHOWN_DEEP = 5
_WORKING = Mark.LOOPS | Mark.GLOBAL | Mark.FUNCTOR | Mark.JITERATOR


@dataclass
class Branch:
    link: Link
    cost: float
    devices: list[str] = field(default_factory=list)
    children: list[Branch] = field(default_factory=list)
    main: bool = False
    repeated: bool = False  # expanded elsewhere


class Tree:
    """`placed` holds the steps that earlier trees expanded, and grows. `asides` have no main way."""

    def __init__(
        self, searches: Sequence[Search], placed: set[Step], most: int, asides: Sequence[Search] = ()
    ) -> None:
        self._searches, self._placed = [*searches, *asides], placed
        self._parents: dict[Step, Step | None] = {}
        self._main: set[tuple[Step | None, Step]] = set()
        self._ways: dict[Search, list[Step]] = {}
        self._composites: list[Step] = []
        for search in searches:
            way, is_composite = shown_way(search)
            self._ways[search] = way
            self._composites += way[-1:] if is_composite else ()
            for parent, step in zip([None, *way], way, strict=False):
                self._parents.setdefault(step, parent)
                self._main.add((parent, step))
        visits = [(visit, step) for search in searches for step, visit in search.visits.items()]
        visits += (
            (visit, step) for search in asides for step, visit in search.visits.items() if visit.parent
        )
        for visit, step in sorted(visits, key=lambda pair: pair[0].cost):
            self._parents.setdefault(step, visit.parent)
        self._onward = self._worthwhile_links()
        self.is_cut_short = self._trim(most)

    def branch(self, root: Step, main: bool) -> Branch:
        return self._grown(Branch(Link(root), 0, main=main or (None, root) in self._main), None)

    def _worthwhile_links(self) -> dict[Step, dict[Step, Branch]]:
        onward: dict[Step, dict[Step, Branch]] = {}
        for search in self._searches:
            worthy = _leading_to_work(search, self._placed, self._ways.get(search, []))
            for step, followed in search.followed.items():
                branches, base = onward.setdefault(step, {}), search.visits[step].cost
                for price, link in followed:
                    if link.step in worthy:
                        branch = branches.setdefault(link.step, Branch(link, base + price))
                        branch.cost = min(branch.cost, base + price)
                        branch.main |= (step, link.step) in self._main or link.step.role == "meta"
                        if link.device and link.device not in branch.devices:
                            branch.devices.append(link.device)
        return onward

    def _trim(self, most: int) -> bool:
        """Drops the unlikeliest branches. A child costs more than its parent, so none is orphaned."""
        costs = sorted(branch.cost for branches in self._onward.values() for branch in branches.values())
        if len(costs) <= most:
            return False
        for step, branches in self._onward.items():
            self._onward[step] = {
                callee: branch
                for callee, branch in branches.items()
                if branch.cost < costs[most] or branch.main
            }
        return True

    def _grown(self, branch: Branch, parent: Step | None) -> Branch:
        step = branch.link.step
        children = list(self._onward.get(step, {}).values())
        if step in self._placed or (parent and self._parents.get(step) is not parent):
            branch.repeated = bool(children) or (step in self._placed and step.role == "op")
            return branch
        self._placed.add(step)
        on_way = branch.main and (parent is None or (parent, step) in self._main)
        for child in children:
            child.main &= on_way
        if on_way:
            words = self._searches[0].intent.words
            fitting = [
                child
                for child in children
                if child.main or not has_other_dimension(words, child.link.step.name)
            ]
            for sibling in _siblings(branch, fitting, step in self._composites):
                sibling.main = all(sibling.link.step is not above for _, above in self._main)
        # Source order reads best, but the dispatcher's links have none: meta, then device by device.
        children.sort(key=lambda child: child.link.line)
        branch.children = [self._grown(child, step) for child in children]
        return branch


def _siblings(branch: Branch, children: Sequence[Branch], is_composite: bool) -> list[Branch]:
    """What else an ordinary call may reach from a step on the main way."""
    others = [child for child in children if not child.main]
    if isinstance(fact := branch.link.step.fact, Definition) and fact.kind == "class":
        return others  # the layers of a module
    first = {_family(child.link.step): child for child in children if child.main}
    for child in sorted(others, key=lambda child: child.cost):
        link = child.link
        is_likely = link.line and link.tier == Tier.WORK and child.cost < branch.cost + UNLIKELY / 2
        if is_likely and (is_composite or _is_a_choice(link.step)):
            first.setdefault(_family(link.step), child)
    return [child for child in first.values() if not child.main][
        : _MOST_PARTS if is_composite else _MOST_SIBLINGS
    ]


def _family(step: Step) -> str:
    """The same for an operator's overloads and its in-place form."""
    return base_name(step.name).rstrip("_") if step.role == "op" else step.name


def _is_a_choice(step: Step) -> bool:
    """Pointwise and in-place operators beside the main one only add a bias or the like."""
    if isinstance(step.fact, OperatorEntry):
        return "pointwise" not in step.fact.tags and not base_name(step.name).endswith("_")
    return step.role == "stub" or "backend" in step.name


def _leading_to_work(search: Search, placed: set[Step], way: list[Step]) -> set[Step]:
    callers: dict[Step, list[Step]] = {}
    for step, followed in search.followed.items():
        for _, link in followed:
            callers.setdefault(link.step, []).append(step)
    pending = [
        step for step in search.visits if _is_work(search, step) or (step in placed and step.role == "op")
    ]
    pending += way
    worthy = set(pending)
    while pending:
        for caller in callers.get(pending.pop(), ()):
            if caller not in worthy:
                worthy.add(caller)
                pending.append(caller)
    return worthy


def _is_work(search: Search, step: Step) -> bool:
    cost, parent, link, *_ = search.visits[step]
    if link.role or step.role in ("library", "meta", "backward") or step.marks & _WORKING or parent is None:
        return True
    if step.role in ("op", "stub"):
        return search.visits[parent].parent is None  # elsewhere, one with no kernel here is another device's
    if link.flags & Use.ELEMENT and link.tier == Tier.WORK and parent.marks & _WORKING:
        return bool(step.fact and getattr(step.fact, "returns", "") in ("", "f"))  # the arithmetic of a loop
    # When plumbing is what was asked for, its helpers are the answer.
    return (
        search.tier == Tier.PLUMBING
        and cost < UNLIKELY
        and _depth_below_dispatch(search, step) <= _HELPERS_SHOWN_DEEP
    )


def _depth_below_dispatch(search: Search, step: Step) -> int:
    way = search.way_to(step)
    return next(
        (depth for depth, above in enumerate(reversed(way)) if search.visits[above].link.role), len(way) - 1
    )
