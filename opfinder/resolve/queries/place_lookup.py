"""Finds the definition at a line of a file."""

from __future__ import annotations

from opfinder.errors import NotFoundError
from opfinder.indexers.facts import Mark
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.cpp_lookup import internal_start
from opfinder.resolve.queries.query import Location
from opfinder.resolve.queries.start import Start

_LONGEST_ENTRY_LINES = 40


def find_location(graph: Graph, query: Location) -> Start:
    """The innermost definition around the line, in each file that the path can mean."""
    paths = _indexed_paths(graph, query.path)
    steps = [step for path in paths if (step := _enclosing(graph, path, query.line))]
    if not steps:
        raise NotFoundError(
            f"no definition is at line {query.line} of {' or '.join(paths[:3])}; "
            "check that the line is from this PyTorch version"
        )
    start = internal_start(steps)
    start.is_internal = steps[0].role not in ("op", "backward", "python")
    start.operators = [step for step in steps if step.role == "op"]
    return start


def _indexed_paths(graph: Graph, given: str) -> list[str]:
    """The indexed files that share the longest tail with a path from another machine."""
    parts = given.split("/")
    paths = [path for path in graph.catalog.index.paths() if path.rpartition("/")[2] == parts[-1]]
    if not paths:
        raise NotFoundError(f"no indexed file is named {parts[-1]}; for an extension's file, add --extra DIR")
    for first in range(len(parts)):
        tail = "/" + "/".join(parts[first:])
        if found := [path for path in paths if f"/{path}".endswith(tail)]:
            return found
    return paths


def _enclosing(graph: Graph, path: str, line: int) -> TrailStep | None:
    steps = [step for row in graph.catalog.index.in_file(path) if (step := graph.step_of(row))]
    if path.endswith(".yaml"):  # an entry runs until the next one
        around = [step for step in steps if line - _LONGEST_ENTRY_LINES < step.line <= line]
    else:
        around = [step for step in steps if step.line <= line <= (step.end_line or step.line)]
    return max(around, key=lambda step: (step.line, not step.marks & Mark.CLASS), default=None)
