"""Metal shaders, in their own files or in raw strings, and the strings by which MPS code launches them."""

import re

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, arguments
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import SHADER_USES, SHADERS, Function, Mark, ShaderUse

# An instantiation has template arguments after its name, and no body.
_SHADER = re.compile(r"\bkernel\s+void\s+(\w+)\s*\(|\bstruct\s+(\w+_functor)\s*\{")
_NAME = re.compile(r'"([A-Za-z]\w{1,60}?)_?(?:\{[^"]*)?"')


def index_shaders(text: str, found: Extraction) -> None:
    lines = Lines(text)
    for match in _SHADER.finditer(text):
        opening = text.find("{", match.end() - 1)
        end = arguments(text, opening, templates=False).end if opening >= 0 else -1
        name, line = match[1] or match[2], lines.at(match.end() - 1)
        if end >= 0:
            found.add(
                SHADERS, name, Function(name, line, lines.at(end - 1), scope="metal", marks=Mark.GLOBAL)
            )


def _index_mps_file(file: CppFile) -> None:
    if "/mps/" not in file.path:
        return
    index_shaders(file.source, file.found)
    lines = Lines(file.text)
    for match in _NAME.finditer(file.text):
        use = ShaderUse(match[1], file.expansion.use_line(lines.at(match.start())))
        file.found.add(SHADER_USES, file.path, use, use.name)


IDIOM = Idiom(before_parsing=_index_mps_file)
