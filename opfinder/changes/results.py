"""The result of `opfinder.diff`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from opfinder.model import Node, Source

ChangeKind = Literal["changed", "added", "removed", "moved", "minor"]


class Hunk(NamedTuple):
    before_line: int
    after_line: int
    lines: tuple[str, ...]  # each starts with "-", "+" or " "
    minor: bool = False  # only comments, layout, a known respelling, or another device's dispatch


@dataclass(frozen=True)
class Change:
    """One step of the trail, or a macro that makes one. The nodes have no children."""

    kind: ChangeKind
    before: Node | None
    after: Node | None
    main: bool = False  # on the short trail of either side, or part of the code that does the work
    backward: bool = False  # only the gradient runs it
    hunks: tuple[Hunk, ...] = ()
    dtypes_added: tuple[str, ...] = ()
    dtypes_removed: tuple[str, ...] = ()

    @property
    def node(self) -> Node:
        node = self.after or self.before
        assert node
        return node


class SchemaChange(NamedTuple):
    op: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Difference:
    query: str
    before: Source
    after: Source
    answer: Mapping[str, tuple[Node | None, Node | None]]  # per device: the best hit before and after
    schemas: tuple[SchemaChange, ...]
    changes: tuple[Change, ...]  # the code that does the work first
    unchanged: int  # steps whose code differs at most in comments and layout
    uncompared: tuple[Node, ...]  # steps whose file differs, but whose text one side lacks
    notes: tuple[str, ...] = ()
