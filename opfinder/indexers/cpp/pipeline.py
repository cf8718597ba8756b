"""Runs every C++ indexer over one file."""

import re
from collections.abc import Sequence

from opfinder.aten.dtypes import in_dtype_order
from opfinder.indexers.cpp.definitions import DefinitionReader
from opfinder.indexers.cpp.directives import read_directives
from opfinder.indexers.cpp.idioms.bindings import index_bindings
from opfinder.indexers.cpp.idioms.jiterator import jiterator_strings
from opfinder.indexers.cpp.idioms.numerics import dtype_switches, special_cases
from opfinder.indexers.cpp.idioms.stubs import index_stubs
from opfinder.indexers.cpp.idioms.torch_library import index_torch_library
from opfinder.indexers.cpp.macros import FileExpansion, SharedMacros
from opfinder.indexers.cpp.objective_c import as_cpp
from opfinder.indexers.cpp.syntax import parseable
from opfinder.indexers.cpp.text import Lines, arguments, without_comments
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import (
    ASSERTIONS,
    DTYPE_LABELS,
    FUNCTIONS,
    INCLUDES,
    ErrorSite,
    Function,
    Includes,
    Mark,
    assertion_checksum,
)

_DEVICE_ASSERTION = re.compile(r"CUDA_KERNEL_ASSERT\w*\s*\(")


def index_cpp(path: str, source: str, macros: SharedMacros, found: Extraction) -> None:
    directives = read_directives(path, without_comments(source))
    expansion = FileExpansion(directives, macros)
    found.mentions |= expansion.consulted
    found.problems += expansion.problems

    text = index_stubs(path, expansion.text, expansion, found)
    text = index_torch_library(text, expansion, found)
    index_bindings(text, found)
    strings, text = jiterator_strings(text)
    text = parseable(as_cpp(text) if path.endswith(".mm") else text)
    functions = DefinitionReader(text, directives.other_build, expansion.uses).functions

    _index_assertions(source, functions, found)
    for function in [*_with_dtypes(text, functions, found), *strings]:
        found.add(FUNCTIONS, function.name, function)
    if functions:
        stems = [
            include.rpartition("/")[2].partition(".")[0]
            for include in directives.includes
            if "/ops/" not in include
        ]
        found.add(INCLUDES, path, Includes(stems))


def _enclosing(functions: Sequence[Function], line: int) -> int | None:
    around = [i for i, function in enumerate(functions) if function.line <= line <= function.end_line]
    return min(around, key=lambda i: (functions[i].marks & Mark.CLASS, -functions[i].line, -i), default=None)


def _with_dtypes(text: str, functions: list[Function], found: Extraction) -> list[Function]:
    lines = Lines(text)
    for switch in dtype_switches(text):
        line = lines.at(switch.offset)
        if (position := _enclosing(functions, line)) is not None:
            function = functions[position]
            if switch.of_the_data:
                functions[position] = _admitting(function, switch.dtypes)
            if switch.label:
                found.add(DTYPE_LABELS, switch.label, ErrorSite(line, function.name, switch.dtypes))
    for offset, dtype in special_cases(text):
        if (position := _enclosing(functions, lines.at(offset))) is not None:
            functions[position] = _admitting(functions[position], [dtype])
    return functions


def _admitting(function: Function, dtypes: Sequence[str]) -> Function:
    return function._replace(dtypes=in_dtype_order({*function.dtypes, *dtypes}))


def _index_assertions(source: str, functions: Sequence[Function], found: Extraction) -> None:
    lines = Lines(source)
    for match in _DEVICE_ASSERTION.finditer(source):
        line, (args, _) = lines.at(match.start()), arguments(source, match.end() - 1, templates=False)
        if args and (position := _enclosing(functions, line)) is not None:
            found.add(ASSERTIONS, assertion_checksum(args[0]), ErrorSite(line, functions[position].name))
