"""From the operators and functions that reach a change to the tests and commands for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from posixpath import dirname
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.indexers.facts import last_name
from opfinder.model import Affected, NamedTest
from opfinder.resolve.impact.calling_tests import CallingTests, Subject
from opfinder.resolve.impact.entries import SourceLines
from opfinder.resolve.impact.outline import Outline, test_files
from opfinder.resolve.impact.scope import Scope
from opfinder.resolve.impact.suites import (
    class_commands,
    file_commands,
    nearest_by_file,
    opinfo_commands,
    pytest_command,
)
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_names import TENSOR_CLASS, WrittenName, scope_of
from opfinder.sources.changes import FileChange

NEAR = 1.0  # the distance below which an operator's own code reaches the change
_FEWEST_IN_COMMAND = 12  # all the near entries are in a command, and further ones fill it up to this
_FEWEST_SUBJECTS, _MOST_SUBJECTS = 40, 150  # likewise, for the names that the test files are searched for
_USUAL_METHODS = ("forward", "backward", "step")  # whoever makes the class runs these, often in a helper
_MOST_TESTS = 200
_MOST_NAMED = 3
_MOST_CHANGED_TESTS = 40  # of one file; beyond that, the whole file is run


class Reached(NamedTuple):
    """What is known of a change when its tests are chosen."""

    distances: Mapping[str, float]  # of the operators and Python functions, the nearest first
    scope: Scope = Scope()
    with_gradients: bool = True


def with_tests(
    found: Affected, reached: Reached, graphs: Sequence[Graph], source_lines: SourceLines
) -> Affected:
    """Adds the tests that call what was reached, and the commands for them and for the OpInfo entries.

    `graphs` has the present graph, and the earlier one if something was deleted, which tests may still call.
    """
    source, scope, notes = found.source, reached.scope, list(found.notes)
    subjects = _subjects(graphs, reached.distances)
    near = sum(reached.distances.get(entry.calls, 0) < NEAR for entry in found.opinfos)
    entries = found.opinfos[: max(near, _FEWEST_IN_COMMAND)]
    nearest_first = sorted(subjects, key=lambda name: subjects[name].distance)
    classes = [name for name in nearest_first if last_name(name)[:1].isupper()][:_FEWEST_IN_COMMAND]
    commands = [
        *opinfo_commands(entries, scope, reached.with_gradients, source_lines),
        *class_commands(classes if scope.is_eager else (), source_lines),
    ]
    search = CallingTests(graphs, subjects, scope, [node.name for node in found.functions])
    files = test_files(source)
    ranked = search.in_files(source.root, files) if source.root else []
    by_file = nearest_by_file(ranked, scope)
    commands += file_commands(by_file)
    run = sum(map(len, by_file.values())) + sum(one.is_generated for one in ranked)
    left_out = [
        f"{total - taken} further {noun}"
        for noun, taken, total in (
            ("OpInfo entries", len(entries), len(found.opinfos)),
            ("tests", run, len(ranked)),
        )
        if taken < total
    ]
    if left_out:
        notes.append(f"the commands run the nearest, and leave out {' and '.join(left_out)}")
    notes += note_on("cannot be read, so not searched", search.unread)
    if subjects and not files:
        notes.append(
            "this source has no test folder, so no test is listed by name; run: opfinder fetch --tests"
        )
    return replace(
        found,
        tests=tuple(dict.fromkeys([*found.tests, *(one.test for one in ranked[:_MOST_TESTS])])),
        commands=(*found.commands, *commands),
        notes=tuple(notes),
    )


def changed_tests(path: str, change: FileChange, text: Sequence[str]) -> tuple[list[NamedTest], str]:
    """The tests that a change to a test file touches, directly or through a helper, and their command."""
    outline = Outline("\n".join(text))
    touched = outline.functions_at(line for stretch in change.lines or () for line in stretch)
    if change.old_text is not None:
        before = Outline(change.old_text.decode(errors="replace"))
        now = {(function.owner, function.name): function for function in outline.functions}
        for old in before.functions_at(line for stretch in change.old_lines or () for line in stretch):
            touched.append(old and now.get((old.owner, old.name)))
    users = outline.with_callers(dict.fromkeys(filter(None, touched)))
    tests = [NamedTest(test.name, path, test.line) for test, _, _ in users if test.is_test]
    # An import, a table or `setUp` may change any test of its file.
    is_whole = None in touched or any(f and f.name.startswith(("setUp", "tearDown")) for f in touched)
    is_whole = is_whole or len(tests) > _MOST_CHANGED_TESTS
    return tests, pytest_command([path], [] if is_whole else [test.name for test in tests])


def note_on(remark: str, paths: Sequence[str]) -> list[str]:
    """A note that names the first few of some files; none if there are none."""
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return [f"{remark}: {', '.join(paths[:_MOST_NAMED])}{more}"] if paths else []


def _subjects(graphs: Sequence[Graph], distances: Mapping[str, float]) -> dict[str, Subject]:
    """The nearest things that a test can name: an operator without its overload, a function, or a class."""
    subjects: dict[str, Subject] = {}
    for name, distance in distances.items():
        if len(subjects) >= (_MOST_SUBJECTS if distance < NEAR else _FEWEST_SUBJECTS):
            break
        graph = next((graph for graph in graphs if graph.catalog.definitions[name]), graphs[0])
        for subject in [OpName.parse(name).packet] if "::" in name else _python_subjects(graph, name):
            method = last_name(name)
            is_implied = subject == name or "::" in name or method.startswith("_") or method in _USUAL_METHODS
            nearest, methods = subjects.get(subject, Subject(distance, frozenset([method])))
            subjects[subject] = Subject(
                nearest, methods | {method} if methods and not is_implied else frozenset()
            )
    return subjects


def _python_subjects(graph: Graph, name: str) -> Iterator[str]:
    """A test reaches a method such as `forward` by making its class, or a subclass that inherits it."""
    owner = graph.names.written(scope_of(name), "class")
    if not owner or owner.definition.name == TENSOR_CLASS:
        yield name
        return
    yield owner.definition.name
    package = dirname(owner.path).replace("/", ".")
    for sibling in graph.catalog.definitions.names(f"{package}."):
        heir = graph.names.written(sibling, "class") if last_name(sibling)[:1].isupper() else None
        if heir and owner.definition.name in graph.names.lineage(sibling):
            member = graph.names.member(heir, last_name(name))
            is_inherited = (
                member and isinstance(member.target, WrittenName) and member.target.definition.name == name
            )
            if is_inherited or last_name(name) == "__init__":  # a constructor calls that of its base
                yield sibling
