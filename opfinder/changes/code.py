"""Cuts a node's code out of its file, and compares two such cuts."""

import ast
import re
import textwrap
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from opfinder.changes.results import Hunk
from opfinder.index.reading import read
from opfinder.indexers.text import without_comments
from opfinder.model import Node, Source

_CONTEXT_LINES = 2
_MAX_STATEMENT_LINES = 40
# Whitespace counts only inside a literal, between words, and where it splits an operator (`a - -b`).
_TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\w+|\+\+|--|&&|[^\s\\]""")


class Code(NamedTuple):
    lines: list[tuple[int, str]]
    meaning: object  # equal for two cuts that differ only in comments, docstrings and layout

    @property
    def text(self) -> list[str]:
        return [text for _, text in self.lines]


class CodeReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._files: dict[str, list[str]] = {}

    def code(self, node: Node) -> Code | None:
        """None where the source has no text, as the bundled index has not."""
        file = self._source.local_file(node.path) if node.path else None
        if not file or not node.path or not node.line:
            return None
        if node.path not in self._files:
            self._files[node.path] = read(file.parent, file.name).text.split("\n")
        text = self._files[node.path]
        if node.line > len(text):
            return None
        end = max(node.end_line or 0, _end_of_statement(text, node.line, file.suffix))
        lines = list(enumerate(text[node.line - 1 : end], node.line))
        return {".py": _python, ".yaml": _yaml}.get(file.suffix, _cpp)(lines)


def hunks(before: Code, after: Code) -> Iterator[Hunk]:
    old, new = before.text, after.text
    # Matching ignores indentation, so that a block that only moved in or out is context.
    groups = _groups([line.strip() for line in old], [line.strip() for line in new]) or _groups(old, new)
    for group in groups:
        lines: list[str] = []
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                lines += (f"-{line}" for line in old[old_start:old_end])
            lines += (f"{' ' if tag == 'equal' else '+'}{line}" for line in new[new_start:new_end])
        _, old_start, _, new_start, _ = group[0]
        yield Hunk(before.lines[old_start][0], after.lines[new_start][0], tuple(lines))


def _groups(old: list[str], new: list[str]) -> list[list[tuple[str, int, int, int, int]]]:
    return list(SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(_CONTEXT_LINES))


def _end_of_statement(text: list[str], line: int, suffix: str) -> int:
    """For a place that has no body: a yaml entry, a macro's definition or use, a call."""
    end = line
    if suffix == ".yaml":
        while end < len(text) and not text[end].startswith("- "):
            end += 1
        return end
    while end < len(text) and text[end - 1].rstrip().endswith("\\"):
        end += 1
    for last in range(end, min(line + _MAX_STATEMENT_LINES, len(text)) + 1):
        statement = "".join(text[line - 1 : last])
        if statement.count("(") <= statement.count(")"):
            return last
    return end


def _cpp(lines: list[tuple[int, str]]) -> Code:
    text = "\n".join(line for _, line in lines)
    # A raw string may hold a whole kernel, which `without_comments` would empty.
    tokens = _TOKEN.findall(text if 'R"' in text else without_comments(text))
    return Code(lines, tokens[:-1] if tokens[-1:] == [";"] else tokens)


def _yaml(lines: list[tuple[int, str]]) -> Code:
    kept = [(number, line) for number, line in lines if line.strip() and not line.lstrip().startswith("#")]
    return Code(kept or lines, sorted(line.partition(" #")[0].split() for _, line in kept))


def _python(lines: list[tuple[int, str]]) -> Code:
    """Leaves out docstrings, which change far more often than the code around them."""
    try:
        module = ast.parse(textwrap.dedent("\n".join(line for _, line in lines)))
    except (SyntaxError, ValueError):
        return Code(lines, [line.strip() for _, line in lines])
    prose: set[int] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.end_lineno:
            prose.update(range(max(node.lineno - 1, 1), node.end_lineno))
            node.value.value = None
        elif isinstance(node, ast.Call) and "_add_docstr" in ast.dump(node.func):
            del node.args[1:]
    return Code([line for position, line in enumerate(lines) if position not in prose], ast.dump(module))
