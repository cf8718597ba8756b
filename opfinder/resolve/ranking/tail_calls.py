"""The main way of code that runs no kernel: as far as it hands its job on, by its result or by its name."""

from __future__ import annotations

import re
from itertools import islice

from opfinder.indexers.facts import Mark, Use, last_name
from opfinder.resolve.linking.plumbing import converts_for_python, is_check
from opfinder.resolve.linking.steps import Link, Step, Tier
from opfinder.resolve.linking.words import shared_words, words_of
from opfinder.resolve.ranking.search import UNLIKELY, Search

_WRAPS = re.compile(r"[Ww]rap|[Pp]ack|^THP\w+_New|Args::")  # converts to or from a Python object
_MOST_CALLS_OF_A_WRAPPER = 15


def tail_calls(search: Search, start: Step | None = None) -> list[Step]:
    way = search.way_to(start) if start else list(islice(search.visits, 1))
    branches = 1  # beyond one guess at a branch, it is no longer the ordinary way
    while way and (link := _successor(search, way[-1], branches)):
        way.append(link.step)
        branches -= link.depth
    return way


def _successor(search: Search, step: Step, deepest: int) -> Link | None:
    links = [
        link
        for price, link in search.followed[step]
        if price < UNLIKELY and link.depth <= deepest and _can_take_over(search, link)
        if (visit := search.visits.get(link.step)) and visit.parent is step
    ]
    name = last_name(step.name)
    if step.marks & Mark.METHOD and words_of(name) == search.intent.words:
        # The very method asked for is the answer, unless it only forwards to its namesake.
        return next((link for link in links if words_of(last_name(link.step.name)) == words_of(name)), None)
    if named := [link for link in links if not link.line or _is_named_alike(search, link.step)]:
        return min(named, key=lambda link: link.depth)
    if len(search.followed[step]) > _MOST_CALLS_OF_A_WRAPPER:
        return None
    # Of the calls that make the result, the last is the outermost.
    returned = [
        link for link in reversed(links) if link.flags & Use.RETURNED and not _WRAPS.search(link.step.name)
    ]
    trusted = [link for link in returned if not link.inferred or link.role or len(returned) == len(links)]
    if step.marks & Mark.CLASS:  # a class leads only to its methods
        trusted = links
    return min(trusted, key=lambda link: link.tier, default=None)


def _can_take_over(search: Search, link: Link) -> bool:
    if converts_for_python(link.step.path or ""):
        return False
    if link.line and link.step.role == "op":
        return link.tier == Tier.WORK and search.is_named(link.step)
    return not link.line or not (link.step.role == "stub" or link.step.marks & Mark.CLASS)


def _is_named_alike(search: Search, step: Step) -> bool:
    name = last_name(step.name)
    is_glue = is_check(name) or name.endswith(("_names", "_New"))
    return bool(shared_words(search.intent.words, name)) and not is_glue
