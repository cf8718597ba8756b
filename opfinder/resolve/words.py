"""Splits names into words, and counts the words that two names share."""

from __future__ import annotations

import re
from functools import lru_cache

from opfinder.aten.names import OpName

Words = frozenset[str]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\dd")
# These say nothing, or name the ordinary case.
_FILLER = frozenset(
    """torch aten nn functional tensor scalar out impl stub kernel cpu cuda native symint
    linalg special ops default forward""".split()
)
_SHORTEST_PART = 4  # a shorter word is inside too many others


@lru_cache(maxsize=16384)
def words_of(name: str) -> Words:
    """The telling words of a name in any style, without an operator's overload."""
    if "::" in name:
        name = OpName.parse(name).packet
    return frozenset(word.lower() for word in _WORD.findall(name)) - _FILLER


def is_dimension(word: str) -> bool:
    """Whether a word is `1d`, `2d` or the like."""
    return word[0].isdigit()


def has_other_dimension(words: Words, name: str) -> bool:
    """Whether a name is for another number of dimensions, as `slow_conv3d` is beside `conv2d`."""
    return any(map(is_dimension, words)) and any(map(is_dimension, words_of(name) - words))


@lru_cache(maxsize=16384)
def shared_words(words: Words, name: str) -> int:
    """How many of the words, dimensions aside, are in a name."""
    own = words_of(name)
    joined = name.lower().replace("_", "")
    shared = [word for word in words if word in own or (len(word) >= _SHORTEST_PART and word in joined)]
    return len([word for word in shared if not is_dimension(word)])
