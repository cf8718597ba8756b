"""Reads what brings variables into a body: parameters, declarations, range loops and lambdas."""

import re

from tree_sitter import Node

from opfinder.aten.value_kinds import INT, TENSOR, UNKNOWN, Kind, cpp_kind, is_class
from opfinder.indexers.cpp.body.expressions import element_of
from opfinder.indexers.cpp.body.invocations import read_misparsed_arguments
from opfinder.indexers.cpp.body.names import read_type
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.facts import Use, Value


def read_parameters(walker: Walker, parameter_list: Node | None) -> list[Kind]:
    """Makes the parameters known as variables, and returns their kinds."""
    if parameter_list is None:
        return []
    kinds = []
    for parameter in parameter_list.named_children:
        kind = cpp_kind(walker.source(parameter.child_by_field_name("type")))
        if declarator := parameter.child_by_field_name("declarator"):
            is_pointer = declarator.type != "identifier" and "*" in walker.source(declarator)
            if is_pointer and kind != TENSOR and not is_class(kind):
                kind = UNKNOWN  # `float*` is an array, not a number
            walker.variables[walker.source(_declared_name(declarator))] = kind
        kinds.append(kind)
    return kinds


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
        value = walker.read(declarator.child_by_field_name("value"))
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
    return UNKNOWN


def _range_for(walker: Walker, node: Node) -> Value:
    container = node.child_by_field_name("right")
    element = element_of(walker, walker.read(container), node)
    if "irange" in walker.source(container):
        element = INT
    kind = cpp_kind(walker.source(node.child_by_field_name("type")))
    for name in re.findall(r"\w+", walker.source(node.child_by_field_name("declarator"))):
        walker.variables[name] = kind or element
    return walker.read(node.child_by_field_name("body"))


def _lambda(walker: Walker, node: Node) -> Value:
    """A lambda stands for what it returns, which is what calling it gives."""
    outer_variables, outer_return = dict(walker.variables), walker.first_return
    walker.first_return = None
    declarator = node.child_by_field_name("declarator")
    kinds = read_parameters(walker, declarator.child_by_field_name("parameters")) if declarator else []
    context = walker.log.context
    if kinds and TENSOR not in kinds:
        context = context.flagged(Use.ELEMENT)
    walker.read_within(context, node.named_children[-1])
    returns_tensor = walker.first_return == TENSOR or walker.source(declarator).endswith("Tensor")
    walker.variables, walker.first_return = outer_variables, outer_return
    return TENSOR if returns_tensor else UNKNOWN


def _definition(walker: Walker, node: Node) -> Value:
    """A local class's method or, in the first column, the next function after a parse error."""
    if node.start_point[1] == 0:
        walker.stray_definitions.append(node)
        return UNKNOWN
    return walker.read(node.child_by_field_name("body"))


READERS: NodeReaders = {
    "alias_declaration": _alias,
    "declaration": _declaration,
    "for_range_loop": _range_for,
    "lambda_expression": _lambda,
    "function_definition": _definition,
}
