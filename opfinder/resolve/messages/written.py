"""What only a message's source can tell: its condition, and the expression behind each pasted value."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opfinder.indexers.messages import WORD, Part, PartKind, WrittenMessage
from opfinder.model import PrintedValue
from opfinder.support.pasted import parsed

_LINES_AROUND = 80  # for the `if` and the stream before a C++ message
_LONGEST_VALUE = 80


def written_message(path: str, lines: Sequence[str], line: int) -> WrittenMessage | None:
    """The message that starts at a line of a file."""
    if path.endswith(".py"):
        from opfinder.indexers.python.messages import read_messages as read_python

        module = parsed("\n".join(lines))
        messages = read_python(module, with_code=True) if module else []
    else:
        from opfinder.indexers.cpp.message_sites import read_messages
        from opfinder.indexers.cpp.text import without_comments

        first = max(line - _LINES_AROUND, 0)
        code = (
            without_comments("\n".join(lines)).replace("\\\n", "\n").split("\n")[first : line + _LINES_AROUND]
        )
        messages = read_messages("\n" * first + "\n".join(code), with_conditions=True)
    return next((message for message in messages if message.line == line), None)


def printed_values(parts: Sequence[Part], text: str) -> tuple[PrintedValue, ...]:
    """What stands in the text where the message prints a value. Only one between two known words counts."""
    values = []
    start, waiting = 0, list[Part]()
    for part in (*parts, Part(PartKind.LITERAL, "\0")):
        if part.kind is not PartKind.LITERAL or part.is_optional:
            waiting.append(part)
        elif written := part.text.split():
            found = re.compile(r"\s*".join(map(re.escape, written))).search(f"{text}\0", start)
            if not found:
                break
            value = text[start : found.start()].strip()
            if (
                len(waiting) == 1
                and waiting[0].kind is PartKind.VALUE
                and WORD.search(waiting[0].text)
                and 0 < len(value) <= _LONGEST_VALUE
            ):
                values.append(PrintedValue(" ".join(waiting[0].text.split()), value))
            start, waiting = found.end(), []
    return tuple(dict.fromkeys(values))
