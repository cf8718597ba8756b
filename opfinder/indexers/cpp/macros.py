"""Decides which macros to expand in a file: its own and those of headers, unless an idiom claims them."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from opfinder.indexers.cpp.directives import Directives, Macro, read_directives
from opfinder.indexers.cpp.expander import Expander, ExpansionLimitError
from opfinder.indexers.cpp.text import Lines, arguments, replace_spans, without_comments
from opfinder.indexers.extraction import HeaderMacros

_SHOUTED_CALL = re.compile(r"\b[A-Z_][A-Z0-9_]{3,}(?=\s*\()")
# Portability and profiling. Expanding these would only bury their arguments.
_INFRASTRUCTURE = (r"C10_(?!CONCAT)\w*", r"\w*RECORD_\w*")


class MacroClaims:
    """The macros that are left as written. Each is a pattern for a whole name."""

    def __init__(self, everywhere: Iterable[str], from_headers: Iterable[str]) -> None:
        everywhere = tuple(everywhere)
        self._everywhere = re.compile("|".join(everywhere))
        self._from_headers = re.compile("|".join((*everywhere, *from_headers, *_INFRASTRUCTURE)))

    def covers_own(self, name: str) -> bool:
        """Whether a macro stays as written even in the file that defines it."""
        return bool(self._everywhere.fullmatch(name))

    def covers_included(self, name: str) -> bool:
        """Whether a header's macro stays as written in other files."""
        return bool(self._from_headers.fullmatch(name))


class MacroUse(NamedTuple):
    """A macro, and the first line of one use of it."""

    macro: Macro
    line: int


def exported_macros(path: str, text: str, claims: MacroClaims) -> dict[str, str]:
    """The macros of a header that other files expand, encoded, by name."""
    if not re.search(r"#\s*define\s+[A-Z0-9_]+\(", text):
        return {}
    directives = read_directives(path, without_comments(text))
    # Of several definitions the last stays, so those of the official build go last.
    macros = sorted(directives.macros, key=lambda macro: macro.line not in directives.other_build)
    return {
        macro.name: json.dumps([macro.params, macro.body, macro.line])
        for macro in macros
        if macro.params is not None
        and macro.name.isupper()
        and macro.name not in directives.undefined
        and not claims.covers_included(macro.name)
    }


class FileExpansion:
    """Expands the macros that make code in one file, in place, so that every line keeps its number."""

    def __init__(self, directives: Directives, header_macros: HeaderMacros, claims: MacroClaims) -> None:
        self.uses: dict[int, MacroUse] = {}  # for each line that holds expanded code
        self.consulted: set[str] = set()  # the file must be indexed again if a header changes one of these
        self.problems: list[str] = []
        self.other_build = directives.other_build
        self._includes = tuple(directives.includes)
        self._header_macros = header_macros
        self._claims = claims
        self._own: dict[str, list[Macro]] = {}
        for macro in directives.macros:
            if not claims.covers_own(macro.name):
                self._own.setdefault(macro.name, []).append(macro)
        self._included: dict[str, Macro | None] = {}
        self._line = 0  # of the use that is being expanded
        self.text = self._expand(directives.text)

    def use_line(self, line: int) -> int:
        """Where the code on a line counts as written: what a macro makes is at the first line of its use."""
        return self.uses[line].line if line in self.uses else line

    def _names_to_expand(self, text: str) -> set[str]:
        included = {name for name in set(_SHOUTED_CALL.findall(text)) if self._included_macro(name)}
        # An object-like macro that is no statement is a constant or an alias, better left as named.
        own = {
            name for name, (macro, *_) in self._own.items() if macro.params is not None or ";" in macro.body
        }
        return included | own

    def _expand(self, text: str) -> str:
        if not (names := self._names_to_expand(text)):
            return text
        string_or_use = rf'"(?:\\.|[^"\\\n])*"|\b(?P<name>{"|".join(sorted(names))})\b(?P<opening>\s*\()?'
        expander, lines = Expander(self._lookup), Lines(text)
        spans = []
        done = 0
        for match in re.finditer(string_or_use, text):
            if match.start() < done or not match["name"]:
                continue
            self._line = lines.at(match.start())
            macro = self._lookup(match["name"])
            if not macro or (end := _end_of_use(macro, match)) < 0:
                continue
            try:
                spans.append((match.start(), end, expander.expand(text[match.start() : end])))
            except ExpansionLimitError as error:
                self.problems.append(f"line {self._line}: {error}; the macros from here on were not expanded")
                break
            self.uses |= dict.fromkeys(range(self._line, lines.at(end - 1) + 1), MacroUse(macro, self._line))
            done = end
        return replace_spans(text, spans)

    def _lookup(self, name: str) -> Macro | None:
        """The definition that holds at the current line."""
        if own := self._own.get(name):
            earlier = [macro for macro in own if macro.line < self._line]
            in_build = [macro for macro in earlier if macro.line not in self.other_build]
            if earlier:
                return (in_build or earlier)[-1]
        return self._included_macro(name) if name.isupper() else None

    def _included_macro(self, name: str) -> Macro | None:
        if name not in self._included:
            self._included[name] = None if self._claims.covers_included(name) else self._from_headers(name)
        return self._included[name]

    def _from_headers(self, name: str) -> Macro | None:
        """The one header's definition or, of several, that of a header which this file includes."""
        self.consulted.add(name)
        definitions = self._header_macros.get(name, ())
        for path, encoded in definitions:
            if len(definitions) == 1 or path.endswith(self._includes):
                params, body, line = json.loads(encoded)
                return Macro(name, params, body, line, path)
        return None


def _end_of_use(macro: Macro, use: re.Match[str]) -> int:
    """The offset after a macro's name and arguments; -1 if it lacks the arguments that it needs."""
    if macro.params is None:
        return use.end("name")
    return arguments(use.string, use.end() - 1).end if use["opening"] else -1
