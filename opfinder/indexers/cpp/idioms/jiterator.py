"""Jiterator strings: CUDA source kept in a variable and compiled at run time."""

import re

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, Span, arguments, replace_spans
from opfinder.indexers.facts import FUNCTIONS, Function, Mark

_MACROS = r"jiterator_\w*"
_STRING = re.compile(
    r"(?:static\s+)?const\s+(?:static\s+)?[\w:]+\s+(\w+)\s*=[\w\s+]*\bjiterator_(?:stringify|also_stringify_as)\s*\("
)
_ALSO_COMPILED = re.compile(r"jiterator_also_stringify_as\s*\(")
_CODE = re.compile(r"jiterator_code\s*\(")


def _index_strings(file: CppFile) -> None:
    """Stores each string as a function, and removes the code that is only a string."""
    text = file.text
    if "jiterator_" not in text:
        return
    lines = Lines(text)
    removed: list[Span] = []

    def add(name: str, start: int, end: int) -> None:
        file.found.add(FUNCTIONS, name, Function(name, lines.at(start), lines.at(end), marks=Mark.JITERATOR))

    for match in _STRING.finditer(text):
        if (end := arguments(text, match.end() - 1).end) > 0:
            add(match[1], match.start(1), end)
            removed.append((match.start(), end, ""))
    # This form is compiled as C++ too, so its code stays. Its last argument names the string.
    for match in _ALSO_COMPILED.finditer(text):
        args, end = arguments(text, match.end() - 1, templates=False)
        if end > 0 and (code := _CODE.search(text, match.end(), end)):
            name_at = text.rindex(args[-1], 0, end)
            add(args[-1], name_at, name_at)
            removed.append((match.start(), code.end(), ""))
            removed.append((arguments(text, code.end() - 1).end - 1, end, ""))
    file.text = replace_spans(text, sorted(removed))


IDIOM = Idiom(macros=(_MACROS,), before_parsing=_index_strings)
