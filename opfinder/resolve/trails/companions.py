"""What the first screen shows beside the main way, although no kernel is found through it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from opfinder.indexers.facts import Mark, Use
from opfinder.model import NoteKind
from opfinder.resolve.evaluation.branches import choosing_calls
from opfinder.resolve.linking.python_calls import CONSTRUCTOR
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.main_way import runs_kernel
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.ranking.tail_calls import is_glue, is_named_alike

_MOST_PARTS = 6


class Companion(NamedTuple):
    parent: TrailStep
    link: Link
    remark: NoteKind | None = None


def companions(search: Search, way: list[TrailStep]) -> Iterator[Companion]:
    yield from _choosers(search, way) if runs_kernel(search) else _parts(search, way)
    for step in way:
        if search.link_to(step).role == "impl":  # a functor that it hands to a template, as a cell to a layer
            functors = [link for link in search.likely_links(step) if link.step.marks & Mark.FUNCTOR]
            yield from (Companion(step, link) for link in functors if search.is_named(link.step))
    if search.start.shows_constructor:
        yield from _constructor(search, search.start.roots[0])


def _choosers(search: Search, way: list[TrailStep]) -> Iterator[Companion]:
    """The function whose result picks the main way's branch, and the helpers in the other branches."""
    for step, callee in pairwise(way):
        frame = search.visits[step].frame
        for chooser in choosing_calls(frame, search.link_to(callee)):
            yield Companion(step, chooser, "chooses")
            for link in search.likely_links(step):
                is_rival = link.step.role == "helper" and chooser in choosing_calls(frame, link)
                if is_rival and any(inner.step.role == "op" for inner in _work(search, link.step)):
                    yield Companion(step, link)


def _parts(search: Search, way: list[TrailStep]) -> Iterator[Companion]:
    """Code that is no kernel has no one end: what its last step calls, and its namesakes on the way."""
    for step in way:
        links = [link for link in _work(search, step) if link.step not in way and _is_a_part(link)]
        if step is not way[-1]:
            links = [link for link in links if _shares_the_job(search, link)]
        links.sort(key=lambda link: (not _shares_the_job(search, link), link.surprise, link.depth))
        yield from (Companion(step, link) for link in links[:_MOST_PARTS])


def _constructor(search: Search, root: TrailStep) -> Iterator[Companion]:
    """A class's constructor, and the methods that it calls on its object."""
    for _, link in search.followed[root]:
        if link.step.name.endswith(CONSTRUCTOR):
            yield Companion(root, link)
            for inner in _work(search, link.step):
                if inner.site and inner.site.name.startswith(("self.", "super.")):
                    yield Companion(link.step, inner)


def _work(search: Search, step: TrailStep) -> list[Link]:
    """The likely calls of a step that do work, whether or not the search went there."""
    links = search.likely_links(step) if step in search.visits else search.graph.links(step)
    return [link for link in links if link.tier == Tier.WORK and link.is_call]


def _shares_the_job(search: Search, link: Link) -> bool:
    is_returned = link.step.role == "python" and link.flags & Use.RETURNED
    return bool(link.is_override or is_returned or is_named_alike(search, link.step))


def _is_a_part(link: Link) -> bool:
    step = link.step
    is_mention = link.flags & Use.PASSED and link.site and not link.site.args
    is_guessed_operator = link.is_guess and step.role == "op"
    return not (is_mention or is_guessed_operator or step.marks & Mark.CLASS or is_glue(step))
