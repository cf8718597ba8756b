"""Hand-written Python bindings: method tables, properties, indexing slots, types and pybind11 functions."""

import re

from opfinder.indexers.cpp.text import Lines, arguments, named_function
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import BINDINGS, GENERATED_PREFIX, Binding, last_name

_TABLE = re.compile(
    r"Py(MethodDef|GetSetDef|MappingMethods)\b(?:\s*,\s*\d+)?>?\s+(\w+)\s*(?:\[\w*\])?\s*=?\s*\{"
)
_ROW = re.compile(r'\{\s*(?:\([\w *]+\)\s*)?"(\w+)"\s*,')
_SLOTS = ("__len__", "__getitem__", "__setitem__")
_ALIASES = re.compile(r"\baliases\s*=?\s*\{")
_PAIR = re.compile(r'\{\s*"(\w+)"\s*,\s*"(\w+)"\s*\}')
_PYBIND = re.compile(r'\b(?:py_module|m)\s*\.def\(\s*"(\w+)"\s*,\s*(&?[\w:]*)')
_TYPE = re.compile(r'PyTypeObject\s+\w+\s*=\s*\{\s*PyVarObject_HEAD_INIT\([^"{}]*"torch\.(?:_C\.)?(\w+)"')
PYBIND_TABLE = "py_module"


def index_bindings(text: str, found: Extraction) -> None:
    if "Py" not in text and "py::" not in text:
        return
    lines = Lines(text)

    def add(name: str, table: str, function: str, offset: int, setter: str = "") -> None:
        found.add(
            BINDINGS, name, Binding(name, table, function, lines.at(offset), setter), last_name(function)
        )

    for table in _TABLE.finditer(text):
        items, end = arguments(text, table.end() - 1)
        if table[1] == "MappingMethods":
            for slot, item in zip(_SLOTS, items, strict=False):
                add(slot, table[2], _bound_function(item), table.start())
            continue
        for row in _ROW.finditer(text, table.end(), max(end, 0)):
            _, getter, *rest = arguments(text, row.start())[0] or ["", ""]
            setter = _bound_function(rest[0]) if rest and table[1] == "GetSetDef" else ""
            add(row[1], table[2], _bound_function(getter), row.start(1), setter)
        # A list of name pairs after a table gives some generated functions a second name.
        if table[1] == "MethodDef" and (aliases := _ALIASES.search(text, max(end, 0))):
            for pair in _PAIR.finditer(text, aliases.end(), max(arguments(text, aliases.end() - 1)[1], 0)):
                add(pair[2], table[2], GENERATED_PREFIX + pair[1], pair.start())
    for match in _PYBIND.finditer(text):
        add(match[1], PYBIND_TABLE, match[2].lstrip("&"), match.start(1))
    for match in _TYPE.finditer(text):  # like a pybind11 function, a type is an attribute of the module
        add(match[1], PYBIND_TABLE, "", match.start(1))


def _bound_function(expression: str) -> str:
    """Sees through wrappers that take the function as a template argument."""
    return named_function(expression.replace("<", "(").replace(">", ")"))
