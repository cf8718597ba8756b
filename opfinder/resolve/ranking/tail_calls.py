"""The main way of code that runs no kernel: as far as it hands its job on, by its result or by its name."""

from __future__ import annotations

import re
from itertools import islice

from opfinder.indexers.facts import Mark, Use, last_name
from opfinder.resolve.linking.plumbing import converts_for_python, is_check, is_plumbing_name
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.search import Search
from opfinder.resolve.words import shared_words, words_of

_WRAPS = re.compile(r"[Ww]rap|[Pp]ack|^THP\w+_New|Args::")  # converts to or from a Python object
_GLUE = re.compile(r"^_?(?:get|parse)(?:_|[A-Z]|$)|^THP\w+_(?:New|Wrap)")
_MOST_CALLS_OF_A_WRAPPER = 15
_MOST_PARTS_OF_A_WRAPPER = 2  # in Python, where far fewer calls are glue
_MOST_GUESSED_BRANCHES = 1  # beyond that, it is no longer the ordinary way


def tail_calls(search: Search, start: TrailStep | None = None) -> list[TrailStep]:
    """The way to `start`, or else the first root, and on through each callee that takes over."""
    way = search.way_to(start) if start else list(islice(search.visits, 1))
    branches_left = _MOST_GUESSED_BRANCHES
    while way and (link := _successor(search, way[-1], branches_left)):
        way.append(link.step)
        branches_left -= 0 if link.is_override else link.depth
    return way


def is_named_alike(search: Search, step: TrailStep) -> bool:
    """Whether a function has a word of the query's, and does more than check or fetch that thing."""
    name = last_name(step.name)
    is_asked_for = words_of(name) >= search.words.name >= words_of(name) - {"get"}
    return bool(shared_words(search.words.name, name)) and (is_asked_for or not is_glue(step))


def is_glue(step: TrailStep) -> bool:
    """Whether a function only checks, fetches or converts something."""
    name = last_name(step.name)
    return is_check(name) or is_plumbing_name(name) or bool(_GLUE.search(name))


def _successor(search: Search, step: TrailStep, deepest: int) -> Link | None:
    links = [
        link
        for link in search.likely_links(step)
        if (link.depth <= deepest or link.is_override)
        and _can_take_over(search, link)
        and search.is_child(link.step, step)
    ]
    if named := [link for link in links if not link.is_call or is_named_alike(search, link.step)]:
        return min(named, key=lambda link: _unlikeness(search, link))
    is_asked_for = step.marks & Mark.METHOD and words_of(last_name(step.name)) == search.words.name
    if is_asked_for or len(search.followed[step]) > _MOST_CALLS_OF_A_WRAPPER:
        return None
    if step.marks & Mark.CLASS:  # a class leads only to its methods
        return min(links, key=lambda link: link.tier, default=None)
    if (
        step.definition
        and len([link for link in search.likely_links(step) if link.tier == Tier.WORK])
        > _MOST_PARTS_OF_A_WRAPPER
    ):
        return None
    # Of the calls that make the result, the last is the outermost.
    returned = [
        link for link in reversed(links) if link.flags & Use.RETURNED and not _WRAPS.search(link.step.name)
    ]
    trusted = [link for link in returned if not link.inferred or link.role or len(returned) == len(links)]
    return min(trusted, key=lambda link: (link.tier, link.surprise, link.depth), default=None)


def _unlikeness(search: Search, link: Link) -> tuple[int, ...]:
    shared = shared_words(search.words.name, last_name(link.step.name)) if link.is_call else 0
    return link.is_call, -shared, link.surprise, not link.flags & Use.RETURNED, link.depth


def _can_take_over(search: Search, link: Link) -> bool:
    step = link.step
    if converts_for_python(step.path or ""):
        return False
    if not link.is_call:
        return True
    if step.role == "op":
        return link.tier == Tier.WORK and search.is_named(step)
    if step.definition and step.definition.kind == "class":  # one that only holds a result takes over nothing
        return bool(search.followed.get(step))
    return step.role != "stub" and not step.marks & Mark.CLASS
