"""Bindings made with pybind11: functions of a module, and classes and enums with their members."""

import re
from collections.abc import Iterator

from opfinder.indexers.corpus import HEADERS
from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.text import Lines, arguments, bound_function, without_template_arguments
from opfinder.indexers.facts import BINDINGS, Binding, last_name

# `auto cls = py::class_<T, ...>(module, "Name"`, or `py::class_<T> cls(module, "Name"`
_CLASS = re.compile(
    r"""(?:class_|enum_)\s*<(?P<types>[^;(){}]*)>\s*(?P<variable>\w+)?\s*
    (?P<opening>\()[^,;"]*,\s*"(?P<name>\w+)\"""",
    re.X,
)
_ASSIGNED = re.compile(r"(\w+)\s*=\s*[\w:]*$")
_MEMBER = re.compile(r"\s*\.\s*(?P<method>def\w*|value|export_values)\s*\(")
_CHAIN = re.compile(
    r"\b(?P<variable>\w+)(?=\s*\.\s*(?:def(?:_static|_property\w*|_read\w+)?|value)\s*\(\s*(?:\"|py::))"
)
_MODULE = re.compile(
    r"(\w+)\s*=[^;=]*(?:def_submodule|py::module)|py::module_?\s*&?\s*(\w+)|PYBIND11_MODULE\(\w+, (\w+)"
)
_NAME = re.compile(r'"(\w+)"')
_LONGEST_ASSIGNMENT = 80


def _index_bindings(file: CppFile) -> None:
    # A header binds classes for extensions, and fills no module of its own.
    if ("py::" in file.text or "PYBIND11" in file.text) and not file.path.endswith(HEADERS):
        for binding in _bindings(file.text):
            file.found.add(BINDINGS, binding.name, binding, last_name(binding.function))


def _bindings(text: str) -> Iterator[Binding]:
    lines = Lines(text)
    classes: dict[str, str] = {}  # the C++ class that each variable binds
    for match in _CLASS.finditer(text):
        bound = last_name(without_template_arguments(match["types"]).partition(",")[0].strip())
        assigned = _ASSIGNED.search(text, max(match.start() - _LONGEST_ASSIGNMENT, 0), match.start())
        if variable := match["variable"] or (assigned and assigned[1]):
            classes[variable] = bound
        yield Binding(match["name"], table="", function="", line=lines.at(match.start("name")), type=bound)
        yield from _members(text, arguments(text, match.start("opening"), templates=False).end, bound, lines)
    modules = {"m", "py_module", *(name for names in _MODULE.findall(text) for name in names)}
    for match in _CHAIN.finditer(text):
        variable = match["variable"]
        owner = classes.get(variable, "" if variable in modules else variable)
        yield from _members(text, match.end(), owner, lines)


def _members(text: str, start: int, owner: str, lines: Lines) -> Iterator[Binding]:
    """The chain of `.def(...)` calls at an offset."""
    while start > 0 and (member := _MEMBER.match(text, start)):
        start = arguments(text, member.end() - 1, templates=False).end
        if start < 0 or member["method"] in ("export_values", "def_submodule"):
            continue
        first, *rest = arguments(text, member.end() - 1).items or [""]
        line = lines.at(text.find(first, member.end()))
        if name := _NAME.fullmatch(first):
            names_function = rest and not member["method"].startswith(("value", "def_read"))
            setter = bound_function(rest[1]) if member["method"] == "def_property" and rest[1:] else ""
            function = bound_function(rest[0]) if names_function else ""
            yield Binding(name[1], table="", function=function, line=line, setter=setter, owner=owner)
        elif first.startswith("py::init"):
            function = bound_function(first) if first.startswith("py::init(") else ""
            yield Binding("__init__", table="", function=function, line=line, owner=owner)


IDIOM = Idiom(before_parsing=_index_bindings)
