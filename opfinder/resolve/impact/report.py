"""From the files that a user names, or a checkout's diff, to what they affect."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from opfinder.aten.names import OpName
from opfinder.errors import UsageError
from opfinder.indexers.corpus import OPINFO_FILES, TESTS, wanted_file
from opfinder.model import Affected, Answer, NamedTest, Node, Source, walk
from opfinder.resolve.impact.changed import ChangedCode
from opfinder.resolve.impact.entries import changed_opinfos, opinfos_of
from opfinder.resolve.impact.outline import is_test_file
from opfinder.resolve.impact.places import Change, checkout_change, named_change
from opfinder.resolve.impact.reach import Reach
from opfinder.resolve.impact.scope import Scope, scope_of_change
from opfinder.resolve.impact.selection import NEAR, Reached, changed_tests, note_on, with_tests
from opfinder.resolve.impact.suites import pytest_command
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.resolver import Resolver
from opfinder.resolve.trails.neighbours import is_public_python
from opfinder.workspace.snapshot import Workspace

_LIKELY = 2.0  # the distance below which an operator's tests mostly enter the change
# Beyond the likely OpInfo entries, the list goes on until it has this many, or so many times as many.
_FEWEST_ENTRIES, _ENTRIES_PER_LIKELY = 24, 3
_MOST_NEAR_OPERATORS = 400  # more, and the change is to something that everything uses
_MOST_WHEN_BROAD = 40


def affected_by(
    workspace: Workspace, resolver: Resolver, places: Sequence[str], base: str | None
) -> Affected:
    """What a change to `places` reaches, or without any, the checkout's change since `base`."""
    graph, source, source_lines = resolver.graph, workspace.source, resolver.nodes.source_lines
    if places and base is not None:
        raise UsageError("--base takes the changes from git; name no files with it")
    change = named_change(source, graph, places) if places else checkout_change(source, base)
    versions = _changed_code(workspace, resolver, change)
    reaches = [Reach(code.graph, code.steps) for code in versions]
    distances, entries, is_cut = _nearest_subjects(graph, heapq.merge(*reaches, key=lambda pair: pair[1]))
    near = sum(distance < NEAR for distance in distances.values())
    is_broad = _is_broad(versions, reaches) or near > _MOST_NEAR_OPERATORS
    notes = _base_notes(change)
    if is_broad:
        notes.append("nearly everything uses this code, so run the whole suite; only the nearest are listed")
        distances = dict(list(distances.items())[:_MOST_WHEN_BROAD])
        entries = entries[:_MOST_WHEN_BROAD]
    elif is_cut or any(reach.is_cut for reach in reaches):
        notes.append("more operators reach it from further away, which are not listed")

    edited_entries = [entry for code in versions for entry in _edited_entries(code)]
    edited_tests = {
        path: changed_tests(path, file, source_lines(path))
        for path, file in change.files.items()
        if is_test_file(path) and any(source_lines(path))
    }
    followed = {*edited_tests, *(entry.path for entry in edited_entries)}
    notes += _unfollowed_notes([path for path in change.files if path not in followed], versions)
    found = Affected(
        source=source,
        base=change.base.commit if change.base else None,
        functions=_changed_nodes(resolver, versions),
        operators=tuple(name for name in distances if "::" in name),
        python=tuple(name for name in distances if "::" not in name),
        opinfos=tuple({entry.name: entry for entry in (*edited_entries, *entries)}.values()),
        tests=tuple(test for tests, _ in edited_tests.values() for test in tests),
        commands=(
            *[pytest_command([f"{TESTS}/test_ops.py"])] * is_broad,
            *(command for _, command in edited_tests.values()),
        ),
        is_broad=is_broad,
        notes=tuple(notes),
    )
    with_gradients = bool(edited_entries) or any(reach.reaches_backward for reach in reaches)
    # Tests call private functions too, and a private method runs for whoever makes its class.
    changed_python = {step.name: 0.0 for code in versions for step in code.steps if step.role == "python"}
    reached = Reached({**changed_python, **distances}, _scope(versions), with_gradients)
    found = with_tests(found, reached, [code.graph for code in versions], source_lines)
    if change.files and not found.commands:
        remark = "no test was found for this change, which does not mean that none depends on it"
        return replace(found, notes=(*found.notes, remark))
    return found


def tests_of(source: Source, resolver: Resolver, answer: Answer) -> Affected:
    """The tests of what a query names: its Python function, its operator, or the operators above a kernel."""
    graph = resolver.graph
    python = [node.name for node in answer.nodes[:1] if node.role == "python"]
    operators = [operator.op for operator in answer.operators[:1]] or [
        n for n in answer.reached_from if "::" in n
    ]
    below = [node.name for node in walk(answer.nodes) if node.main and node.role == "op"]
    opinfos = opinfos_of(graph, [*python, *operators]) or opinfos_of(graph, below)
    found = Affected(source=source, operators=tuple(operators), python=tuple(python), opinfos=tuple(opinfos))
    # Tests may call the operator that a Python function wraps, or make the module that wraps both.
    own = operators or below[:1]
    steps = [step for name in own[:1] if (step := graph.dispatcher.operator(OpName.parse(name)))]
    near = takewhile(lambda pair: pair[1] < NEAR, Reach(graph, steps))
    modules = {step.name: distance for step, distance in near if step.name.startswith("torch.nn.modules.")}
    reached = Reached(dict.fromkeys([*python, *own], 0.0) | modules)
    return with_tests(found, reached, [graph], resolver.nodes.source_lines)


def _changed_code(workspace: Workspace, resolver: Resolver, change: Change) -> list[ChangedCode]:
    """The code that has new lines, and then, if any lines are gone, the code that had them."""
    now = ChangedCode(resolver.graph, resolver.nodes.source_lines)
    old_texts = {}
    for path, file in change.files.items():
        if workspace.index.has_file(path):
            now.add(path, file.lines)
        if wanted_file(path) and file.old_text is not None and file.old_lines != []:
            old_texts[path] = file.old_text
    if not old_texts:
        return [now]

    from opfinder.resolve.impact.earlier import graph_before  # loads the indexers

    old_lines = {path: text.decode(errors="replace").split("\n") for path, text in old_texts.items()}
    before = ChangedCode(
        graph_before(workspace, old_texts), lambda path: old_lines.get(path) or now.source_lines(path)
    )
    for path in old_texts:
        before.add(path, change.files[path].old_lines)
    return [now, before]


def _nearest_subjects(
    graph: Graph, reach: Iterable[tuple[TrailStep, float]]
) -> tuple[dict[str, float], list[NamedTest], bool]:
    """The operators and public functions by distance, their OpInfo entries, and whether more follow."""
    distances: dict[str, float] = {}
    entries: dict[str, NamedTest] = {}
    likely = 0
    for step, distance in reach:
        if not _is_subject(step) or step.name in distances:
            continue
        if distance >= _LIKELY and len(entries) >= max(_FEWEST_ENTRIES, _ENTRIES_PER_LIKELY * likely):
            return distances, list(entries.values()), True
        distances[step.name] = distance
        for entry in opinfos_of(graph, [step.name]):
            entries.setdefault(entry.name, entry)
        likely = len(entries) if distance < _LIKELY else likely
    return distances, list(entries.values()), False


def _is_subject(step: TrailStep) -> bool:
    return step.role == "op" or is_public_python(step)


def _is_broad(versions: Iterable[ChangedCode], walked: Iterable[Reach]) -> bool:
    return any(code.is_broad for code in versions) or any(reach.is_broad for reach in walked)


def _edited_entries(code: ChangedCode) -> list[NamedTest]:
    return [
        entry
        for path, lines in code.lines.items()
        if OPINFO_FILES.fullmatch(path) and (text := code.source_lines(path))
        for entry in changed_opinfos(code.graph, path, text, lines)
    ]


def _changed_nodes(resolver: Resolver, versions: Sequence[ChangedCode]) -> tuple[Node, ...]:
    """Each changed definition at its present place. One that is gone has no line."""
    now, *earlier = versions
    nodes = [resolver.nodes.node(Link(step)) for step in now.steps]
    seen = {(step.path, step.name) for step in now.steps}
    for step in (step for before in earlier for step in before.steps):
        if (step.path, step.name) not in seen:
            seen.add((step.path, step.name))
            kept = now.namesake(step)
            nodes.append(
                resolver.nodes.node(Link(kept))
                if kept
                else Node(step.role, step.name, step.path, note="deleted")
            )
    return tuple(nodes)


def _scope(versions: Sequence[ChangedCode]) -> Scope:
    paths = [path for code in versions for path, steps in code.steps_by_file.items() if steps]
    return scope_of_change(paths, (device for code in versions for device in code.devices))


def _base_notes(change: Change) -> list[str]:
    if change.base and change.base.may_hide_commits:
        return ["no remote main tells which commits are yours, so none is included; add --base COMMIT"]
    return [] if change.files else ["nothing has changed"]


def _unfollowed_notes(paths: Sequence[str], versions: Sequence[ChangedCode]) -> list[str]:
    """Names each changed file that leads to no test, so that the others' tests do not seem to cover it."""
    skipped = {path for path, _ in versions[0].graph.catalog.index.problems()}
    remarks: dict[str, list[str]] = {}
    for path in paths:
        holders = [code for code in versions if path in code.lines]
        reaches = [Reach(code.graph, code.steps_by_file[path]) for code in holders]
        if not holders:
            remark = "not in the index, so not followed"
        elif path in skipped:
            remark = "not fully read, so not fully followed"
        elif any(_is_subject(step) for reach in reaches for step, _ in reach) or _is_broad(holders, reaches):
            continue
        elif any(code.steps_by_file[path] for code in holders):
            remark = "no operator or Python function reaches it by calls that the index can see"
        else:
            remark = "the changed lines hold no code that the index knows"
        remarks.setdefault(remark, []).append(path)
    return [note for remark, files in remarks.items() for note in note_on(remark, files)]
