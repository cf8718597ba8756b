"""Reads functions from the files on disk, each file once."""

from __future__ import annotations

from functools import cache

from opfinder.excerpts.cpp import read_cpp
from opfinder.excerpts.python import PythonFile, read_python
from opfinder.excerpts.reading import Reading, Statement
from opfinder.indexers.corpus import CPP
from opfinder.model import Node
from opfinder.resolve.trails.nodes import NodeMaker

_LINES_BEFORE_A_CHECK = 6
_LONGEST_MACRO_USE = 5


class SourceFiles:
    """`is_float32` says whether the branches for other dtypes may be folded."""

    def __init__(self, nodes: NodeMaker, is_float32: bool) -> None:
        self.is_float32 = is_float32
        self.lines = nodes.source_lines
        self.python = cache(lambda path: PythonFile.parse(self.lines(path)))

    def read(self, node: Node, is_string: bool = False) -> Reading | None:
        """The code at a node; None if its file is not on disk. `is_string` is for a jiterator's source."""
        path, first = node.path or "", node.line
        if not first or first > len(source := self.lines(path)):
            return None
        lines = range(first, min(node.end_line or first, len(source)) + 1)
        if node.role == "raise":
            return Reading(range(max(first - _LINES_BEFORE_A_CHECK, 1), lines.stop))
        if path.endswith(".yaml"):
            return Reading(_yaml_entry(source, first))
        if path.endswith(".py") and (definition := self.python(path).by_line.get(first)):
            return read_python(definition)
        if is_string or path.endswith(".metal"):
            return Reading(lines, [Statement(lines, frozenset(), len(lines))])
        if path.endswith(CPP) and (not node.macro or len(lines) > _LONGEST_MACRO_USE):
            try:
                return read_cpp(path, source, lines, self.is_float32)
            except RecursionError:  # an expression of hundreds of terms; nothing in it gets folded
                pass
        return Reading(lines)

    def macro(self, path: str, first: int) -> Reading | None:
        """A macro's definition, which runs to the first line that no backslash continues."""
        source = self.lines(path)
        ends = (
            line for line in range(first, len(source) + 1) if not source[line - 1].rstrip().endswith("\\")
        )
        return Reading(range(first, last + 1)) if (last := next(ends, None)) else None


def _yaml_entry(source: list[str], first: int) -> range:
    following = (line for line in range(first + 1, len(source) + 1) if not source[line - 1].startswith(" "))
    return range(first, next(following, len(source) + 1))
