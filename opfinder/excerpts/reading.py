"""What reading one function's text gives, in any language, and which of its lines to print."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Fold(Enum):
    """Why a line is left out. The value is what the reader is told."""

    BOILERPLATE = ""
    CHECK = "checks"
    OTHER_DTYPE = "other dtypes"
    OTHER_BUILD = "other builds"


class Statement(NamedTuple):
    """A statement that holds no other."""

    lines: range
    around: frozenset[int]  # the lines that open the branches, loops and functions that it stands in
    operations: int  # on elements or tensors; index arithmetic does not count


@dataclass
class Reading:
    """A function's statements, and the lines that a reader can do without."""

    lines: range
    statements: list[Statement] = field(default_factory=list)
    folds: dict[int, Fold] = field(default_factory=dict)

    @property
    def operations(self) -> int:
        return sum(statement.operations for statement in self.statements)

    def fold(self, lines: Iterable[int], why: Fold) -> None:
        for line in lines:
            self.folds.setdefault(line, why)

    def count(self, calls: Collection[int]) -> None:
        """Counts the call on each of these lines as an operation."""
        self.statements = [
            one._replace(operations=one.operations + sum(line in calls for line in one.lines))
            for one in self.statements
        ]

    def runs(self, line: int) -> bool:
        """Whether a call on this line is part of the work on float32 tensors."""
        return self.folds.get(line, Fold.BOILERPLATE) is Fold.BOILERPLATE

    def unfolded(self) -> set[int]:
        return {line for line in self.lines if line not in self.folds}

    def essence(self, calls: Collection[int], most: int, only_calls: bool = False) -> set[int]:
        """At most `most` lines: the statements that compute the most, then those on the lines `calls`."""
        called = [one for one in self.statements if any(line in one.lines for line in calls)]
        computing = sorted(
            (one for one in self.statements if one.operations), key=lambda one: -one.operations
        )
        kept: set[int] = set()
        for statement in called if only_calls else (*computing, *called):
            if len(grown := kept.union(statement.lines, statement.around) - self.folds.keys()) <= most:
                kept = grown
        return kept
