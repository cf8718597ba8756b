"""Where a trail starts, and what the query says about the way from there."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from opfinder.indexers.facts import OperatorEntry
from opfinder.resolve.linking.steps import CallForm, Tier, TrailStep
from opfinder.resolve.values import DEFAULTS, Given
from opfinder.resolve.words import Words


class QueryWords(NamedTuple):
    """The words of a query, which kernels are often named after."""

    name: Words = frozenset()  # of the name asked for
    arguments: Words = frozenset()  # for the operators that its indices become: `slice`, `select`
    dimension: Words = frozenset()  # `3d`, where its lists have three items

    @property
    def all(self) -> Words:
        return self.name | self.arguments | self.dimension


class Instance(NamedTuple):
    """A Python class, and the arguments that an object of it is made with."""

    of: TrailStep
    given: Given = DEFAULTS


@dataclass
class Start:
    """What a query was found to mean."""

    roots: list[TrailStep]
    words: QueryWords = field(default_factory=QueryWords)
    tier: int = Tier.WORK
    operators: list[TrailStep] = field(default_factory=list)  # the overloads of the name, the one taken first
    notes: list[str] = field(default_factory=list)
    is_internal: bool = False  # a stub or C++ function, whose callers are part of the answer
    specific: list[TrailStep] = field(default_factory=list)  # the roots whose callers count, if not all
    file: str = ""  # the file that was asked for, whose definitions are the roots
    is_sparse: bool = False
    device: str = ""  # one that the query itself names
    dtype: str = ""
    needs_gradient: bool = False  # the tensors require a gradient, so autograd records the call
    given: Given = DEFAULTS
    form: CallForm = "python"
    instance: Instance | None = None  # the object whose method the root is
    shows_constructor: bool = False
    is_guess: bool = False  # the root is the likeliest of several that the query may mean
    candidates: list[TrailStep] = field(default_factory=list)  # the others

    @property
    def entry(self) -> OperatorEntry | None:
        """The overload that the call takes."""
        return self.operators[0].entry if self.operators else None
