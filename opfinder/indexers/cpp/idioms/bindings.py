"""Bindings on CPython's own API: tables of methods, properties and slots, and type objects."""

import re
from collections.abc import Iterator, Mapping

from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, arguments, bound_function
from opfinder.indexers.facts import BINDINGS, GENERATED_PREFIX, Binding, last_name

_TABLE = re.compile(
    r"Py(?P<type>MethodDef|GetSetDef|MemberDef|MappingMethods)\b(?:\s*,\s*\d+)?>?"
    r"\s+(?P<name>\w+)\s*(?:\[\w*\])?\s*=?\s*\{"
)
_ROW = re.compile(r'\{\s*(?:\([\w *]+\)\s*)?"(?P<name>\w+)"\s*,')
_MAPPING_SLOTS = ("__len__", "__getitem__", "__setitem__")
_ALIASES = re.compile(r"\baliases\s*=?\s*\{")
_ALIAS = re.compile(r'\{\s*"(?P<original>\w+)"\s*,\s*"(?P<alias>\w+)"\s*\}')
_TYPE = re.compile(
    r'PyTypeObject\s+(?P<variable>\w+)\s*=\s*(?P<opening>\{)\s*PyVarObject_HEAD_INIT\([^"{}]*'
    r'"torch\.(?:\w+\.)*(?P<name>\w+)"'
)
# By their position in a PyTypeObject, counted from its name.
_TYPE_SLOTS = {
    8: "__repr__", 12: "__hash__", 13: "__call__", 14: "__str__", 22: "__eq__", 24: "__iter__",
    25: "__next__", 34: "__init__", 36: "__new__",
}  # fmt: skip


def _index_bindings(file: CppFile) -> None:
    if "Py" in file.text:
        for binding in _bindings(file.text):
            file.found.add(BINDINGS, binding.name, binding, last_name(binding.function))


def _bindings(text: str) -> Iterator[Binding]:
    lines = Lines(text)
    owners: dict[str, str] = {}  # of each table that a type object names
    for match in _TYPE.finditer(text):
        variable, line = match["variable"], lines.at(match.start("name"))
        slots = arguments(text, match.start("opening")).items
        owners |= dict.fromkeys(
            map(bound_function, (slot.removesuffix(".data()") for slot in slots)), variable
        )
        yield Binding(match["name"], table="", function="", line=line, type=variable)
        for position, slot in _TYPE_SLOTS.items():
            if position < len(slots) and (function := bound_function(slots[position])):
                yield Binding(slot, table=variable, function=function, line=line, owner=variable)
    for table in _TABLE.finditer(text):
        yield from _table_rows(text, table, owners, lines)


def _table_rows(
    text: str, table: re.Match[str], owners: Mapping[str, str], lines: Lines
) -> Iterator[Binding]:
    items, end = arguments(text, table.end() - 1)
    if end < 0:
        return
    blank = Binding("", table["name"], "", lines.at(table.start()), owner=owners.get(table["name"], ""))
    if table["type"] == "MappingMethods":
        for slot, item in zip(_MAPPING_SLOTS, items, strict=False):
            yield blank._replace(name=slot, function=bound_function(item))
        return
    for row in _ROW.finditer(text, table.end(), end):
        functions = [] if table["type"] == "MemberDef" else arguments(text, row.start()).items[1:]
        has_setter = table["type"] == "GetSetDef" and len(functions) > 1
        yield blank._replace(
            name=row["name"],
            function=bound_function(functions[0]) if functions else "",
            line=lines.at(row.start("name")),
            setter=bound_function(functions[1]) if has_setter else "",
        )
    # A list of name pairs after a table gives some generated functions a second name.
    if table["type"] == "MethodDef" and (aliases := _ALIASES.search(text, end)):
        for pair in _ALIAS.finditer(text, aliases.end(), arguments(text, aliases.end() - 1).end):
            function = GENERATED_PREFIX + pair["original"]
            yield blank._replace(name=pair["alias"], function=function, line=lines.at(pair.start()))


IDIOM = Idiom(before_parsing=_index_bindings)
