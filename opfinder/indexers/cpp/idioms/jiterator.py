"""Jiterator strings: CUDA source kept in a variable and compiled at run time."""

import re

from opfinder.indexers.cpp.text import Lines, arguments, replace_spans
from opfinder.indexers.facts import Function, Mark

_STRING = re.compile(
    r"(?:static\s+)?const\s+(?:static\s+)?[\w:]+\s+(\w+)\s*=[\w\s+]*\bjiterator_(?:stringify|also_stringify_as)\s*\("
)
_SHARED = re.compile(r"jiterator_also_stringify_as\s*\(")
_CODE = re.compile(r"jiterator_code\s*\(")


def jiterator_strings(text: str) -> tuple[list[Function], str]:
    """The strings, and the text without the code that is only a string."""
    if "jiterator_" not in text:
        return [], text
    lines, strings, spans = Lines(text), [], []
    for match in _STRING.finditer(text):
        if (end := arguments(text, match.end() - 1)[1]) > 0:
            strings.append(Function(match[1], lines.at(match.start(1)), lines.at(end), marks=Mark.JITERATOR))
            spans.append((match.start(), end, ""))
    # This form is compiled as C++ too, so its code stays.
    for match in _SHARED.finditer(text):
        args, end = arguments(text, match.end() - 1, templates=False)
        if end > 0 and (code := _CODE.search(text, match.end(), end)):
            name_line = lines.at(text.rindex(args[-1], 0, end))
            strings.append(Function(args[-1], name_line, name_line, marks=Mark.JITERATOR))
            spans += (match.start(), code.end(), ""), (arguments(text, code.end() - 1)[1] - 1, end, "")
    return strings, replace_spans(text, sorted(spans))
