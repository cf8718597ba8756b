"""Checks, assertions, throws and warnings, by whose wording a pasted message leads back to its line."""

import re
from collections.abc import Iterator

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.message_sites import read_messages
from opfinder.indexers.cpp.text import Lines, without_comments
from opfinder.indexers.facts import Mark, last_name
from opfinder.indexers.messages import MessageKind, StoredMessage, WrittenMessage, store_messages, stored

# Expanding these would only bury their arguments in error handling.
_CHECK_MACROS = r"\w*(?:CHECK|ASSERT|WARN|ERROR)\w*"
_DEFINE = re.compile(r"#[ \t]*define[ \t]+(\w+)(?:\([^)]*\))?((?:[^\n\\]+|\\\n?)*)")
# What the parser does not store as a function: a destructor or an operator.
_UNSTORED_FUNCTION = re.compile(r"^[^\s(){}]?[^\n(){};=]*?(\w+::(?:~?\w+|operator\S+?))\(", re.M)
_LONGEST_UNSTORED_FUNCTION = 12_000  # characters


def _index_messages(file: CppFile) -> None:
    in_code = [stored(_with_owner(message, file)) for message in read_messages(file.text)]
    store_messages([*in_code, *_in_macros(file.source)], file.found)


def _with_owner(message: WrittenMessage, file: CppFile) -> WrittenMessage:
    if (position := file.function_at(message.line)) is not None:
        function = file.functions[position]
        if function.marks & Mark.METHOD and not function.marks & Mark.CLASS:
            return message._replace(owner=f"{last_name(function.scope)}::{function.name}")
        return message._replace(owner=function.name)
    if message.kind is MessageKind.TEXT and message.owner:
        return message
    return message._replace(owner=_unstored_function(file.text, message.line))


def _unstored_function(text: str, line: int) -> str:
    """The qualified name that starts the top-level definition around a line, if there is one."""
    before = "\n".join(text.split("\n", line)[:line])[-_LONGEST_UNSTORED_FUNCTION:].rpartition("\n}")[2]
    heads = (found[1] for found in _UNSTORED_FUNCTION.finditer(before) if not found[0][0].isspace())
    return next(heads, "")


def _in_macros(source: str) -> Iterator[StoredMessage]:
    """The messages in the bodies of macros, many of which are never expanded."""
    lines = Lines(source)
    for define in _DEFINE.finditer(source):
        if '"' in define[2]:
            before = lines.at(define.start(2)) - 1
            for message in read_messages(without_comments(define[2]).replace("\\\n", "\n")):
                line, end_line = message.line + before, message.end_line + before
                yield stored(
                    message._replace(line=line, end_line=end_line, owner=define[1]), is_in_macro=True
                )


IDIOM = Idiom(header_macros=(_CHECK_MACROS,), after_parsing=_index_messages)
