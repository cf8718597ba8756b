"""Finds the functors, GPU kernels and library calls in which a function's arithmetic happens."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.indexers.facts import Mark
from opfinder.resolve.linking.libraries import is_auxiliary
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.ranking.name_likeness import name_price
from opfinder.resolve.ranking.search import ALTERNATIVES_MARGIN, Search
from opfinder.resolve.words import shared_words, words_of

_DEEPEST = 8
_FUNCTOR = Mark.FUNCTOR | Mark.JITERATOR
_MOST_FUNCTORS = 2  # with more to pick from, the source does not say which one an ordinary call gets
_LIBRARY_NAME_PRICE = 1.5  # a library names its functions its own way, so it counts as sharing one word


def arithmetic_below(search: Search, top: TrailStep) -> list[TrailStep]:
    """Those that a step reaches without another operator, likeliest first."""
    if top.marks & Mark.GLOBAL:
        return []
    words = search.visits[top].words | words_of(top.name)
    found: list[TrailStep] = []
    unnamed: list[TrailStep] = []  # functors that share no word with the query
    level = [top]
    for _ in range(_DEEPEST):
        callees_of_each = [list(_own_callees(search, step)) for step in level]
        level = [step for callees in callees_of_each for step in callees]
        for callees in callees_of_each:
            functors = [step for step in callees if _is_functor(search, step)]
            named = [step for step in functors if shared_words(words, step.name)]
            found += named if len(named) <= _MOST_FUNCTORS else []
            unnamed += functors if len(functors) <= _MOST_FUNCTORS and not named else []
        found += (step for step in level if step.marks & Mark.GLOBAL)
        found += (step for step in level if step.role == "library" and not is_auxiliary(step.name))

    if not found and top.device == "cuda":  # a shared loop runs what it is handed, such as `WelfordOps`
        found = unnamed

    # A table from a string to a routine is not followed, but a library names its routine after that string.
    libraries = [step for step in found if step.role == "library"]
    callers = {
        top,
        *(caller for step in libraries for caller in search.way_to(step)[len(search.way_to(top)) :]),
    }
    frames = [search.visits[caller].frame for caller in callers] if len(libraries) > 1 else []
    routines = {word for frame in frames for word in frame.known_words()}

    def rank(step: TrailStep) -> tuple[bool, float]:
        unlikeness = _LIBRARY_NAME_PRICE if step.role == "library" else name_price(words, step.name)
        is_named = any(len(routine) > 3 and step.name.rstrip("_").endswith(routine) for routine in routines)
        return not is_named, search.visits[step].cost + unlikeness * search.visits[top].share

    return sorted(found, key=rank)


def _is_functor(search: Search, step: TrailStep) -> bool:
    """Whether a step is a functor, or a class that inherits from one, as `ArgMaxOps` does."""
    if step.marks & _FUNCTOR or not step.marks & Mark.CLASS:
        return bool(step.marks & _FUNCTOR)
    bases = search.graph.functions.classes.lineage(step.name)[1:]
    return any(
        found.marks & Mark.FUNCTOR for base in bases for _, found in search.graph.catalog.functions[base]
    )


def _own_callees(search: Search, step: TrailStep) -> Iterator[TrailStep]:
    """The callees that are likely, and no other operator's code."""
    for _, link in search.followed[step]:
        callee = link.step
        is_other_kernel = link.role == "kernel" and link.depth
        if callee.is_dispatched or is_other_kernel or not search.is_child(callee, step):
            continue
        if search.visits[callee].cost <= search.best_score + ALTERNATIVES_MARGIN:
            yield callee
