"""From the files that a user names, or a checkout's diff, to what they affect."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from opfinder.aten.names import OpName
from opfinder.errors import NotFoundError, UsageError
from opfinder.indexers.corpus import TESTS
from opfinder.indexers.facts import last_name
from opfinder.model import Affected, Answer, NamedTest, Node, Source, walk
from opfinder.resolve.impact.changed import ChangedCode
from opfinder.resolve.impact.reach import Reach
from opfinder.resolve.impact.suites import pytest_commands, tests_named_after
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.queries.place_lookup import indexed_paths
from opfinder.resolve.queries.reports import Location
from opfinder.resolve.resolver import Resolver
from opfinder.resolve.trails.neighbours import is_public_python
from opfinder.sources.changes import changed_lines
from opfinder.support.pasted import plain, unwrapped
from opfinder.workspace.snapshot import Workspace

_PLACE = re.compile(r"(.*?)(?:(?::|#L)(\d{1,7})(?:-L?(\d{1,7})|:\d+)?:?)?", re.S)
_NEAR = 1.0  # the distance below which an operator's own code reaches the change
_LIKELY = 2.0  # and that below which its tests mostly enter it
# Beyond the likely OpInfo entries, the list goes on until it has this many, or so many times as many.
_FEWEST_ENTRIES, _ENTRIES_PER_LIKELY = 24, 3
_MOST_NEAR_OPERATORS = 400  # more, and the change is to something that everything uses
_MOST_WHEN_BROAD = 40
_MOST_TESTS = 200
_MOST_NAMED = 3


def affected_by(
    workspace: Workspace, resolver: Resolver, places: Sequence[str], base: str | None
) -> Affected:
    graph, source = resolver.graph, workspace.source
    changes, notes = _named_changes(graph, places, base) if places else _checkout_changes(graph, source, base)
    changed = ChangedCode(graph, resolver.nodes)
    for path, stretches in changes.items():
        changed.add(path, stretches)
    reach = Reach(graph, list(changed.steps))
    distances, entries, is_cut = _nearest_subjects(graph, reach)
    subjects = list(distances)
    near = [step for step in subjects if distances[step] < _NEAR]
    is_broad = changed.is_broad or reach.is_broad or len(near) > _MOST_NEAR_OPERATORS
    if is_broad:
        notes.append("nearly everything uses this code, so run the whole suite; only the nearest are listed")
    elif is_cut:
        notes.append("more operators reach it from further away, which are not listed")
    if changes and not changed.steps and not is_broad:
        notes.append("those lines hold no code that the index knows")
    elif changes and not subjects and not is_broad:
        notes.append("no operator or Python function reaches it by calls that the index can see")
    listed = subjects[:_MOST_WHEN_BROAD] if is_broad else subjects
    found = Affected(
        source=source,
        functions=tuple(resolver.nodes.node(Link(step)) for step in changed.steps),
        operators=tuple(step.name for step in listed if step.role == "op"),
        python=tuple(step.name for step in listed if step.role == "python"),
        opinfos=tuple(entries[:_MOST_WHEN_BROAD] if is_broad else entries),
        is_broad=is_broad,
        notes=tuple(notes),
    )
    nearest = [step.name for step in (near or subjects)[:_MOST_WHEN_BROAD]]
    found = _with_tests(found, nearest, reach.reaches_backward)
    return replace(found, commands=(f"pytest {TESTS}/test_ops.py", *found.commands)) if is_broad else found


def _nearest_subjects(graph: Graph, reach: Reach) -> tuple[dict[TrailStep, float], list[NamedTest], bool]:
    """The operators and public functions by distance, their OpInfo entries, and whether more follow."""
    distances: dict[TrailStep, float] = {}
    entries: dict[str, NamedTest] = {}
    likely = 0
    for step, distance in reach:
        if step.role != "op" and not is_public_python(step):
            continue
        if distance >= _LIKELY and len(entries) >= max(_FEWEST_ENTRIES, _ENTRIES_PER_LIKELY * likely):
            return distances, list(entries.values()), True
        distances[step] = distance
        for entry in _opinfos(graph, [step.name]):
            entries.setdefault(entry.name, entry)
        likely = len(entries) if distance < _LIKELY else likely
    return distances, list(entries.values()), False


def tests_of(source: Source, graph: Graph, answer: Answer) -> Affected:
    """The tests of what a query names: its Python function, its operator, or the operators above a kernel."""
    python = [node.name for node in answer.nodes[:1] if node.role == "python"]
    operators = [operator.op for operator in answer.operators[:1]] or [
        n for n in answer.reached_from if "::" in n
    ]
    below = [node.name for node in _main_nodes(answer) if node.role == "op"]
    opinfos = _opinfos(graph, [*python, *operators]) or _opinfos(graph, below)
    found = Affected(source=source, operators=tuple(operators), python=tuple(python), opinfos=tuple(opinfos))
    return _with_tests(found, [*python, *operators], with_gradients=True)


def _main_nodes(answer: Answer) -> list[Node]:
    return [node for node in walk(answer.nodes) if node.main]


def _with_tests(found: Affected, names: Sequence[str], with_gradients: bool) -> Affected:
    root, notes = found.source.root, list(found.notes)
    tests: list[NamedTest] = []
    if root and found.source.kind != "installed" and os.path.isdir(root / TESTS):
        tests = tests_named_after(root, list(dict.fromkeys(map(_word, names))))[:_MOST_TESTS]
    elif names:
        notes.append(
            "this source has no test folder, so no test is listed by name; run: opfinder fetch --tests"
        )
    commands = pytest_commands(found.opinfos, tests, with_gradients)
    return replace(found, tests=tuple(tests), commands=tuple(commands), notes=tuple(notes))


def _word(name: str) -> str:
    """What a test calls an operator or a function."""
    base = OpName.parse(name).functional.base if "::" in name else last_name(name)
    return re.sub(r"^(?:linalg|special|fft|native)_", "", base.strip("_"))


def _opinfos(graph: Graph, names: Iterable[str]) -> list[NamedTest]:
    """One entry for each name of an entry, in the order of the operators and functions that they test."""
    entries: dict[str, NamedTest] = {}
    for name in names:
        subjects = (
            [OpName.parse(name).packet, OpName.parse(name).functional.packet]
            if "::" in name
            else _public_names(name)
        )
        for path, entry in (
            found for subject in dict.fromkeys(subjects) for found in graph.catalog.opinfos[subject]
        ):
            entries.setdefault(entry.name, NamedTest(entry.name, path, entry.line))
    return list(entries.values())


def _public_names(function: str) -> list[str]:
    """OpInfo knows `torch.masked._ops.sum` as `torch.masked.sum`, and a tensor's method as a function."""
    *modules, name = function.split(".")
    is_top_level = modules[1:2] == ["functional"] or modules[1:2] == ["_tensor"]
    public = ["torch"] if is_top_level else list(dict.fromkeys(m for m in modules if not m.startswith("_")))
    return [function, ".".join([*public, name])]


def _named_changes(
    graph: Graph, places: Sequence[str], base: str | None
) -> tuple[dict[str, list[range]], list[str]]:
    if base is not None:
        raise UsageError("--base takes the changes from git; name no files with it")
    changes: dict[str, list[range]] = {}
    whole, unknown = set(), []
    for place in places:
        match = _PLACE.fullmatch(unwrapped(plain(place)).replace("\\", "/"))
        assert match  # every part of the pattern may be empty
        written, first, last = match.groups()
        paths = indexed_paths(graph, Location(written, 0)) if written else []
        if len(paths) > 1:
            raise NotFoundError(f"{len(paths)} files are named {Path(written).name}; add a folder", paths)
        if first and not 0 < int(first) <= int(last or first):
            raise UsageError(f"{place} names no lines; write FILE:LINE or FILE:FIRST-LAST, counted from 1")
        if not paths:
            unknown.append(written)
        elif first:
            changes.setdefault(paths[0], []).append(range(int(first), int(last or first) + 1))
        else:
            whole.add(paths[0])
            changes.setdefault(paths[0], [])
    if not changes:
        raise NotFoundError(
            f"no indexed file is {unknown[0][-200:]}; for an extension's file, add --extra DIR"
        )
    return {path: [] if path in whole else lines for path, lines in changes.items()}, _left_out(unknown)


def _checkout_changes(
    graph: Graph, source: Source, base: str | None
) -> tuple[dict[str, list[range]], list[str]]:
    if not source.root or not os.path.exists(source.root / ".git"):
        raise UsageError(
            "the source is no git checkout, so it has no changes; name files, as in FILE or FILE:LINE"
        )
    changed = changed_lines(source.root, base)
    known = {path: lines for path, lines in changed.items() if graph.catalog.index.has_file(path)}
    return known, _left_out([path for path in changed if path not in known]) if changed else [
        "nothing has changed"
    ]


def _left_out(paths: Sequence[str]) -> list[str]:
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return [f"not in the index, so not followed: {', '.join(paths[:_MOST_NAMED])}{more}"] if paths else []
