"""The main way of code that runs no kernel, such as `torch.save`.

Such code has no ending for the search to find. Its way goes on as long as a callee takes over the job:
one that is named as the query, or the one whose result a short wrapper returns. Of several, the search's
prices choose.
"""

from __future__ import annotations

import re
from itertools import islice

from opfinder.indexers.facts import Mark, Use, last_name
from opfinder.resolve.linking.plumbing import converts_for_python, is_check, is_plumbing_name
from opfinder.resolve.linking.steps import Link, Tier, TrailStep
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.search import PricedLink, Search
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
    """The cheapest callee that takes over: a namesake of the query, or else one that a wrapper returns."""
    priced = [
        PricedLink(price, link)
        for price, link in search.followed.get(step, ())
        if price < UNLIKELY and (link.depth <= deepest or link.is_override)
        if _can_take_over(search, link) and search.is_child(link.step, step)
    ]
    if named := [pair for pair in priced if not pair.link.is_call or is_named_alike(search, pair.link.step)]:
        return min(named, key=lambda pair: (_unlikeness(search, pair.link), pair.price)).link
    if not _is_wrapper(search, step):
        return None
    if not step.marks & Mark.CLASS:  # a class leads only to its methods
        # Of the calls that make the result, the last is the outermost.
        priced = [
            pair
            for pair in reversed(priced)
            if pair.link.flags & Use.RETURNED and not _WRAPS.search(pair.link.step.name)
            if not pair.link.inferred
            or pair.link.role
            or all(link.flags & Use.RETURNED for _, link in priced)
        ]
    return min(priced, key=lambda pair: pair.price).link if priced else None


def _unlikeness(search: Search, link: Link) -> int:
    """How many words of the query a callee lacks. What a binding or a class leads to comes first."""
    words = search.words.name
    return len(words) - shared_words(words, last_name(link.step.name)) if link.is_call else -1


def _is_wrapper(search: Search, step: TrailStep) -> bool:
    """Whether a function has so few calls that one of them may do its job. The method asked for is none."""
    if step.marks & Mark.METHOD and words_of(last_name(step.name)) == search.words.name:
        return False
    parts = [link for link in search.likely_links(step) if link.tier == Tier.WORK] if step.definition else []
    return len(search.followed[step]) <= _MOST_CALLS_OF_A_WRAPPER and len(parts) <= _MOST_PARTS_OF_A_WRAPPER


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
