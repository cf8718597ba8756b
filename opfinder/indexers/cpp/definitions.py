"""Finds the functions and functor classes that a C++ file defines."""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from tree_sitter import Node

from opfinder.aten.value_kinds import cpp_kind
from opfinder.indexers.cpp.body import BodyReader
from opfinder.indexers.cpp.idioms.numerics import goes_over_elements, traits
from opfinder.indexers.cpp.macros import MacroUse
from opfinder.indexers.cpp.syntax import IMPL_PREFIX, META_PREFIX, parse
from opfinder.indexers.cpp.text import without_template_arguments
from opfinder.indexers.facts import CallSite, Function, Mark, Use
from opfinder.model import Place

_CONTAINERS = {
    "declaration_list",
    "template_declaration",
    "linkage_specification",
    "field_declaration_list",
    "field_declaration",
    "declaration",
    "compound_statement",
    "labeled_statement",
    "ERROR",
}
_THROWS = re.compile(
    r"\{\s*(?:throw\b|AT_ERROR|C10_THROW_ERROR|TORCH_\w+\(\s*(?:false|0)\s*[,)]|static_assert\()"
)
_ELEMENT_POINTER = re.compile(r"((?:\w+::)*(?:float|double|Half|BFloat16|complex\s*<\s*\w+\s*>))\s*\*")
_FUNCTOR_METHODS = {"operator()", "reduce", "combine"}  # a reduction's functor has the last two


class Scope(NamedTuple):
    names: tuple[str, ...] = ()
    marks: int = 0  # LOCAL in an anonymous namespace, METHOD in a class


class DefinitionReader:
    def __init__(self, text: str, other_build: Container[int], macro_uses: Mapping[int, MacroUse]) -> None:
        self.functions: list[Function] = []
        self._text, self._other_build, self._macro_uses = text, other_build, macro_uses
        self._read_all(parse(text), Scope())

    def _source(self, node: Node | None) -> str:
        return self._text[node.start_byte : node.end_byte] if node else ""

    def _read_all(self, parent: Node, scope: Scope) -> None:
        for node in parent.named_children:
            kind = node.type
            if kind == "function_definition":
                self._function(node, scope)
            elif kind in _CONTAINERS:
                self._read_all(node, scope)
            elif kind == "namespace_definition" and (body := node.child_by_field_name("body")):
                names = re.findall(r"\w+", self._source(node.child_by_field_name("name")))
                # CPU_CAPABILITY is an inline namespace, named after the vector level at build time.
                visible = tuple(name for name in names if name not in ("CPU_CAPABILITY", "inline"))
                self._read_all(body, Scope(scope.names + visible, scope.marks | (0 if names else Mark.LOCAL)))
            elif kind in ("struct_specifier", "class_specifier") and (
                body := node.child_by_field_name("body")
            ):
                self._class(node, body, scope)

    def _class(self, node: Node, body: Node, scope: Scope) -> None:
        """A functor takes over the calls of its `operator()`; another class leads to its static methods."""
        if not (written := node.child_by_field_name("name")):
            return
        name, template = self._name(written)
        inner, first = Scope((*scope.names, name), scope.marks | Mark.METHOD), len(self.functions)
        self._read_all(body, inner)
        methods = [method for method in self.functions[first:] if method.scope == "::".join(inner.names)]
        operators = [method for method in methods if method.name == "operator()"]
        self.functions[first:] = [method for method in self.functions[first:] if method.name != "operator()"]
        calls: list[CallSite] = []
        marks = scope.marks & Mark.LOCAL | Mark.CLASS
        for operator in operators:
            calls += [_shifted(call, len(calls)) for call in operator.calls]
            marks |= operator.marks & Mark.LOOPS
        if any(method.name in _FUNCTOR_METHODS for method in methods):
            marks |= Mark.FUNCTOR
        elif len(methods) <= 2:
            calls = [CallSite(f"{name}::{method.name}", method.line, flags=Use.PASSED) for method in methods]
        found = [trait for operator in operators for trait in operator.traits]
        fact = Function(
            name, 0, 0, "::".join(scope.names), marks, calls=calls, element_type=template, traits=found
        )
        self._keep(fact._replace(returns=operators[0].returns if operators else ""), written, node)

    def _name(self, node: Node) -> tuple[str, str]:
        written = re.sub(r"\s+", "", self._source(node))
        template = re.search(r"(?:^|::)\w+<((?:[^<>,]|<[^<>]*>)*)[^:]*(?:::\w+>)?$", written)
        return without_template_arguments(written), template[1] if template else ""

    def _function(self, node: Node, scope: Scope) -> None:
        declarator, body = _function_declarator(node), node.child_by_field_name("body")
        if not declarator or not body or not (written := declarator.child_by_field_name("declarator")):
            if body:
                self._read_all(body, scope)
            return
        qualified, template = self._name(written)
        *qualifiers, name = qualified.split("::")
        names = (*scope.names, *filter(None, qualifiers))
        if names[-1:] == (name,) or not (name.isidentifier() or name == "operator()"):
            return  # constructors, destructors and other operators are never a step of a trail

        head, code = self._text[node.start_byte : declarator.start_byte], self._source(body)
        parameter_list = declarator.child_by_field_name("parameters")
        signature = self._source(parameter_list)
        reader = BodyReader(
            self._text, self._other_build, self._macro_uses, lambda n: self._function(n, scope)
        )
        reader.has_tensors = "Tensor" in head or "Tensor" in signature or "Tensor" in code or "at::" in code
        params = reader.parameters(parameter_list) if signature != "(void)" else []
        reader.read(body)
        calls = reader.log.calls()

        marks = scope.marks
        marks |= Mark.METHOD if qualifiers and qualifiers[-1][:1].isupper() else 0
        marks |= Mark.LOCAL if "static" in head and not marks & Mark.METHOD else 0
        marks |= Mark.GLOBAL if "__global__" in head else 0
        marks |= Mark.VARIADIC if "..." in signature else 0
        marks |= Mark.PLACEHOLDER if not calls and _THROWS.match(code) else 0
        marks |= Mark.LOOPS if goes_over_elements(signature, code) else 0
        for prefix, mark in ((META_PREFIX, Mark.META), (IMPL_PREFIX, Mark.IMPL)):
            if name.startswith(prefix):
                name, marks = name.removeprefix(prefix), marks | mark
        optional = (
            sum(parameter.type != "parameter_declaration" for parameter in parameter_list.named_children)
            if parameter_list
            else 0
        )
        pointer = _ELEMENT_POINTER.search(signature)
        fact = Function(
            name,
            0,
            0,
            "::".join(names),
            marks,
            params,
            max(len(params) - optional, 0),
            cpp_kind(self._source(node.child_by_field_name("type"))),
            calls,
            template or (pointer[1].replace(" ", "") if pointer else ""),
            traits(code, body.start_point[0] + 1),
        )
        self._keep(fact, written, node)

    def _keep(self, fact: Function, name: Node, whole: Node) -> None:
        line, macro = name.start_point[0] + 1, None
        if use := self._macro_uses.get(line):
            line, macro = use.line, Place(use.macro.name, use.macro.path, use.macro.line)
        marks, calls = fact.marks, fact.calls
        if line in self._other_build:
            marks |= Mark.OTHER_BUILD
            calls = [call._replace(flags=call.flags & ~Use.OTHER_BUILD) for call in calls]
        self.functions.append(
            fact._replace(line=line, end_line=whole.end_point[0] + 1, marks=marks, macro=macro, calls=calls)
        )


def _function_declarator(definition: Node) -> Node | None:
    node = definition.child_by_field_name("declarator")
    while node and node.type != "function_declarator":
        node = node.named_children[-1] if node.named_child_count else None
    return node


def _shifted(call: CallSite, offset: int) -> CallSite:
    return call._replace(args=[value + offset if isinstance(value, int) else value for value in call.args])
