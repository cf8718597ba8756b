"""Indexes one C++ file: expands its macros, lets each idiom read it, and finds its functions."""

from opfinder.indexers.corpus import HEADERS, depth_of
from opfinder.indexers.cpp.definitions import read_definitions
from opfinder.indexers.cpp.directives import read_directives
from opfinder.indexers.cpp.idioms.idiom import CppFile
from opfinder.indexers.cpp.idioms.known import CLAIMS, IDIOMS
from opfinder.indexers.cpp.macros import FileExpansion
from opfinder.indexers.cpp.objective_c import as_cpp
from opfinder.indexers.cpp.syntax import parse, parseable
from opfinder.indexers.cpp.text import without_comments
from opfinder.indexers.extraction import Extraction, HeaderMacros
from opfinder.indexers.facts import CLASSES, DECLARATIONS, FUNCTIONS, INCLUDES, Declaration, Includes


def index_cpp(path: str, source: str, macros: HeaderMacros, found: Extraction) -> None:
    directives = read_directives(path, without_comments(source))
    expansion = FileExpansion(directives, macros, CLAIMS)
    found.mentions |= expansion.consulted
    found.problems += expansion.problems
    file = CppFile(path=path, source=source, text=expansion.text, expansion=expansion, found=found)

    for idiom in IDIOMS:
        if idiom.before_parsing:
            idiom.before_parsing(file)
    parsed = parse(parseable(as_cpp(file.text) if path.endswith(".mm") else file.text))
    file.text = parsed.text
    describers = [idiom.describe for idiom in IDIOMS if idiom.describe]
    file.functions, layouts, declarations = read_definitions(parsed, expansion, describers, depth_of(path))
    for idiom in IDIOMS:
        if idiom.after_parsing:
            idiom.after_parsing(file)

    for function in file.functions:
        found.add(FUNCTIONS, function.name, function)
    for name, layout in layouts:
        found.add(CLASSES, name, layout)
    if path.endswith(HEADERS):
        for name, declaration in declarations:
            found.add(DECLARATIONS, name, declaration)
        lines = source.split("\n")
        for macro in directives.macros:
            if macro.name not in directives.undefined and macro.line not in directives.other_build:
                found.add(
                    DECLARATIONS, macro.name, Declaration("macro", macro.line, _last_line(lines, macro.line))
                )
    if file.functions:
        # A header in ops/ is generated, and declares an operator rather than a function of the tree.
        stems = [_stem(include) for include in directives.includes if "/ops/" not in include]
        found.add(INCLUDES, path, Includes(stems))


def _last_line(lines: list[str], first: int) -> int:
    """The line on which a directive ends, after those that a backslash continues."""
    return next(
        (at for at in range(first, len(lines)) if not lines[at - 1].rstrip().endswith("\\")), len(lines)
    )


def _stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0]
