"""Hand-written Python bindings: method tables, properties, indexing slots, types and pybind11 functions."""

import re
from collections.abc import Iterator

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, arguments, named_function
from opfinder.indexers.facts import BINDINGS, GENERATED_PREFIX, Binding, last_name

_TABLE = re.compile(
    r"Py(?P<type>MethodDef|GetSetDef|MappingMethods)\b(?:\s*,\s*\d+)?>?\s+(?P<name>\w+)\s*(?:\[\w*\])?\s*=?\s*\{"
)
_ROW = re.compile(r'\{\s*(?:\([\w *]+\)\s*)?"(?P<name>\w+)"\s*,')
_SLOTS = ("__len__", "__getitem__", "__setitem__")
_ALIASES = re.compile(r"\baliases\s*=?\s*\{")
_ALIAS = re.compile(r'\{\s*"(?P<original>\w+)"\s*,\s*"(?P<alias>\w+)"\s*\}')
_PYBIND = re.compile(r'\b(?:py_module|m)\s*\.def\(\s*"(?P<name>\w+)"\s*,\s*&?(?P<function>[\w:]*)')
_TYPE = re.compile(
    r'PyTypeObject\s+\w+\s*=\s*\{\s*PyVarObject_HEAD_INIT\([^"{}]*"torch\.(?:_C\.)?(?P<name>\w+)"'
)
_MODULE_TABLE = "py_module"  # stands for the attributes of the module itself


def _index_bindings(file: CppFile) -> None:
    if "Py" in file.text or "py::" in file.text:
        for binding in _bindings(file.text):
            file.found.add(BINDINGS, binding.name, binding, last_name(binding.function))


def _bindings(text: str) -> Iterator[Binding]:
    lines = Lines(text)
    for table in _TABLE.finditer(text):
        yield from _table_rows(text, table, lines)
    for match in _PYBIND.finditer(text):
        line = lines.at(match.start("name"))
        yield Binding(match["name"], table=_MODULE_TABLE, function=match["function"], line=line)
    for match in _TYPE.finditer(text):
        yield Binding(match["name"], table=_MODULE_TABLE, function="", line=lines.at(match.start("name")))


def _table_rows(text: str, table: re.Match[str], lines: Lines) -> Iterator[Binding]:
    items, end = arguments(text, table.end() - 1)
    if end < 0:
        return
    if table["type"] == "MappingMethods":
        for slot, item in zip(_SLOTS, items, strict=False):
            yield Binding(slot, table=table["name"], function=_function(item), line=lines.at(table.start()))
        return
    for row in _ROW.finditer(text, table.end(), end):
        functions = arguments(text, row.start()).items[1:]
        has_setter = table["type"] == "GetSetDef" and len(functions) > 1
        yield Binding(
            row["name"],
            table=table["name"],
            function=_function(functions[0]) if functions else "",
            line=lines.at(row.start("name")),
            setter=_function(functions[1]) if has_setter else "",
        )
    # A list of name pairs after a table gives some generated functions a second name.
    if table["type"] == "MethodDef" and (aliases := _ALIASES.search(text, end)):
        for pair in _ALIAS.finditer(text, aliases.end(), arguments(text, aliases.end() - 1).end):
            function = GENERATED_PREFIX + pair["original"]
            yield Binding(pair["alias"], table=table["name"], function=function, line=lines.at(pair.start()))


def _function(expression: str) -> str:
    """The function that a row binds, seen through wrappers that take it as a template argument."""
    return named_function(expression.replace("<", "(").replace(">", ")"))


IDIOM = Idiom(before_parsing=_index_bindings)
