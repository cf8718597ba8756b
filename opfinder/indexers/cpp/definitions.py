"""Finds the functions and functor classes that a C++ file defines."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tree_sitter import Node

from opfinder.aten.value_kinds import TENSOR, TENSORS, UNKNOWN, cpp_kind
from opfinder.indexers.corpus import Depth
from opfinder.indexers.cpp.body.declarations import read_parameters, read_template_parameters
from opfinder.indexers.cpp.body.reader import body_walker
from opfinder.indexers.cpp.body.walker import BoundLambda, Walker
from opfinder.indexers.cpp.classes import read_layout
from opfinder.indexers.cpp.header_names import read_declaration
from opfinder.indexers.cpp.idioms.idiom import Describer, FunctionText
from opfinder.indexers.cpp.macros import FileExpansion
from opfinder.indexers.cpp.syntax import ParsedText
from opfinder.indexers.cpp.text import without_template_arguments
from opfinder.indexers.facts import CallSite, ClassLayout, Declaration, Function, Mark, Use
from opfinder.indexers.terms import OPAQUE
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
_MOST_METHODS_FOLLOWED = 2  # a class with more is no wrapper around a function


class _Scope(NamedTuple):
    names: tuple[str, ...] = ()
    marks: int = 0  # LOCAL in an anonymous namespace, METHOD in a class


class Definitions(NamedTuple):
    functions: list[Function]
    layouts: list[tuple[str, ClassLayout]]  # with the name of each class
    declarations: list[tuple[str, Declaration]]  # those outside any class, with their names


def read_definitions(
    parsed: ParsedText, expansion: FileExpansion, describers: Sequence[Describer], depth: Depth
) -> Definitions:
    """The file's functions and classes. In the core, each goes through the idioms' `describers`."""
    reader = _DefinitionReader(parsed.text, expansion, describers if depth == Depth.CORE else (), depth)
    reader.read_all(parsed.root, _Scope())
    return Definitions(reader.functions, reader.layouts, reader.declarations)


class _DefinitionReader:
    def __init__(
        self, text: str, expansion: FileExpansion, describers: Sequence[Describer], depth: Depth
    ) -> None:
        self._depth = depth
        self.functions: list[Function] = []
        self.layouts: list[tuple[str, ClassLayout]] = []
        self.declarations: list[tuple[str, Declaration]] = []
        self._text = text
        self._expansion = expansion
        self._describers = describers

    def read_all(self, parent: Node, scope: _Scope) -> None:
        for node in parent.named_children:
            node_type = node.type
            if not scope.marks & Mark.METHOD and (
                declared := read_declaration(self._text, node, "::".join(scope.names))
            ):
                self.declarations.append(declared)
            if node_type == "function_definition":
                self._function(node, scope)
            elif node_type in _CONTAINERS:
                self.read_all(node, scope)
            elif node_type == "namespace_definition":
                self._namespace(node, scope)
            elif node_type in ("struct_specifier", "class_specifier"):
                self._class(node, scope)

    def _source(self, node: Node | None) -> str:
        return self._text[node.start_byte : node.end_byte] if node else ""

    def _namespace(self, node: Node, scope: _Scope) -> None:
        if body := node.child_by_field_name("body"):
            names = re.findall(r"\w+", self._source(node.child_by_field_name("name")))
            # CPU_CAPABILITY is an inline namespace, named after the vector level at build time.
            visible = tuple(name for name in names if name not in ("CPU_CAPABILITY", "inline"))
            marks = scope.marks if names else scope.marks | Mark.LOCAL
            self.read_all(body, _Scope(scope.names + visible, marks))

    def _class(self, node: Node, scope: _Scope) -> None:
        """A functor takes over the calls of its `operator()`; another class leads to its static methods."""
        written, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if not written or not body:
            return
        name, template = self._name(written)
        inner = _Scope((*scope.names, name), scope.marks | Mark.METHOD)
        first = len(self.functions)
        self.read_all(body, inner)
        layout = read_layout(self._text, node, body, "::".join(scope.names))
        if layout.bases or layout.virtuals or layout.fields:
            self.layouts.append((name, layout))
        methods = [
            method
            for method in self.functions[first:]
            if method.scope == "::".join(inner.names) and not method.marks & Mark.CONSTRUCTOR
        ]
        operators = [method for method in methods if method.name == "operator()"]
        self.functions[first:] = [method for method in self.functions[first:] if method.name != "operator()"]
        calls: list[CallSite] = []
        marks = (scope.marks & Mark.LOCAL) | Mark.CLASS
        for operator in operators:
            own = operator.calls if len(operators) == 1 else [call.without_terms() for call in operator.calls]
            calls += [_shifted(call, len(calls)) for call in own]
            marks |= operator.marks & Mark.LOOPS
        if any(method.name in _FUNCTOR_METHODS for method in methods):
            marks |= Mark.FUNCTOR
        elif self._depth > Depth.DEFINITIONS:
            if len(methods) > _MOST_METHODS_FOLLOWED:
                methods = [method for method in methods if method.name == "run"]  # of a task
            calls = [CallSite(f"{name}::{method.name}", method.line, flags=Use.PASSED) for method in methods]
        self._keep(
            Function(
                name=name,
                line=written.start_point[0] + 1,
                end_line=node.end_point[0] + 1,
                scope="::".join(scope.names),
                marks=marks,
                returns=operators[0].returns if operators else UNKNOWN,
                calls=calls,
                terms=operators[0].terms if len(operators) == 1 else (),
                element_type=template,
                traits=[trait for operator in operators for trait in operator.traits],
            )
        )

    def _name(self, node: Node) -> tuple[str, str]:
        """A defined name without template arguments, and the first of those that it specialises."""
        written = re.sub(r"\s+", "", self._source(node))
        template = re.search(r"(?:^|::)\w+<((?:[^<>,]|<[^<>]*>)*)[^:]*(?:::\w+>)?$", written)
        return without_template_arguments(written), template[1] if template else ""

    def _function(self, node: Node, scope: _Scope) -> None:
        if not (body := node.child_by_field_name("body")):
            return
        declarator = _function_declarator(node)
        if not declarator or not (written := declarator.child_by_field_name("declarator")):
            self.read_all(body, scope)  # a namespace or class that a macro made look like a function
            return
        qualified, template = self._name(written)
        *qualifiers, name = qualified.split("::")
        owners = (*scope.names, *filter(None, qualifiers))
        if not (name.isidentifier() or name == "operator()"):
            return  # destructors and other operators are never a step of a trail

        parameter_list = declarator.child_by_field_name("parameters")
        text = FunctionText(
            head=self._text[node.start_byte : declarator.start_byte],
            signature=self._source(parameter_list),
            body=self._source(body),
            body_line=body.start_point[0] + 1,
        )
        marks = _marks(scope.marks, qualifiers, text)
        if "inline" in text.head or (node.parent and node.parent.type == "template_declaration"):
            marks |= Mark.INLINE
        if owners[-1:] == (name,):
            if self._depth == Depth.DEFINITIONS or text.body.strip("{} \n") == "":
                return
            marks |= Mark.CONSTRUCTOR
        walker = self._walker(text)
        walker.is_method = bool(marks & Mark.METHOD)
        walker.follows_values = not marks & Mark.GLOBAL
        read_template_parameters(walker, node)
        function = Function(
            name=name,
            line=written.start_point[0] + 1,
            end_line=node.end_point[0] + 1,
            scope="::".join(owners),
            marks=marks,
            returns=cpp_kind(self._source(node.child_by_field_name("type"))),
            element_type=template or _pointed_type(text.signature),
        )
        function = self._with_body(function, walker, parameter_list, body)
        for stray in walker.stray_definitions:
            self._function(stray, scope)
        for bound in walker.bound_lambdas:
            self._bound_lambda(bound, function.scope)
        if not function.calls and _THROWS.match(text.body):
            function = function._replace(marks=function.marks | Mark.PLACEHOLDER)
        for describe in self._describers:
            function = describe(function, text)
        self._keep(function)

    def _bound_lambda(self, bound: BoundLambda, scope: str) -> None:
        declarator, body = bound.node.child_by_field_name("declarator"), bound.node.named_children[-1]
        parameter_list = declarator.child_by_field_name("parameters") if declarator else None
        text = FunctionText("", self._source(parameter_list), self._source(body), bound.line)
        function = Function(bound.name, bound.line, body.end_point[0] + 1, scope, Mark.BOUND_LAMBDA)
        self._keep(self._with_body(function, self._walker(text), parameter_list, body))

    def _walker(self, text: FunctionText) -> Walker:
        walker = body_walker(self._text, self._expansion.other_build, self._expansion.uses)
        walker.has_tensors = _mentions_tensors(text)
        return walker

    def _with_body(self, function: Function, walker: Walker, parameters: Node | None, body: Node) -> Function:
        """Adds a function's parameters, calls and terms."""
        params = read_parameters(walker, parameters) if self._source(parameters) != "(void)" else []
        if self._depth > Depth.DEFINITIONS or "py::" in self._source(body):
            walker.read(body)
        # No condition depends on what a tensor holds.
        result = OPAQUE if function.returns in (TENSOR, TENSORS) else walker.flow.result()
        calls, terms, result = walker.log.body(result)
        required = _count_required(parameters) if params else 0
        return function._replace(params=params, required=required, calls=calls, terms=terms, result=result)

    def _keep(self, function: Function) -> None:
        """Stores a function, crediting the macro that made it and marking one of another build."""
        if use := self._expansion.uses.get(function.line):
            macro = Place(use.macro.name, use.macro.path, use.macro.line)
            function = function._replace(line=use.line, macro=macro)
        if function.line in self._expansion.other_build:
            calls = [call._replace(flags=call.flags & ~Use.OTHER_BUILD) for call in function.calls]
            function = function._replace(marks=function.marks | Mark.OTHER_BUILD, calls=calls)
        if self._depth != Depth.CORE:
            function = function._replace(marks=function.marks | Mark.OUTER)
        self.functions.append(function)


def _mentions_tensors(text: FunctionText) -> bool:
    return "Tensor" in text.head or "Tensor" in text.signature or "Tensor" in text.body or "at::" in text.body


def _marks(marks: int, qualifiers: Sequence[str], text: FunctionText) -> int:
    """Adds to the marks of a function's scope those that its own text shows."""
    if qualifiers and qualifiers[-1][:1].isupper():
        marks |= Mark.METHOD
    if "static" in text.head and not marks & Mark.METHOD:
        marks |= Mark.LOCAL
    if "__global__" in text.head:
        marks |= Mark.GLOBAL
    if "..." in text.signature:
        marks |= Mark.VARIADIC
    return marks


def _count_required(parameter_list: Node | None) -> int:
    parameters = parameter_list.named_children if parameter_list else []
    return len([parameter for parameter in parameters if parameter.type == "parameter_declaration"])


def _pointed_type(signature: str) -> str:
    """The floating type behind a function's first pointer to one, which tells typed overloads apart."""
    pointer = _ELEMENT_POINTER.search(signature)
    return pointer[1].replace(" ", "") if pointer else ""


def _function_declarator(definition: Node) -> Node | None:
    node = definition.child_by_field_name("declarator")
    while node and node.type != "function_declarator":
        node = node.named_children[-1] if node.named_child_count else None
    return node


def _shifted(call: CallSite, offset: int) -> CallSite:
    """The call, for a list in which `offset` other calls come before those that it refers to."""
    return call._replace(args=[value + offset if isinstance(value, int) else value for value in call.args])
