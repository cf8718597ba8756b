"""Reads the functions and imports of PyTorch's test files as text. Parsing them all would take too long."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from opfinder.indexers.corpus import TESTS
from opfinder.model import Source

_Value = TypeVar("_Value")

_TEXT = re.compile(
    r"""\#.*|\"\"\"(?:[^"\\]+|\\[\s\S]|"(?!""))*(?:\"\"\"|\Z)|'''(?:[^'\\]+|\\[\s\S]|'(?!''))*(?:'''|\Z)"""
    r"""|"(?:[^"\\\n]+|\\[\s\S])*"?|'(?:[^'\\\n]+|\\[\s\S])*'?"""
)
# The first word of each line that is indented little enough to start or end a method.
_STATEMENT = re.compile(r"^( {0,8})(?:(?:async )?(def|class) (\w+)|(@)|[A-Za-z_])", re.M)
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) )?import (\([^)]*\)|(?:.*\\\n)*.*)", re.M)
_MOST_HELPERS = 3  # between a test and a call


def is_test_file(path: str) -> bool:
    return bool(re.fullmatch(rf"{TESTS}/(?:.*/)?test_[^/]*\.py", path))


def test_files(source: Source) -> list[str]:
    """The test files of a source; none if it has no test folder."""
    if not source.root or source.kind == "installed":
        return []
    return sorted(
        file.relative_to(source.root).as_posix() for file in (source.root / TESTS).rglob("test_*.py")
    )


@dataclass(eq=False)
class Function:
    """A function or method, with its decorators and all that is nested in it."""

    name: str
    owner: str  # its class, or empty
    line: int  # of its `def`
    start: int  # the offsets in `Outline.code`
    end: int

    @property
    def is_test(self) -> bool:
        return self.name.startswith("test")


class Outline:
    """The functions of one Python file."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.code = _TEXT.sub(_without_prose, text)  # with the same lines, but other columns

    @cached_property
    def functions(self) -> list[Function]:
        """Those at the top level and in classes, in the file's order."""
        found: list[Function] = []
        classes: list[tuple[int, str]] = []
        inside = None  # the indentation of the open function
        decorated_from = None
        line, counted = 1, 0
        for match in _STATEMENT.finditer(self.code):
            indent, keyword, name, decorator = len(match[1]), *match.groups()[1:]
            if inside is not None:
                if indent > inside:
                    continue
                found[-1].end, inside = match.start(), None
            classes = [pair for pair in classes if pair[0] < indent]
            if decorator and decorated_from is None:
                decorated_from = match.start()
            elif keyword == "class":
                classes.append((indent, name))
            elif keyword:
                line, counted = line + self.code.count("\n", counted, match.start()), match.start()
                start = match.start() if decorated_from is None else decorated_from
                found.append(Function(name, classes[-1][1] if classes else "", line, start, len(self.code)))
                inside = indent
            if keyword:
                decorated_from = None
        return found

    @cached_property
    def imports(self) -> dict[str, str]:
        """The dotted name behind each imported name, such as `torch.nn.functional` for `F`."""
        found = {}
        for module, names in _IMPORT.findall(self.code):
            for name, alias in re.findall(r"([\w.]+)(?:\s+as\s+(\w+))?", names):
                if module or alias:
                    found[alias or name] = f"{module}.{name}" if module else name
                else:
                    found[name.partition(".")[0]] = name.partition(".")[0]
        return found

    def code_of(self, function: Function) -> str:
        return self.code[function.start : function.end]

    def function_at(self, offset: int) -> Function | None:
        position = bisect_right(self.functions, offset, key=lambda function: function.start)
        return (
            self.functions[position - 1] if position and offset < self.functions[position - 1].end else None
        )

    def functions_at(self, lines: Iterable[int]) -> list[Function | None]:
        """The function around each line that holds code; None for a line outside them all."""
        rows = list(re.finditer(r"^.*$", self.code, re.M))
        held = (rows[line - 1] for line in lines if line <= len(rows))
        return [self.function_at(row.start()) for row in held if row[0].strip()]

    def with_callers(self, functions: Mapping[Function, _Value]) -> Iterator[tuple[Function, int, _Value]]:
        """These functions and those that use them, each with the number of helpers in between."""
        seen = set(functions)
        level = dict(functions)
        for helpers in range(_MOST_HELPERS + 1):
            yield from ((function, helpers, value) for function, value in level.items())
            level = {
                caller: value
                for helper, value in reversed(level.items())
                for caller in self._callers(helper)
                if caller not in seen
            }
            seen.update(level)

    def _callers(self, helper: Function) -> Iterator[Function]:
        if helper.is_test:
            return
        # A module that a test file defines is run by making it, and never by the name of its `forward`.
        is_module = helper.name in ("forward", "__init__", "__call__") and "Test" not in helper.owner
        name = helper.owner if helper.owner and is_module else helper.name
        is_method = helper.owner and not is_module
        namesakes = sum(function.name == name for function in self.functions)
        for match in re.finditer(rf"\.{name}\b" if is_method else rf"{name}\b(?<![\w.]{name})", self.code):
            caller = self.function_at(match.start())
            if not caller or (is_method and not self.code.endswith(("self", "cls"), 0, match.start())):
                continue
            if is_method and namesakes > 1 and caller.owner != helper.owner:
                continue
            if not re.search(rf"\b(?:def|class) {name}\b|\b{name} = ", self.code_of(caller)):  # its own
                yield caller


def _without_prose(match: re.Match[str]) -> str:
    """Drops a comment or a string's content, unless that is one name, as in `getattr(torch, "sin")`."""
    text = match[0]
    if text[0] == "#":
        return ""
    return text if text[1:-1].isidentifier() else '""' + "\n" * text.count("\n")
