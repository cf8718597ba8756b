"""Cuts a node's code out of its file, and compares two such excerpts."""

import ast
import re
import textwrap
from collections.abc import Callable, Collection, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from opfinder.changes.normalise import normalised_cpp, normalised_entry
from opfinder.changes.results import Hunk
from opfinder.index.reading import read
from opfinder.indexers.corpus import OPERATOR_TABLE
from opfinder.indexers.cpp.text import without_comments
from opfinder.model import Node, Source

_CONTEXT_LINES = 2
_MAX_STATEMENT_LINES = 40
_MAX_HEADING_LINES = 8
# Whitespace counts only inside a literal, between words, and where it splits an operator (`a - -b`).
_TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\w+|\+\+|--|&&|[^\s\\]""")
_NOT_A_HEADING = re.compile(r"^\s*(?:$|#|//)|(?:[;{}:)\\]|\*/)\s*(?://.*)?$")

NumberedLines = list[tuple[int, str]]


class Excerpt(NamedTuple):
    """The code of one node."""

    lines: NumberedLines
    syntax: object  # equal for two excerpts that differ only in comments, docstrings and layout
    normalised: Callable[[slice], object]  # equal for two runs of lines that differ only in minor ways

    @property
    def text(self) -> list[str]:
        return [text for _, text in self.lines]

    @property
    def stripped(self) -> list[str]:
        return [text.strip(" \t\\") for _, text in self.lines]


class CodeReader:
    """Reads the excerpts of one source, each once."""

    def __init__(self, source: Source, devices: Collection[str]) -> None:
        self._source, self._devices = source, devices
        self._files: dict[str, list[str]] = {}
        self._excerpts: dict[tuple[str, int, int | None], Excerpt] = {}

    def code(self, node: Node) -> Excerpt | None:
        """A node's code; None if the source has no files, like the bundled index."""
        file = self._source.local_file(node.path) if node.path else None
        if not file or not node.path or not node.line:
            return None
        if node.path not in self._files:
            self._files[node.path] = read(file.parent, file.name).text.split("\n")
        if node.line > len(self._files[node.path]):
            return None
        if (place := (node.path, node.line, node.end_line)) not in self._excerpts:
            self._excerpts[place] = self._cut(*place)
        return self._excerpts[place]

    def _cut(self, path: str, line: int, end_line: int | None) -> Excerpt:
        text = self._files[path]

        def lines(start: int, end: int) -> NumberedLines:
            return list(enumerate(text[start - 1 : end], start))

        if path.endswith(".yaml"):
            entry = lines(line, _end_of_entry(text, line))
            return _yaml(entry, self._devices if path == OPERATOR_TABLE else None)
        end = max(end_line or 0, _end_of_statement(text, line))
        if path.endswith(".py"):
            return _python(lines(line, end))
        while end > line and not text[end - 1].strip():
            end -= 1
        return _cpp(lines(_start_of_heading(text, line) if end_line else line, end))


def hunks(before: Excerpt, after: Excerpt) -> Iterator[Hunk]:
    """The unified diff of two excerpts, with each hunk marked as minor or not."""
    old, new = before.text, after.text
    # Matching ignores indentation, so that a block that only moved in or out is context.
    groups = _groups(before.stripped, after.stripped) or _groups(old, new)
    all_minor = before.normalised(slice(None)) == after.normalised(slice(None))
    found = []
    for group in groups:
        lines: list[str] = []
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                lines += (f" {line}" for line in new[new_start:new_end])
            else:
                lines += (f"-{line}" for line in old[old_start:old_end])
                lines += (f"+{line}" for line in new[new_start:new_end])
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        was, now = slice(old_start, old_end), slice(new_start, new_end)
        minor = all_minor or before.normalised(was) == after.normalised(now)
        found.append(Hunk(before.lines[was.start][0], after.lines[now.start][0], tuple(lines), minor))
    # The whole can differ where no part seems to, as when Python code only moved out of a block.
    unexplained = not all_minor and all(hunk.minor for hunk in found)
    return (hunk._replace(minor=hunk.minor and not unexplained) for hunk in found)


def _groups(old: list[str], new: list[str]) -> list[list[tuple[str, int, int, int, int]]]:
    return list(SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(_CONTEXT_LINES))


def _start_of_heading(text: list[str], line: int) -> int:
    """The first line of a function: its template and return type may stand above its name."""
    start = line
    while start > max(1, line - _MAX_HEADING_LINES) and not _NOT_A_HEADING.search(text[start - 2]):
        start -= 1
    return start


def _end_of_entry(text: list[str], line: int) -> int:
    return next((end for end in range(line, len(text)) if text[end].startswith("- ")), len(text))


def _end_of_statement(text: list[str], line: int) -> int:
    """The last line of something that has no body: a macro's definition or use, or a call."""
    end = line
    while end < len(text) and text[end - 1].rstrip().endswith("\\"):
        end += 1
    for last in range(end, min(line + _MAX_STATEMENT_LINES, len(text)) + 1):
        statement = "".join(text[line - 1 : last])
        if statement.count("(") <= statement.count(")"):
            return last
    return end


def _cpp(lines: NumberedLines) -> Excerpt:
    text = "\n".join(line for _, line in lines)
    # A raw string may hold a whole kernel, which `without_comments` would empty.
    code = text if 'R"' in text else without_comments(text)
    tokens = [_TOKEN.findall(line) for line in code.rstrip().removesuffix(";").split("\n")]

    def tokens_of(part: slice) -> list[str]:
        return [token for line in tokens[part] for token in line]

    return Excerpt(lines, tokens_of(slice(None)), lambda part: normalised_cpp(tokens_of(part)))


def _yaml(lines: NumberedLines, devices: Collection[str] | None) -> Excerpt:
    """`devices` is None for a derivative, all of whose lines matter."""
    kept = [(number, line) for number, line in lines if line.strip() and not line.lstrip().startswith("#")]
    stripped = [" ".join(line.partition(" #")[0].split()) for _, line in kept]
    if devices is None:
        return Excerpt(
            kept or lines,
            sorted(stripped),
            lambda part: normalised_cpp(_TOKEN.findall(" ".join(stripped[part]))),
        )
    return Excerpt(kept or lines, sorted(stripped), lambda part: normalised_entry(stripped[part], devices))


def _python(lines: NumberedLines) -> Excerpt:
    """Leaves out docstrings, which change far more often than the code around them."""
    try:
        module = ast.parse(textwrap.dedent("\n".join(line for _, line in lines)))
    except (SyntaxError, ValueError):
        stripped = [line.strip() for _, line in lines]
        return Excerpt(lines, stripped, stripped.__getitem__)
    docstring_lines: set[int] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.end_lineno:
            docstring_lines.update(range(max(node.lineno - 1, 1), node.end_lineno))
            node.value.value = None
        elif isinstance(node, ast.Call) and "_add_docstr" in ast.dump(node.func):
            for docstring in node.args[1:]:
                docstring_lines.update(range(docstring.lineno, (docstring.end_lineno or 0) - 1))
            del node.args[1:]
    kept = [line for position, line in enumerate(lines) if position not in docstring_lines]
    syntax = ast.dump(module)

    def normalised(part: slice) -> object:
        text = " ".join(line for _, line in kept[part] if not line.lstrip().startswith("#"))
        return syntax if part == slice(None) else _TOKEN.findall(re.sub(r",\s*(?=\))", "", text))

    return Excerpt(kept, syntax, normalised)
