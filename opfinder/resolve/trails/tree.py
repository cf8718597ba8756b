"""Cuts one tree out of the searches for several devices: each step is expanded once, on its likeliest way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from opfinder.aten.names import OpName
from opfinder.model import NoteKind
from opfinder.resolve.linking.python_calls import CONSTRUCTOR
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.main_way import shown_way
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.trails.companions import companions
from opfinder.resolve.trails.pruning import steps_in_trail
from opfinder.resolve.words import has_other_dimension

_MOST_SIBLINGS = 4
_MOST_PARTS_OF_A_COMPOSITE = 10


@dataclass
class Subtree:
    """One mention of a step in a trail, with what it leads to."""

    link: Link
    cost: float = 0
    devices: list[str] = field(default_factory=list)
    children: list[Subtree] = field(default_factory=list)
    main: bool = False
    repeated: bool = False  # expanded at another mention
    remark: NoteKind | None = None


class TrailBuilder:
    """Merges searches into trees of at most `most` nodes.

    `expanded` holds the steps that earlier trees expanded, and grows. `fallbacks` have no main way.
    With `keeps_callees`, whatever a function on a main way calls is there too, if only as a leaf.
    """

    def __init__(
        self,
        searches: Sequence[Search],
        expanded: set[TrailStep],
        most: int,
        fallbacks: Sequence[Search] = (),
        keeps_callees: bool = False,
    ) -> None:
        self._query_words = searches[0].words.name
        self._expanded = expanded
        self._parents: dict[TrailStep, TrailStep | None] = {}
        self._main_links: set[tuple[TrailStep | None, TrailStep]] = set()
        self._composites: set[TrailStep] = set()
        self._without_kernel: set[TrailStep] = set()  # the main way of code that is no kernel
        self._children: dict[TrailStep, dict[TrailStep, Subtree]] = {}

        ways = [self._add_main_way(search) for search in searches]
        visits = [visit for search in searches for visit in search.visits.values()]
        visits += (visit for search in fallbacks for visit in search.visits.values() if visit.parent)
        for visit in sorted(visits, key=lambda visit: visit.cost):
            self._parents.setdefault(visit.link.step, visit.parent)
        for search, way in zip(searches, ways, strict=True):
            self._add_links(search, way)
        for search in fallbacks:
            self._add_links(search, [])
        for search, way in zip(searches, ways, strict=True):
            for parent, link, remark in companions(search, way):
                shown = self._leaf(parent, link, search.visits[parent].cost if parent in search.visits else 0)
                shown.main, shown.remark = True, remark
                if link.step.name.endswith(CONSTRUCTOR) and parent is search.start.roots[0]:
                    self._main_links.add((parent, link.step))
            if keeps_callees:
                self._add_callees(search, way)
        self.is_cut_short = self._trim(most)

    def tree(self, root: TrailStep, main: bool) -> Subtree:
        return self._expand(Subtree(Link(root), main=main or (None, root) in self._main_links), None)

    def _add_main_way(self, search: Search) -> list[TrailStep]:
        way, ends_at_composite, runs_kernel = shown_way(search)
        if ends_at_composite:
            self._composites.add(way[-1])
        if not runs_kernel:
            self._without_kernel.update(way)
        for parent, step in zip([None, *way], way, strict=False):
            self._parents.setdefault(step, parent)
            self._main_links.add((parent, step))
        return way

    def _add_links(self, search: Search, way: list[TrailStep]) -> None:
        kept = steps_in_trail(search, self._expanded, way)
        for step, followed in search.followed.items():
            children = self._children.setdefault(step, {})
            for price, link in followed:
                is_alternative = step in way and link.step.is_dispatched and price < UNLIKELY
                if link.step not in kept and not is_alternative:
                    continue
                cost = search.visits[step].cost + price
                child = children.setdefault(link.step, Subtree(link, cost))
                if cost < child.cost:
                    child.cost, child.link = cost, child.link._replace(surprise=link.surprise)
                child.main |= (step, link.step) in self._main_links or link.step.role == "meta"
                if link.device and link.device not in child.devices:
                    child.devices.append(link.device)

    def _leaf(self, parent: TrailStep, link: Link, cost: float) -> Subtree:
        """A callee's mention, which is made if the search did not lead there."""
        self._parents.setdefault(link.step, parent)
        return self._children.setdefault(parent, {}).setdefault(link.step, Subtree(link, cost))

    def _add_callees(self, search: Search, way: list[TrailStep]) -> None:
        for step in way:
            for _, link in search.direct_callees(step):
                self._leaf(step, link, search.visits[step].cost + UNLIKELY)

    def _trim(self, most: int) -> bool:
        """Drops the costliest links, and says if it did. Children cost more than parents, so go first."""
        costs = sorted(child.cost for children in self._children.values() for child in children.values())
        if len(costs) <= most:
            return False
        for step, children in self._children.items():
            self._children[step] = {
                callee: child for callee, child in children.items() if child.cost < costs[most] or child.main
            }
        return True

    def _expand(self, tree: Subtree, parent: TrailStep | None) -> Subtree:
        step = tree.link.step
        children = list(self._children.get(step, {}).values())
        if step in self._expanded or (parent and self._parents.get(step) is not parent):
            tree.repeated = bool(children) or (step in self._expanded and step.role == "op")
            return tree
        self._expanded.add(step)
        if tree.main and (parent is None or (parent, step) in self._main_links):
            if step not in self._without_kernel:
                self._mark_siblings(tree, children)
        else:
            for child in children:
                child.main = False
        # Source order reads best, but the dispatcher's links have none: meta, then device by device.
        children.sort(key=lambda child: child.link.line)
        tree.children = [self._expand(child, step) for child in children]
        return tree

    def _mark_siblings(self, tree: Subtree, children: list[Subtree]) -> None:
        """Shows, beside the main way, what else an ordinary call may reach from a step on it."""
        fitting = [
            child
            for child in children
            if child.main or not has_other_dimension(self._query_words, child.link.step.name)
        ]
        on_main_way = {step for _, step in self._main_links}
        for sibling in _siblings(tree, fitting, tree.link.step in self._composites):
            sibling.main = sibling.link.step not in on_main_way


def _siblings(tree: Subtree, children: Sequence[Subtree], is_composite: bool) -> list[Subtree]:
    others = [child for child in children if not child.main]
    definition = tree.link.step.definition
    if definition and definition.kind == "class":
        return [child for child in others if child.link.inferred]  # the layers of a module
    first_of_family = {_family(child.link.step): child for child in children if child.main}
    for child in sorted(others, key=lambda child: child.cost):
        link = child.link
        is_likely = (
            (link.is_call or link.is_override)
            and link.tier == Tier.WORK
            and child.cost < tree.cost + UNLIKELY / 2
        )
        if is_likely and (is_composite or link.is_override or _is_a_choice(link.step)):
            first_of_family.setdefault(_family(link.step), child)
    most = _MOST_PARTS_OF_A_COMPOSITE if is_composite else _MOST_SIBLINGS
    return [child for child in first_of_family.values() if not child.main][:most]


def _family(step: TrailStep) -> str:
    """The same for an operator's overloads and its in-place form."""
    return OpName.parse(step.name).functional.base if step.role == "op" else step.name


def _is_a_choice(step: TrailStep) -> bool:
    """Whether a callee may run instead of the main one. Pointwise and in-place ones only add a bias or so."""
    if step.entry:
        return "pointwise" not in step.entry.tags and not OpName.parse(step.name).is_in_place
    return step.role == "stub"
