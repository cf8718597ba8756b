"""Says why the first answer is first: the features of its way, beside those of the ways that lost."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.model import Reason
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.ranking.search import Search

_MOST_RIVALS = 3


class Weighed(NamedTuple):
    """A function that could be the answer, and the features of the cheapest way through it."""

    step: TrailStep
    reasons: tuple[Reason, ...]


def weighed_ways(search: Search, first: TrailStep) -> list[Weighed]:
    """The first answer, and the next ones. Code that runs no kernel has no rivals, and so no reasons."""
    if not search.best:
        return [Weighed(first, ())]
    best_way = search.way_to(search.best)
    endings = {first: search.best}
    for _, ending in search.all_endings():
        way = search.way_to(ending)
        function = search.dispatched_function(way)
        if function not in best_way and search.best not in way and len(endings) <= _MOST_RIVALS:
            endings.setdefault(function, ending)
    return [Weighed(function, _reasons(search, ending)) for function, ending in endings.items()]


def _reasons(search: Search, ending: TrailStep) -> tuple[Reason, ...]:
    weights: dict[str, float] = {}
    for feature, times in search.charges_to(ending):
        weights[feature.name] = weights.get(feature.name, 0) + feature.weight * times
    return tuple(
        Reason(name, round(weights[name], 2)) for name in sorted(weights, key=lambda name: -weights[name])
    )
