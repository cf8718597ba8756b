"""Takes a C++ expression that makes text apart into words and values. It needs no parser."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Final, NamedTuple

from opfinder.indexers.cpp.text import arguments
from opfinder.indexers.messages import (
    Part,
    PartKind,
    formatted,
    has_fields,
    is_prose,
    literal,
    named_value,
    optional,
    value,
)

STRING: Final = r'"(?:\\.|[^"\\\n])*"'
CHARACTER: Final = r"'(?:\\.|[^'\\\n])'"

_PUNCTUATION = re.compile(rf"{STRING}|{CHARACTER}|<<|::|\+\+|[(){{}}\[\];,+?:]")
_STRING_OR_NAME = re.compile(rf"({STRING}|{CHARACTER})|#?\s*\w+")
_ONLY_STRINGS = re.compile(rf"(?:\s*(?:{STRING}|{CHARACTER}|#?\s*\w+\b))+\s*")
_ESCAPE = re.compile(r"\\(?:033\[\d*m|(.))")
_AS_TEXT = re.compile(r"(?:\s*\.\s*(?:c_str|str|data)\s*\(\s*\)){1,2}$")
_CALLEE = re.compile(r"(?:[\w:]*?(\w+))?\s*(?:<[\w:, ]*>)?\s*(?=[({])")
_NAME = re.compile(r"(?:\w*::)*([A-Za-z_]\w*)")
_JOINING_FUNCTIONS = ("", "str", "string", "format", "move", "sprintf", "StrCat")
_TEXT_VARIABLE = re.compile(
    r"""(?:string(?:stream|_view)?\s*&?|char\s*\*?(?:\s*const\b)?)\s*\b(\w+)
    |auto\s*&?\s*\b(\w+)\s*=\s*(?:"|[\w:]*(?:str\b|string|format|[mM]sg|[mM]essage))""",
    re.X,
)
_WRITE = re.compile(r"\s*(?:(?:\[\w*\]\s*)?=(?!=)|\+=|\)?\s*<<|(?:\.\s*append\s*)?(?=[({]))")
_DEEPEST = 6  # levels of brackets and variables that are looked into
_LONGEST_LIFE = 20_000  # characters from a variable's declaration to its use


class Span(NamedTuple):
    start: int
    end: int


def expression_end(text: str, start: int) -> int:
    """The offset of the `;`, or the bracket of an outer level, that ends what begins at `start`."""
    depth = 0
    for token in _PUNCTUATION.finditer(text, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        if depth < 0 or token[0] == ";":
            return token.start()
    return len(text)


def split(expression: str, *separators: str) -> list[str]:
    """Divides an expression at those separators that are in no bracket or string."""
    pieces = []
    depth = done = 0
    for token in _PUNCTUATION.finditer(expression):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif depth == 0 and token[0] in separators:
            pieces.append(expression[done : token.start()].strip())
            done = token.end()
    return [*pieces, expression[done:].strip()]


class PartReader:
    """Reads the expressions of one text, following its string variables and streams."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.followed: list[Span] = []  # the writes to variables that became part of a message

    def message(self, args: Sequence[str], at: int) -> list[Part]:
        """The text that these arguments make, for a call at an offset."""
        return self._joined(args, at, depth=0, is_whole=len(args) == 1)

    def _joined(self, args: Sequence[str], at: int, depth: int, is_whole: bool) -> list[Part]:
        """Arguments that are printed one after another, or a format and its values."""
        first, *rest = [self._parts(arg, at, depth + 1, is_whole) for arg in args] or [[]]
        if not rest or not any(part.kind is PartKind.LITERAL and has_fields(part.text) for part in first):
            return [part for parts in (first, *rest) for part in parts]
        if len(args) == 2 and args[0] == '"%s"':
            return self._parts(args[1], at, depth + 1, is_whole=True)
        return formatted(first, rest)

    def _parts(self, expression: str, at: int, depth: int, is_whole: bool) -> list[Part]:
        expression = _AS_TEXT.sub("", expression.strip())
        if depth > _DEEPEST or not expression:
            return [value(expression)]
        if name := _NAME.fullmatch(expression):
            return self._variable(name[1], at, depth) or [named_value(name[1], expression, is_whole)]
        if '"' not in expression and not is_whole and expression[0] != "'":
            return self._call(expression, at, depth, is_whole)
        if _ONLY_STRINGS.fullmatch(expression):
            return list(_adjacent_strings(expression))
        if len(branches := split(expression, "?", ":")) > 2:
            choices = [part for branch in branches[1:] for part in self._parts(branch, at, depth + 1, False)]
            return [value(), *optional(choices), value()]
        if len(terms := split(expression, "+", "<<")) > 1:
            return [part for term in terms for part in self._parts(term, at, depth + 1, False)]
        return self._call(expression, at, depth, is_whole)

    def _call(self, expression: str, at: int, depth: int, is_whole: bool) -> list[Part]:
        if expression == "std::endl":
            return [literal("\n")]
        if not (callee := _CALLEE.match(expression)):
            return [value(expression)]
        name = callee[1] or ""
        args, end = arguments(expression, callee.end(), templates=False)
        if end != len(expression):
            return [value(expression)]
        if name in _JOINING_FUNCTIONS and ('"' in expression or is_whole):
            return self._joined(args, at, depth, is_whole and len(args) == 1)
        helper = named_value(name, expression, is_whole) if name else value(expression)
        prose = [
            arg for arg in args if ('"' in arg and is_prose(arg)) or (is_whole and arg.endswith(".str()"))
        ]
        return [
            helper,
            *(part for arg in prose for part in (*self._parts(arg, at, depth + 1, False), value())),
        ]

    @cached_property
    def _declarations(self) -> dict[str, list[int]]:
        """The offsets at which each variable that holds text is declared."""
        found: dict[str, list[int]] = {}
        for match in _TEXT_VARIABLE.finditer(self._text):
            group = 1 if match[1] else 2
            found.setdefault(match[group], []).append(match.start(group))
        return found

    def _variable(self, name: str, at: int, depth: int) -> list[Part]:
        """All that the function writes to a variable before an offset; nothing if that has no words."""
        declarations = self._declarations.get(name, [])
        if not (earlier := bisect_left(declarations, at)):
            return []
        declared = declarations[earlier - 1]
        if at - declared > _LONGEST_LIFE or self._text.find("\n}", declared, at) >= 0:
            return []
        parts: list[Part] = []
        for write in self._writes(name, declared, at):
            expression = self._text[write.start : write.end]
            written = self._parts(expression, write.start, depth + 1, is_whole=True)
            parts += optional(written) if self._leaves_block(write.end, at) else written
            self.followed.append(write)
        return parts if any(part.kind is not PartKind.VALUE for part in parts) else []

    def _writes(self, name: str, start: int, end: int) -> Iterator[Span]:
        text = self._text
        while (start := text.find(name, start, end)) >= 0:
            is_whole_name = not text[start - 1 : start].isalnum() and text[start - 1 : start] not in (
                "_",
                ".",
            )
            start += len(name)
            if is_whole_name and (write := _WRITE.match(text, start)):
                start = expression_end(text, write.end())
                # Callers replace a parameter's default.
                is_default = write[0].strip() == "=" and text[start : start + 1] == ")"
                if start < end and not is_default:
                    yield Span(write.end(), start)

    def _leaves_block(self, start: int, end: int) -> bool:
        """Whether the block that one offset is in ends before another."""
        depth = 0
        for token in _PUNCTUATION.finditer(self._text, start, end):
            if token[0] == "{":
                depth += 1
            elif token[0] == "}" and (depth := depth - 1) < 0:
                return True
        return False


def _adjacent_strings(expression: str) -> Iterator[Part]:
    """Literals side by side, perhaps with macros between them."""
    for token in _STRING_OR_NAME.finditer(expression):
        yield literal(_ESCAPE.sub(_unescaped, token[1][1:-1])) if token[1] else value(token[0].strip())


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] is None:  # a colour
        return ""
    return " " if escape[1] in "ntr" else escape[1]
