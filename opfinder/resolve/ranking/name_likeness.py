"""Prices a name by how unlike the query's it is. A kernel is mostly named after its operator."""

from __future__ import annotations

from functools import lru_cache

from opfinder.resolve.ranking import features
from opfinder.resolve.ranking.features import Charge, price
from opfinder.resolve.words import Words, is_dimension, shared_words, words_of

_PREPARATIONS = frozenset({"postprocess", "preprocess", "prepare", "init", "setup", "fill"})
_MOST_EXTRA_WORDS = 4
_SHARED_WORD_GAIN = 3  # the first shared word quarters the price


@lru_cache(maxsize=16384)
def name_charges(words: Words, name: str) -> tuple[Charge, ...]:
    """The features of a name: the words that it shares, those that it adds, and its dimension."""
    added = words_of(name) - words
    dimensions = set(filter(is_dimension, added))
    shared = shared_words(words, name)
    charges: list[Charge] = [(features.UNLIKE_NAME, 1 / (1 + _SHARED_WORD_GAIN * shared))]
    # A dimension makes less of a variant than a word does.
    if shared and (extra := min(len(added) - len(dimensions) / 2, _MOST_EXTRA_WORDS)):
        charges.append((features.EXTRA_WORD, extra))
    if added & _PREPARATIONS:
        charges.append((features.PREPARES, 1))
    if dimensions and any(map(is_dimension, words)):
        charges.append((features.OTHER_DIMENSION, 1))
    return tuple(charges)


def name_price(words: Words, name: str) -> float:
    return price(name_charges(words, name))
