"""Takes the preprocessor directives out of a C++ file, keeping the code of every `#if` branch that it can."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from opfinder.indexers.cpp.official_build import holds_in_build
from opfinder.indexers.cpp.text import newlines

_DIRECTIVE = re.compile(r"\n[ \t]*#[ \t]*(\w*)((?:[^\n\\]+|\\\n?)*)")
_DEFINE = re.compile(r"\s+(\w+)(?:\(([^)]*)\))?(.*)", re.S)


class Macro(NamedTuple):
    """One `#define`."""

    name: str
    params: list[str] | None  # None for an object-like macro
    body: str
    line: int
    path: str


@dataclass
class Directives:
    """What the directives of a file say, and its text without them."""

    text: str = ""  # what is left
    macros: list[Macro] = field(default_factory=list)
    undefined: set[str] = field(default_factory=set)
    includes: list[str] = field(default_factory=list)
    other_build: set[int] = field(default_factory=set)  # lines that the official Linux build leaves out


@dataclass
class _Branch:
    start: int  # its first piece of code
    line: int
    in_build: bool


@dataclass
class _Conditional:
    branches: list[_Branch] = field(default_factory=list)
    settled: bool = False  # an earlier branch is known to be the one taken

    def open(self, word: str, condition: str, start: int, line: int) -> None:
        truth = True if word == "else" else holds_in_build(condition.strip())
        if word == "ifndef" and truth is not None:
            truth = not truth
        self.branches.append(_Branch(start, line, truth is not False and not self.settled))
        self.settled |= truth is True


def read_directives(path: str, text: str) -> Directives:
    """Takes the directives out of a text that has no comments."""
    found = Directives()
    pieces: list[str] = []  # the code between directives, and the newlines that stand for them
    stack: list[_Conditional] = []
    text = "\n" + text  # so that a directive on the first line follows a newline too
    done = line = 0
    for match in _DIRECTIVE.finditer(text):
        pieces += text[done : match.start()], newlines(match[0])
        line += text.count("\n", done, match.start()) + 1
        word, rest, done = match[1], match[2].replace("\\\n", " "), match.end()
        if word == "include":
            found.includes.append(rest.strip(' \t<>"'))
        elif word == "define" and (define := _DEFINE.match(rest)):
            params = None if define[2] is None else re.findall(r"[\w.]+", define[2])
            found.macros.append(Macro(define[1], params, define[3].strip(), line, path))
        elif word == "undef":
            found.undefined.add(rest.strip())
        elif word in ("if", "ifdef", "ifndef"):
            stack.append(_Conditional())
            stack[-1].open(word, rest, len(pieces), line)
        elif word in ("elif", "else") and stack:
            stack[-1].open(word, rest, len(pieces), line)
        elif word == "endif" and stack:
            _close([*stack.pop().branches, _Branch(len(pieces), line, True)], pieces, found)
        line += match[0].count("\n") - 1
    found.text = ("".join(pieces) + text[done:])[1:]
    return found


def _close(branches: list[_Branch], pieces: list[str], found: Directives) -> None:
    """Ends an `#if`: notes the lines of other builds, and keeps every branch unless they would clash.

    Alternatives that each open a bracket, or finish one expression, cannot all be kept. The last of
    `branches` only marks the `#endif`.
    """
    spans = list(pairwise(branches))
    for branch, following in spans:
        if not branch.in_build:
            found.other_build.update(range(branch.line, following.line))
    if all(_stands_alone("".join(pieces[branch.start : following.start])) for branch, following in spans):
        return
    kept = next((branch for branch, _ in spans if branch.in_build), None)
    for branch, following in spans:
        if branch is not kept:
            pieces[branch.start : following.start] = map(newlines, pieces[branch.start : following.start])


def _stands_alone(code: str) -> bool:
    """Whether code is whole statements, or starts with a macro."""
    balanced = code.count("{") == code.count("}") and code.count("(") == code.count(")")
    code = code.rstrip()
    return balanced and (not code or code[-1] in ";}" or ";" in code or code.lstrip()[:4].isupper())
