"""The main way of code that runs no kernel: as far as it hands its job on, by its result or by its name."""

from __future__ import annotations

import re
from itertools import islice

from opfinder.indexers.facts import Mark, Use, last_name
from opfinder.resolve.linking.plumbing import converts_for_python, is_check
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.words import shared_words, words_of

_WRAPS = re.compile(r"[Ww]rap|[Pp]ack|^THP\w+_New|Args::")  # converts to or from a Python object
_MOST_CALLS_OF_A_WRAPPER = 15
_MOST_GUESSED_BRANCHES = 1  # beyond that, it is no longer the ordinary way


def tail_calls(search: Search, start: TrailStep | None = None) -> list[TrailStep]:
    """The way to `start`, or else the first root, and on through each callee that takes over."""
    way = search.way_to(start) if start else list(islice(search.visits, 1))
    branches_left = _MOST_GUESSED_BRANCHES
    while way and (link := _successor(search, way[-1], branches_left)):
        way.append(link.step)
        branches_left -= link.depth
    return way


def _successor(search: Search, step: TrailStep, deepest: int) -> Link | None:
    links = [
        link
        for link in search.likely_links(step)
        if link.depth <= deepest and _can_take_over(search, link) and search.is_child(link.step, step)
    ]
    own_words = words_of(last_name(step.name))
    if step.marks & Mark.METHOD and own_words == search.words.name:
        # The very method asked for is the answer, unless it only forwards to its namesake.
        return next((link for link in links if words_of(last_name(link.step.name)) == own_words), None)
    if named := [link for link in links if not link.is_call or _is_named_alike(search, link.step)]:
        return min(named, key=lambda link: link.depth)
    if len(search.followed[step]) > _MOST_CALLS_OF_A_WRAPPER:
        return None
    if step.marks & Mark.CLASS:  # a class leads only to its methods
        return min(links, key=lambda link: link.tier, default=None)
    # Of the calls that make the result, the last is the outermost.
    returned = [
        link for link in reversed(links) if link.flags & Use.RETURNED and not _WRAPS.search(link.step.name)
    ]
    trusted = [link for link in returned if not link.inferred or link.role or len(returned) == len(links)]
    return min(trusted, key=lambda link: link.tier, default=None)


def _can_take_over(search: Search, link: Link) -> bool:
    if converts_for_python(link.step.path or ""):
        return False
    if not link.is_call:
        return True
    if link.step.role == "op":
        return link.tier == Tier.WORK and search.is_named(link.step)
    return link.step.role != "stub" and not link.step.marks & Mark.CLASS


def _is_named_alike(search: Search, step: TrailStep) -> bool:
    name = last_name(step.name)
    is_glue = is_check(name) or name.endswith(("_names", "_New"))
    return bool(shared_words(search.words.name, name)) and not is_glue
