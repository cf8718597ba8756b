"""Finds the backward node that a call's result gets: that of the last operator which autograd records."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from opfinder.aten.names import OpName, aten_op, base_name
from opfinder.aten.value_kinds import TUPLE
from opfinder.indexers.facts import Mark, Use
from opfinder.resolve.evaluation.branches import judged_links
from opfinder.resolve.evaluation.frame import Frame
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.main_way import main_way
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.trails.backward import backward_of, makes_tensor
from opfinder.resolve.values import Surprise

# For a contiguous float32 tensor, these return their argument itself.
_RETURN_THEIR_INPUT = frozenset({"to", "type_as", "contiguous", "conj", "resolve_conj", "resolve_neg"})
_MOST_FRAMES = 400


class ResultNode(NamedTuple):
    """The `grad_fn` of a call's result, and the operator that records it."""

    node: TrailStep
    operator: TrailStep
    is_certain: bool = True  # no branch on the way depends on what the query leaves open


def result_node(search: Search) -> ResultNode | None:
    """The node for the call of a settled search, whose tensors need a gradient."""
    way = main_way(search)
    if not way or not makes_tensor(search):
        return None
    return _Walk(search, way).through(search.visits[way[0]].frame)


class _Walk:
    """Follows what each function returns, down to an operator that is no composite."""

    def __init__(self, search: Search, way: Sequence[TrailStep]) -> None:
        self._graph = search.graph
        self._device = search.device
        self._next_on_way = dict(pairwise(way))
        self._open: list[TrailStep] = []
        self._frames = 0

    def through(self, frame: Frame) -> ResultNode | None:
        step = frame.step
        if step.name == "aten::reshape":  # of a contiguous tensor, it is a view
            step = self._graph.dispatcher.operator(aten_op("view")) or step
        if step.entry and not self._graph.dispatcher.is_implicit(step.entry, self._device):
            node = backward_of(self._graph, step.entry, self._device)
            return ResultNode(node, step) if node else None
        self._frames += 1
        if step in self._open or self._frames > _MOST_FRAMES:
            return None
        self._open.append(step)
        try:
            for link, is_certain in self._last_calls(frame):
                if found := self.through(frame.enter([link])):
                    return found._replace(is_certain=found.is_certain and is_certain)
            return None
        finally:
            self._open.pop()

    def _last_calls(self, frame: Frame) -> list[tuple[Link, bool]]:
        """The calls that make a step's result on its likeliest run, last first. True marks a certain one."""
        links = [link for link in self._graph.links(frame.step, self._device) if _may_be_recorded(link)]
        if frame.step.marks & Mark.UNREAD:  # machine code shows only the order of its calls
            return [(link, False) for link in reversed(links)]
        main = self._main_call(frame.step, _likely(frame, links))
        if not main or not main.site:
            return [(main, True)] if main else []
        # On a run that makes the main call, the branches that exclude it are not taken.
        on_that_run = frame.assuming(main.site.guard)
        # Of several results, the first is the main call's. Views after it are for the others.
        returns_several = frame.step.function is not None and frame.step.function.returns == TUPLE
        found = [(main, _is_certain(frame, main, Surprise.UNUSUAL))]
        for link in _likely(on_that_run, links):
            is_certain = _is_certain(on_that_run, link, Surprise.SECOND_CHOICE)
            computes = link.tier == Tier.WORK
            is_on_the_run = (is_certain and (computes or not returns_several)) or (
                computes and link.flags & Use.RETURNED
            )
            if (
                link.site is not main.site
                and not link.surprise
                and is_on_the_run
                and _is_in_result(frame, link)
            ):
                found.append((link, is_certain))
        return sorted(found, key=lambda pair: -_position(frame, pair[0]))

    def _main_call(self, step: TrailStep, calls: list[Link]) -> Link | None:
        """The call on the search's main way, or else the last of the likeliest that compute the result."""
        returned = [link for link in calls if link.flags & Use.RETURNED or not link.is_call]
        on_way = [link for link in calls if link.step is self._next_on_way.get(step)]
        on_way = [link for link in on_way if link in returned] or on_way
        if on_way:
            return min(on_way, key=lambda link: (link.surprise, link.depth))
        return min(returned, key=lambda link: (link.surprise, link.tier, -link.line), default=None)


def _likely(frame: Frame, links: Sequence[Link]) -> list[Link]:
    judged = (link for group in judged_links(frame, links).values() for link in group)
    return [link for link in judged if link.surprise < Surprise.UNUSUAL]


def _is_certain(frame: Frame, link: Link, least: int) -> bool:
    """Whether it would be at least this surprising if a call were not made."""
    return not link.site or not link.site.guard or frame.truth(link.site.guard).fails >= least


def _may_be_recorded(link: Link) -> bool:
    step = link.step
    if (
        link.tier == Tier.PLUMBING
        or link.flags & (Use.CHECK | Use.OTHER_BUILD)
        or step.role in ("stub", "meta")
    ):
        return False
    return step.role != "op" or not link.is_call or base_name(step.name) not in _RETURN_THEIR_INPUT


def _position(frame: Frame, link: Link) -> int:
    """A call's place in the order of evaluation, in which it follows the calls in its arguments."""
    return next((at for at, site in enumerate(frame.sites) if site is link.site), 0)


def _is_in_result(frame: Frame, link: Link) -> bool:
    """Whether a call's value is returned, or it changes in place one that is."""
    if link.flags & Use.RETURNED:
        return True
    receiver = link.site.args[0] if link.site and link.site.args else None
    is_in_place = link.step.role == "op" and OpName.parse(link.step.name).is_in_place
    return is_in_place and isinstance(receiver, int) and bool(frame.sites[receiver].flags & Use.RETURNED)
