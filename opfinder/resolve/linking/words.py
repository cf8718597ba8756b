"""Compares names by their words. A kernel named after the operator is the best sign of the main way."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\dd")
# These say nothing, or name the ordinary case.
_FILLER = frozenset(
    """torch aten nn functional tensor scalar out impl stub kernel cpu cuda native symint
    linalg special ops default forward lastdim contiguous""".split()
)
_CHORES = frozenset({"postprocess", "preprocess", "prepare", "init", "setup", "fill"})
_STEMS = {"convolution": "conv", "sampler": "sample"}
_SHORTEST_PART = 4  # a shorter word is inside too many others


class Intent(NamedTuple):
    """What a query says about the branch that it wants."""

    words: frozenset[str] = frozenset()  # of the name asked for
    hints: frozenset[str] = frozenset()  # of its arguments: `floor`, `bilinear`


@lru_cache(maxsize=16384)
def words_of(name: str) -> frozenset[str]:
    found = (word.lower() for word in _WORD.findall(name.partition(".")[0] if "::" in name else name))
    return frozenset(_STEMS.get(word, word) for word in found) - _FILLER


def _is_dimension(word: str) -> bool:
    return word[0].isdigit()


def has_other_dimension(words: frozenset[str], name: str) -> bool:
    """As `slow_conv3d` has for `conv2d`."""
    return any(map(_is_dimension, words)) and any(map(_is_dimension, words_of(name) - words))


@lru_cache(maxsize=16384)
def shared_words(words: frozenset[str], name: str) -> int:
    own, lower = words_of(name), name.lower().replace("_", "")
    return sum(
        not _is_dimension(word) and (word in own or (len(word) >= _SHORTEST_PART and word in lower))
        for word in words
    )


@lru_cache(maxsize=16384)
def strangeness(words: frozenset[str], name: str) -> float:
    """How unlike the query's a name is: by the words that it lacks, those it adds, and its dimension."""
    added = words_of(name) - words
    dimensions = set(filter(_is_dimension, added))
    wrong_dimension = 4.0 if any(map(_is_dimension, words)) else 0.6 + 0.3 * ("2d" not in dimensions)
    shared = shared_words(words, name)
    unlike = 6.0 / (1 + 3 * shared) + min(len(added - dimensions), 4) * (0.8 if shared else 0.2)
    unlike += 3.0 * (not added.isdisjoint(_CHORES))
    return unlike + wrong_dimension * bool(dimensions)
