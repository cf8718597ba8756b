"""Scanning C++ as text. Every rewrite keeps the newlines, so line numbers hold."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?<=R")(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.S
)
_BRACKET = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|[(){}\[\],<>]""")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_PATH = re.compile(r"[A-Za-z_]\w*(?:::\w+)*")

Span = tuple[int, int, str]  # a start, an end, and the text to put between them


class Bracketed(NamedTuple):
    """What stands between two matching brackets."""

    items: list[str]  # as the commas divide it
    end: int  # the offset after the closing bracket; -1 if there is none


class Lines:
    """Turns offsets into line numbers."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._ends: list[int] | None = None

    def at(self, offset: int) -> int:
        if self._ends is None:
            self._ends = [match.start() for match in re.finditer("\n", self._text)]
        return bisect_left(self._ends, offset) + 1


def newlines(text: str) -> str:
    """What to put in place of `text` so that later lines keep their numbers."""
    return "\n" * text.count("\n")


def without_comments(text: str) -> str:
    """Removes comments, and empties raw strings, whose shader code would pass for definitions."""

    def rewrite(match: re.Match[str]) -> str:
        found = match[0]
        if found[0] != "/":
            return found if match[1] is None else '"()"' + newlines(found)
        if found[1] == "/":
            return "\\" if found[-1] == "\\" else ""
        return " " + "".join("\\\n" if line.endswith("\\") else "\n" for line in found.split("\n")[:-1])

    return _COMMENT_OR_LITERAL.sub(rewrite, text)


def arguments(text: str, opening: int, templates: bool = True) -> Bracketed:
    """Reads the bracket at `opening`. With `templates`, a comma between `<` and `>` divides nothing."""
    items: list[str] = []
    start = opening + 1
    depth = angles = 0
    for match in _BRACKET.finditer(text, opening):
        token = match[0]
        if token in "({[":
            depth += 1
        elif token in ")}]":
            depth -= 1
            if depth == 0:
                return Bracketed([*items, text[start : match.start()].strip()], match.end())
        elif depth == 1 and token == "," and not angles:
            items.append(text[start : match.start()].strip())
            start = match.end()
        elif depth == 1 and templates and token == "<":
            angles += 1
        elif depth == 1 and angles and token == ">":
            angles -= 1
    return Bracketed([], -1)


def replace_spans(text: str, spans: Iterable[Span]) -> str:
    """Puts each replacement in place of its span. The spans are in order; one inside another is skipped."""
    parts: list[str] = []
    done = 0
    for start, end, replacement in spans:
        if start >= done:
            parts += (
                text[done:start],
                replacement,
                "\n" * (text.count("\n", start, end) - replacement.count("\n")),
            )
            done = end
    return "".join(parts) + text[done:]


def without_template_arguments(name: str) -> str:
    """`a<b<c>>::d` gives `a::d`."""
    while "<" in name and (shorter := _TEMPLATE_ARGUMENTS.sub("", name)) != name:
        name = shorter
    return name


def named_function(expression: str) -> str:
    """The function that a pointer names, under any casts and wrappers; empty for a lambda or null."""
    if "[" in expression:
        return ""
    if boxed := re.search(r"makeFromBoxedFunction<\s*&?([\w:]+)", expression):
        return boxed[1]
    names = _PATH.findall(re.sub(r"\s*::\s*", "::", without_template_arguments(expression)))
    return "" if not names or names[-1] in ("nullptr", "NULL") else str(names[-1])


def bound_function(expression: str) -> str:
    """The function that a binding names, also inside a wrapper that takes it as a template argument."""
    if "&" not in expression:
        expression = expression.replace("<", "(").replace(">", ")")
    return named_function(expression)
