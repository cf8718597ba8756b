"""Errors and warnings as the source writes them, and as the index stores them.

The index holds no text. A message is stored as its wording: a string with one character for each run of
one or two words, which is the hash of that run. A search for a run is then a search for a character.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import groupby
from typing import TYPE_CHECKING, Final, NamedTuple

from opfinder.indexers.facts import MESSAGES_KEY

if TYPE_CHECKING:
    from opfinder.indexers.extraction import Extraction

# The characters of a wording that are no hashes.
GAP: Final = "*"  # any value
REFERENCE: Final = "@"  # the text of the constant or helper whose name is hashed in the next character
OPTIONAL_START: Final = "["  # what stands between these two is added only on some branches
OPTIONAL_END: Final = "]"

# Digits stand apart, because a value often runs into the text, as in `3D` or `2x3`.
WORD: Final = re.compile(r"[a-zA-Z]+|\d+|[<>]=?|[=!]=")
_SINGLE_WORDS = range(0x100, 0x800)
_WORD_PAIRS = range(0x10000, 0x110000)
_LONGEST_WORDING = 80  # runs; what comes later in so long a message adds nothing to a match
_PROSE = re.compile(r"[A-Za-z]{2},? [a-z]+ [a-z]+ [A-Za-z`'{%]")
_CODE = re.compile(r"\) -> |;\n|\n +(?:def|return|if|for|import) |>>> ")
_NAME_OF_TEXT = re.compile(r"(?i)msg|message|err|warn|suffix|hint|help")
_PERCENT_FIELD = re.compile(r"%(?:\(\w+\))?[-+#0-9.]*(?:ll?|z|h)?[sdiufgxprRSUAc]")
_BRACE_FIELD = re.compile(r"(?<!\{)\{(\w*)(?:[!:.\[][^{}]*)?\}")


class MessageKind(Enum):
    """How a message comes out."""

    ERROR = "e"
    WARNING = "w"
    ASSERTION = "a"  # it quotes the condition that failed
    TEXT = "t"  # it is only put together here


class PartKind(Enum):
    LITERAL = "literal"
    VALUE = "value"
    REFERENCE = "reference"  # the text of a constant or a helper


class Part(NamedTuple):
    """A piece of a message."""

    kind: PartKind
    text: str  # the words, the expression that prints a value, or the name that is referred to
    is_optional: bool = False


class WrittenMessage(NamedTuple):
    """A check, throw or warning, or text that may end up in one."""

    line: int
    end_line: int
    kind: MessageKind
    parts: Sequence[Part]
    exception: str = ""  # as Python calls it
    condition: str = ""  # what must hold
    owner: str = ""  # the function around it, or the constant or macro that holds it


class StoredMessage(NamedTuple):
    """A message without its text."""

    line: int
    end_line: int
    kind: MessageKind
    exception: str
    owner: str
    wording: str
    is_in_macro: bool = False

    def encode(self) -> str:
        """One line of the file's row."""
        kind = self.kind.value.upper() if self.is_in_macro else self.kind.value
        return f"{self.line} {self.end_line - self.line} {kind} {self.exception} {self.owner} {self.wording}"

    @staticmethod
    def decode(text: str) -> StoredMessage:
        line, length, kind, exception, owner, wording = text.split(" ")
        first = int(line)
        return StoredMessage(
            first, first + int(length), MessageKind(kind.lower()), exception, owner, wording, kind.isupper()
        )


def literal(text: str) -> Part:
    return Part(PartKind.LITERAL, text)


def value(expression: str = "") -> Part:
    return Part(PartKind.VALUE, expression)


def named_value(name: str, expression: str, is_whole_message: bool) -> Part:
    """A constant or a helper's result. It counts as text if it is all the message, or is named like one."""
    if is_whole_message or _NAME_OF_TEXT.search(name):
        return Part(PartKind.REFERENCE, name)
    return value(expression)


def optional(parts: Iterable[Part]) -> list[Part]:
    return [part._replace(is_optional=True) for part in parts]


def is_prose(text: str) -> bool:
    """Whether a string reads like a part of a sentence, and not like a name, a schema or code."""
    return bool(_PROSE.search(text)) and not _CODE.search(text)


def has_fields(text: str) -> bool:
    """Whether text looks like a format string."""
    return bool(_PERCENT_FIELD.search(text) or _BRACE_FIELD.search(text))


def formatted(
    template: Sequence[Part],
    positional: Sequence[Sequence[Part]],
    named: Mapping[str, Sequence[Part]] | None = None,
) -> list[Part]:
    """The parts of a printf or brace format, with the arguments in place of its fields."""
    known = {**{str(number): parts for number, parts in enumerate(positional)}, **(named or {})}
    has_braces = any(_BRACE_FIELD.search(part.text) for part in template if part.kind is PartKind.LITERAL)
    fields, remaining = _BRACE_FIELD if has_braces else _PERCENT_FIELD, iter(positional)
    filled: list[Part] = []
    for part in template:
        done = 0
        for field in fields.finditer(part.text) if part.kind is PartKind.LITERAL else ():
            name = field[1] if has_braces else ""
            filled.append(part._replace(text=part.text[done : field.start()]))
            filled += known.get(name, [value()]) if name else next(remaining, [value()])
            done = field.end()
        filled.append(part._replace(text=part.text[done:]))
    return filled


def word_hash(word: str) -> str:
    return chr(_SINGLE_WORDS[zlib.crc32(word.encode()) % len(_SINGLE_WORDS)])


def pair_hash(first: str, second: str) -> str:
    return chr(_WORD_PAIRS[zlib.crc32(f"{first} {second}".encode()) % len(_WORD_PAIRS)])


def name_hash(name: str) -> str:
    """What follows `REFERENCE` in the wording of a message that uses this constant or helper."""
    return pair_hash(REFERENCE, name)


def words_in_run(character: str) -> int:
    """How many words a hash stands for."""
    return 2 if ord(character) >= _WORD_PAIRS.start else 1


def words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def wording(parts: Iterable[Part]) -> str:
    """A message as the index stores it."""
    stretches = []
    for is_optional, stretch in groupby(parts, lambda part: part.is_optional):
        hashed = "".join(_hashes(stretch))
        stretches.append(f"{OPTIONAL_START}{hashed}{OPTIONAL_END}" if is_optional else hashed)
    return re.sub(r"\*\*+", GAP, "".join(stretches))


def _hashes(parts: Iterable[Part]) -> Iterator[str]:
    for kind, group in groupby(parts, lambda part: part.kind):
        if kind is PartKind.VALUE:
            yield GAP
        elif kind is PartKind.REFERENCE:
            yield from (REFERENCE + name_hash(part.text) for part in group)
        else:
            run = words("".join(part.text for part in group))
            yield from map(pair_hash, run[::2], run[1::2])
            if len(run) % 2:
                yield word_hash(run[-1])


def stored(message: WrittenMessage, is_in_macro: bool = False) -> StoredMessage:
    hashed = wording(message.parts)
    if len(hashed) > _LONGEST_WORDING:
        hashed = hashed[:_LONGEST_WORDING].removesuffix(REFERENCE) + GAP
    owner = "".join(message.owner.split())
    return StoredMessage(
        message.line, message.end_line, message.kind, message.exception, owner, hashed, is_in_macro
    )


def store_messages(messages: Iterable[StoredMessage], found: Extraction) -> None:
    """Adds the row of a file's messages, without those that have too few words to be told by."""
    telling = [
        message
        for message in dict.fromkeys(messages)
        if message.kind is MessageKind.ASSERTION or 2 in map(words_in_run, message.wording)
    ]
    if telling:
        telling.sort(key=lambda message: message.line)
        found.rows.append((MESSAGES_KEY, "\n".join(message.encode() for message in telling)))
