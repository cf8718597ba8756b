"""Finds the tests that are named after operators, and writes the pytest commands for them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from opfinder.indexers.corpus import TESTS
from opfinder.model import NamedTest

_TEST = re.compile(rb"def (test_\w+)\(")
_EAGER_SUITE = re.compile(
    rf"""{TESTS}/(?:nn/\w+|test_(?:nn|torch|linalg|transformers|autograd|indexing|reductions|sparse\w*|foreach
    |\w+_(?:ops|ufuncs|select|reduction)))\.py""",
    re.X,
)
_MOST_IN_COMMAND = 12
_MOST_FILES = 4


def tests_named_after(root: Path, names: Sequence[str]) -> list[NamedTest]:
    """The tests whose name holds one of `names` as whole words; those of eager operators first."""
    ranks = {
        name.strip("_").lower(): rank for rank, name in reversed(list(enumerate(names))) if name.strip("_")
    }
    words = "|".join(map(re.escape, sorted(ranks, key=len, reverse=True)))
    named = re.compile(rf"_({words})(?=_|$)")
    found = []
    for file in sorted((root / TESTS).rglob("test_*.py")) if ranks else ():
        path = file.relative_to(root).as_posix()
        for name, line in _tests_in(file):
            if match := named.search(name.lower()):
                is_in_the_middle = match.start() > len("test")
                order = (not _EAGER_SUITE.fullmatch(path), is_in_the_middle, ranks[match[1]])
                found.append((order, NamedTest(name, path, line)))
    return [test for _, test in sorted(found, key=lambda pair: pair[0])]


def _tests_in(file: Path) -> Iterator[tuple[str, int]]:
    try:
        data = file.read_bytes()
    except OSError:
        return
    line, counted = 1, 0
    for match in _TEST.finditer(data):
        line, counted = line + data.count(b"\n", counted, match.start()), match.start()
        yield match[1].decode(), line


def pytest_commands(
    opinfos: Sequence[NamedTest], tests: Sequence[NamedTest], with_gradients: bool
) -> list[str]:
    """Commands for the nearest ones. A generated test has its entry's name between underscores."""
    commands = []
    entries = list(dict.fromkeys(f"_{entry.name.replace('.', '_')}_" for entry in opinfos))[:_MOST_IN_COMMAND]
    foreach = [entry for entry in entries if entry.startswith("__foreach")]
    suites = ["test_ops.py", *["test_ops_gradients.py"] * with_gradients]
    if ordinary := [entry for entry in entries if entry not in foreach]:
        commands.append(_command([f"{TESTS}/{suite}" for suite in suites], ordinary))
    if foreach:
        commands.append(_command([f"{TESTS}/test_foreach.py"], foreach))
    by_file: dict[str, list[str]] = {}
    for test in tests:
        by_file.setdefault(test.path, []).append(test.name)
    for path, names in list(by_file.items())[:_MOST_FILES]:
        commands.append(_command([path], list(dict.fromkeys(names))[:_MOST_IN_COMMAND]))
    return commands


def _command(files: Sequence[str], names: Sequence[str]) -> str:
    return shlex.join(["pytest", *files, "-k", " or ".join(names)])
