"""Reads what brings variables into a body: parameters, declarations, range loops and lambdas."""

import re
from functools import partial

from tree_sitter import Node

from opfinder.aten.value_kinds import INT, TENSOR, UNKNOWN, Kind, cpp_kind, is_class
from opfinder.indexers.cpp.body.control_flow import read_loop
from opfinder.indexers.cpp.body.expressions import element_of
from opfinder.indexers.cpp.body.invocations import read_misparsed_arguments
from opfinder.indexers.cpp.body.names import read_type
from opfinder.indexers.cpp.body.values import term_of
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.facts import Use, Value
from opfinder.indexers.terms import OPAQUE, Op


def read_parameters(walker: Walker, parameter_list: Node | None, of_lambda: bool = False) -> list[Kind]:
    """Makes the parameters known as variables, and returns their kinds."""
    if parameter_list is None:
        return []
    kinds = []
    for position, parameter in enumerate(parameter_list.named_children):
        written = walker.source(parameter.child_by_field_name("type"))
        kind = cpp_kind(written)
        if declarator := parameter.child_by_field_name("declarator"):
            is_pointer = declarator.type != "identifier" and "*" in walker.source(declarator)
            if is_pointer and kind != TENSOR and not is_class(kind):
                kind = UNKNOWN  # `float*` is an array, not a number
            name = walker.source(_declared_name(declarator))
            walker.variables[name] = kind
            _declare(
                walker, name, written, OPAQUE if of_lambda else _parameter(walker, parameter, position, name)
            )
        kinds.append(kind)
    return kinds


def read_template_parameters(walker: Walker, definition: Node) -> None:
    """Makes known the flags, numbers and enumerators that a function's template takes."""
    template = definition.parent
    if not template or not (parameters := template.child_by_field_name("parameters")):
        return
    for position, parameter in enumerate(parameters.named_children):
        if declarator := parameter.child_by_field_name("declarator"):
            name = walker.source(declarator)
            walker.flow.declare(name, walker.flow.terms.add(Op.TEMPLATE_PARAMETER, (position, name)))
        elif parameter.type == "template_template_parameter_declaration":  # it hides any function of its name
            walker.variables[walker.source(parameter).split()[-1]] = UNKNOWN


def _parameter(walker: Walker, parameter: Node, position: int, name: str) -> int:
    terms = walker.flow.terms
    if parameter.type == "variadic_parameter_declaration":
        return terms.add(Op.REST, position)
    if parameter.type == "optional_parameter_declaration":
        default = term_of(walker, parameter.child_by_field_name("default_value"))
        return terms.add(Op.PARAMETER, (position, name), default)
    return terms.add(Op.PARAMETER, (position, name))


def _declare(walker: Walker, name: str, written_type: str, value: int) -> None:
    walker.flow.declare(name, value)
    if "optional" in written_type.lower():  # `std::optional<T>`, or a type such as `OptionalIntArrayRef`
        walker.optionals.add(name)


def _declared_name(declarator: Node) -> Node:
    """The name inside `*x`, `&x`, `x[3]` or `x(y)`."""
    while not declarator.type.endswith("identifier") and declarator.named_child_count:
        declarator = declarator.child_by_field_name("declarator") or declarator.named_children[-1]
    return declarator


def _alias(walker: Walker, node: Node) -> Value:
    read_type(walker, node.child_by_field_name("type"))
    walker.variables[walker.source(node.child_by_field_name("name"))] = UNKNOWN
    return UNKNOWN


def _declaration(walker: Walker, node: Node) -> Value:
    written = node.child_by_field_name("type")
    if written and written.child_by_field_name("body"):  # a local class
        walker.read(written)
    kind = read_type(walker, written)
    for declarator in node.children_by_field_name("declarator"):
        since = walker.log.mark()
        if arguments := declarator.child_by_field_name("parameters"):
            read_misparsed_arguments(walker, arguments)
        initializer = declarator.child_by_field_name("value")
        value = walker.read(initializer)
        target = declarator.child_by_field_name("declarator") or declarator
        declared = walker.source(target)
        if "[" in declared and not kind:  # auto [a, b] = ...
            value = element_of(walker, value, target)
        else:
            declared = walker.source(_declared_name(target))
        variables = re.findall(r"\w+", declared) if "[" in declared else [declared]
        for variable in variables:
            walker.variables[variable] = kind or value
            walker.log.assigned(variable, since)
        if walker.is_in_build(node):
            term = _initial_value(walker, kind, declarator, initializer) if len(variables) == 1 else OPAQUE
            for variable in variables:
                _declare(walker, variable, walker.source(written), term)
    return UNKNOWN


def _initial_value(walker: Walker, kind: Kind, declarator: Node, initializer: Node | None) -> int:
    if declarator.type == "identifier" and kind == TENSOR:
        return walker.flow.terms.constant(None)  # an undefined tensor
    return term_of(walker, initializer)


def _range_for(walker: Walker, node: Node) -> Value:
    container = node.child_by_field_name("right")
    element = element_of(walker, walker.read(container), node)
    if "irange" in walker.source(container):
        element = INT
    kind = cpp_kind(walker.source(node.child_by_field_name("type")))
    for name in re.findall(r"\w+", walker.source(node.child_by_field_name("declarator"))):
        walker.variables[name] = kind or element
        walker.flow.declare(name, OPAQUE)
    return read_loop(walker, node, node.named_children[-1:])


def _lambda(walker: Walker, node: Node) -> Value:
    """A lambda stands for what it returns, which is what calling it gives."""
    outer_variables, outer_return = dict(walker.variables), walker.first_return
    walker.first_return = None
    declarator = node.child_by_field_name("declarator")

    def read_inside() -> Value:
        parameters = declarator.child_by_field_name("parameters") if declarator else None
        kinds = read_parameters(walker, parameters, of_lambda=True)
        if kinds and TENSOR not in kinds:
            walker.flow.context = walker.flow.context.flagged(Use.ELEMENT)
        return walker.read(node.named_children[-1])

    walker.results[node.id] = walker.flow.read_closure(walker.flow.context, read_inside)
    returns_tensor = walker.first_return == TENSOR or walker.source(declarator).endswith("Tensor")
    walker.variables, walker.first_return = outer_variables, outer_return
    return TENSOR if returns_tensor else UNKNOWN


def _definition(walker: Walker, node: Node) -> Value:
    """A local class's method or, in the first column, the next function after a parse error."""
    if node.start_point[1] == 0:
        walker.stray_definitions.append(node)
    else:
        walker.flow.read_closure(walker.flow.context, partial(walker.read, node.child_by_field_name("body")))
    return UNKNOWN


READERS: NodeReaders = {
    "alias_declaration": _alias,
    "declaration": _declaration,
    "for_range_loop": _range_for,
    "lambda_expression": _lambda,
    "function_definition": _definition,
}
