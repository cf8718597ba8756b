"""What is known of a value or a condition while a call is followed through the source.

A value is its possibilities, each with the surprise that it would be. Only what the query says, and what
follows from that, is certain: a guess about an ordinary call never makes anything impossible.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from opfinder.aten.value_kinds import UNKNOWN, Kind


class Surprise:
    """How surprising it is that something happens. Plain ints, which are compared in the hot loops."""

    NONE: Final = 0
    SECOND_CHOICE: Final = 1  # ordinary calls do it where the first choice does not apply
    UNUSUAL: Final = 2
    IMPOSSIBLE: Final = 3


class Truth(NamedTuple):
    """The surprise if a condition holds, and if it fails."""

    holds: int
    fails: int

    def negated(self) -> Truth:
        return Truth(self.fails, self.holds)

    def both(self, other: Truth) -> Truth:
        return Truth(max(self.holds, other.holds), min(self.fails, other.fails))

    def either(self, other: Truth) -> Truth:
        return Truth(min(self.holds, other.holds), max(self.fails, other.fails))


TRUE: Final = Truth(Surprise.NONE, Surprise.IMPOSSIBLE)
USUALLY: Final = Truth(Surprise.NONE, Surprise.UNUSUAL)
PREFERABLY: Final = Truth(Surprise.NONE, Surprise.SECOND_CHOICE)
OPEN: Final = Truth(Surprise.NONE, Surprise.NONE)
RARELY: Final = USUALLY.negated()
FALSE: Final = TRUE.negated()


class Constant(NamedTuple):
    """None, a boolean, a number or a string."""

    literal: object


class Symbol(NamedTuple):
    """A name from outside the function."""

    name: str
    is_enumerator: bool  # so it differs from every other one, and is no variable


class Items(NamedTuple):
    """A list whose length is known."""

    items: tuple[Value, ...]
    kind: Kind = UNKNOWN


class Unknown(NamedTuple):
    """Any value, of which the name or the kind may say something."""

    name: str = ""
    kind: Kind = UNKNOWN
    is_present: bool = False  # None would be unusual


class Record:
    """An object or a dict, with some of its fields."""

    def __init__(self, fields: Mapping[str, Lazy], rest: Lazy) -> None:
        self.fields = fields
        self.rest = rest  # the object that has the other fields


Possibility = Constant | Symbol | Items | Unknown | Record
Value = tuple[tuple[Possibility, int], ...]
Lazy = Callable[[], Value]  # most arguments are never tested, so none is worked out before it is

_MOST_POSSIBILITIES = 32


def only(possibility: Possibility) -> Value:
    return ((possibility, Surprise.NONE),)


ANYTHING: Final = only(Unknown())


def anything() -> Value:
    return ANYTHING


def union(values: Iterable[tuple[Value, int]]) -> Value:
    """One of several values, each with the surprise that it is the one."""
    least: dict[tuple[type, Possibility], int] = {}
    for value, floor in values:
        for possibility, surprise in value if floor < Surprise.IMPOSSIBLE else ():
            key = type(possibility), possibility
            least[key] = min(max(surprise, floor), least.get(key, Surprise.IMPOSSIBLE))
    if not least or len(least) > _MOST_POSSIBILITIES:
        return ANYTHING
    return tuple((possibility, surprise) for (_, possibility), surprise in least.items())


def likely(value: Value) -> Value:
    """The value, unless something unusual has changed it."""
    return union([(value, Surprise.NONE), (ANYTHING, Surprise.UNUSUAL)])


def boolean(truth: Truth) -> Value:
    return union([(only(Constant(True)), truth.holds), (only(Constant(False)), truth.fails)])


def truth_over(value: Value, test: Callable[[Possibility], Truth]) -> Truth:
    """The truth of a test, whichever of its possibilities a value is."""
    holds = fails = Surprise.IMPOSSIBLE
    for possibility, surprise in value:
        if surprise < holds or surprise < fails:  # else it cannot make either outcome likelier
            truth = test(possibility)
            holds = min(holds, max(surprise, truth.holds))
            fails = min(fails, max(surprise, truth.fails))
    return Truth(holds, fails)


class Given(NamedTuple):
    """The arguments of one call."""

    positional: Sequence[Lazy] = ()
    keywords: Mapping[str, Lazy] = {}
    more: int = Surprise.NONE  # that it has arguments beyond these; impossible for a call that is written out
    this: Lazy = anything  # the object of a method
    then: Given | None = None  # of a constructor: the arguments that its object is called with
    surprise: int = Surprise.NONE  # that this call is the one, among several of the same function


NOTHING_KNOWN: Final = Given()
DEFAULTS: Final = Given(more=Surprise.UNUSUAL)  # of a bare name
