"""Finds what a file defines, or the definition at one of its lines."""

from __future__ import annotations

from posixpath import basename

from opfinder.errors import NotFoundError
from opfinder.indexers.facts import Mark, last_name
from opfinder.model import Role
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.cpp_lookup import internal_start
from opfinder.resolve.queries.declared import declaration_step
from opfinder.resolve.queries.reports import Location
from opfinder.resolve.queries.start import Start

_LONGEST_ENTRY_LINES = 40
_TEMPLATES = "aten/src/ATen/templates/"
# The folders by which a path from another machine is known to be PyTorch's, and what they are in its tree.
_ROOTS = {
    "/ATen/": "aten/src/ATen/",
    "/c10/": "c10/",
    "/torch/": "torch/",
    "/tools/autograd/": "tools/autograd/",
}


def find_location(graph: Graph, query: Location) -> Start:
    """The innermost definition around the line, in each file that the path can mean."""
    if not (paths := indexed_paths(graph, query)):
        raise NotFoundError(
            f"no indexed file is {query.path[-200:]}; for an extension's file, add --extra DIR"
        )
    if not query.line and not query.function:
        return _whole_file(graph, paths)
    steps = [step for path in paths if (step := definition_at(graph, path, query.line, query.function))]
    if not steps:
        raise NotFoundError(
            f"no definition is at line {query.line} of {' or '.join(paths[:3])}; "
            "check that the line is from this PyTorch version"
        )
    start = internal_start(steps)
    start.is_internal = steps[0].role not in ("op", "backward", "python")
    start.operators = [step for step in steps if step.role == "op"]
    return start


def indexed_paths(graph: Graph, location: Location) -> list[str]:
    """The indexed files that a path from any machine means. A file that only shares its name is none."""
    given = "/" + location.path.lower().removeprefix("./")
    index = graph.catalog.index
    paths = [path for path in index.paths_named(basename(given)) if index.has_file(path)]
    if found := [path for path in paths if given.endswith("/" + path.lower().lstrip("/"))]:
        return found
    if found := [path for path in repository_paths(location.path) if index.has_file(path)]:
        return found[:1]
    if "/ATen/" in f"/{location.path}" and index.has_file(template := _TEMPLATES + basename(location.path)):
        return [template]  # of a file that the build generates
    return [] if location.is_frame else [path for path in paths if f"/{path.lower()}".endswith(given)]


def repository_paths(path: str) -> list[str]:
    """What a path from another machine may be called in PyTorch's repository."""
    parts = (f"/{path}".rpartition(folder) for folder in _ROOTS)
    return [_ROOTS[folder] + tail for _, folder, tail in parts if folder]


def definition_at(graph: Graph, path: str, line: int, function: str = "") -> TrailStep | None:
    """The innermost definition around a line. A name counts for more, as lines differ by version."""
    steps = definitions_in(graph, path)
    if named := [step for step in steps if last_name(step.name) == function]:
        return min(named, key=lambda step: max(step.line - line, line - step.end_line, 0))
    return innermost_at(steps, path, line)


def innermost_at(steps: list[TrailStep], path: str, line: int) -> TrailStep | None:
    """Of a file's definitions, the innermost one around a line."""
    if path.endswith(".yaml"):  # an entry runs until the next one
        around = [step for step in steps if line - _LONGEST_ENTRY_LINES < step.line <= line]
    else:
        around = [step for step in steps if step.line <= line <= (step.end_line or step.line)]
    return max(around, key=lambda step: (step.line, not step.marks & Mark.CLASS), default=None)


def definitions_in(graph: Graph, path: str) -> list[TrailStep]:
    return [step for row in graph.catalog.index.in_file(path) if (step := graph.step_of(row))]


def _whole_file(graph: Graph, paths: list[str]) -> Start:
    if len(paths) > 1:
        raise NotFoundError(f"{len(paths)} files are named {basename(paths[0])}; add a folder", paths)
    path = paths[0]
    if path.endswith(".yaml"):
        raise NotFoundError(f"{path} defines no function; to list operators run: opfinder ops")
    steps = definitions_in(graph, path)
    if path.endswith(".py"):
        steps = [step for step in steps if step.own_name.isidentifier() and step.own_name[0] != "_"] or steps
    if not steps:
        role: Role = "python" if path.endswith(".py") else "helper"
        table = graph.catalog.declarations
        rows = filter(table.holds, graph.catalog.index.in_file(path))
        declared = [declaration_step(path, table.name_of(row), table.read(row)[1]) for row in rows]
        steps = [TrailStep(role, basename(path), path, 1, note="it defines no function"), *declared]
    return Start(steps, file=path)
