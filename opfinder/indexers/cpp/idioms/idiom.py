"""What an idiom's module declares, and what it is given to read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from opfinder.indexers.cpp.macros import FileExpansion
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import Function, Mark


@dataclass
class CppFile:
    """A file on its way through the idioms."""

    path: str
    source: str  # as it is written
    text: str  # without comments and directives, and with macros expanded; a rewrite must keep its newlines
    expansion: FileExpansion
    found: Extraction
    functions: list[Function] = field(default_factory=list)  # filled by parsing

    def function_at(self, line: int) -> int | None:
        """The position in `functions` of the innermost function around a line, or else of a class."""
        around = [
            (function.marks & Mark.CLASS == 0, function.line, position)
            for position, function in enumerate(self.functions)
            if function.line <= line <= function.end_line
        ]
        return max(around)[-1] if around else None


class FunctionText(NamedTuple):
    """The text of one function's definition."""

    head: str  # all before its name
    signature: str  # its parameters, in their brackets
    body: str
    body_line: int


Describer = Callable[[Function, FunctionText], Function]


class Idiom(NamedTuple):
    """One way in which PyTorch's C++ says something that a parser alone would not see."""

    # Patterns for the whole names of the macros that it reads as written. They are not expanded:
    macros: tuple[str, ...] = ()  # anywhere,
    header_macros: tuple[str, ...] = ()  # or outside the file that defines them.

    before_parsing: Callable[[CppFile], None] | None = None  # reads `text`, and removes what is not C++
    describe: Describer | None = None  # adds to the fact of each function
    after_parsing: Callable[[CppFile], None] | None = None  # reads `text` beside `functions`
