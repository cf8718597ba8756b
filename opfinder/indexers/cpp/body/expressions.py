"""Reads operators, subscripts, assignments, lists and casts."""

import re

from tree_sitter import Node

from opfinder.aten.value_kinds import BOOL, ELEMENT_KINDS, FLOAT, INT, SCALAR, TENSOR, UNKNOWN
from opfinder.indexers.calls import may_hold_tensor, sequence_kind
from opfinder.indexers.cpp.body.names import read_type
from opfinder.indexers.cpp.body.values import condition_of, term_of
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.facts import Value
from opfinder.indexers.terms import OPAQUE

_COMPARISONS = {"==", "!=", "<", ">", "<=", ">="}
_NOT_ARITHMETIC = {"&&", "||", "<<", ">>", "and", "or"}
_FIRST_NAME = re.compile(r"^\W*(\w+)")


def element_of(walker: Walker, container: Value, at: Node) -> Value:
    """One element of a container. That of a call's result is left for the resolver to work out."""
    if isinstance(container, int):
        return walker.add_call("[]", at, [container])
    return ELEMENT_KINDS.get(container, UNKNOWN)


def _number(walker: Walker, node: Node) -> Value:
    written = walker.source(node)
    return FLOAT if "." in written or "e-" in written else INT


def _subscript(walker: Walker, node: Node) -> Value:
    container, *indices = [walker.read(child) for child in node.named_children]
    return element_of(walker, container, node) if walker.has_tensors and indices else UNKNOWN


def _field(walker: Walker, node: Node) -> Value:
    walker.read(node.named_child(0))
    return UNKNOWN


def _operator(walker: Walker, symbol: str, at: Node, operands: list[Value]) -> Value:
    if walker.has_tensors and may_hold_tensor(operands):
        return walker.add_call("operator" + symbol, at, operands)
    if symbol in _COMPARISONS:
        return BOOL
    if UNKNOWN in operands:
        return UNKNOWN
    if set(operands) == {INT}:
        return INT
    return FLOAT if INT in operands or FLOAT in operands or SCALAR in operands else UNKNOWN


def _binary(walker: Walker, node: Node) -> Value:
    children = node.children
    operands = [walker.read(children[0]), walker.read(children[-1])]
    symbol = children[1].type
    return UNKNOWN if symbol in _NOT_ARITHMETIC else _operator(walker, symbol, children[1], operands)


def _unary(walker: Walker, node: Node) -> Value:
    children = node.children
    operand = walker.read(children[-1])
    symbol = children[0].type
    return _operator(walker, symbol, node, [operand]) if symbol in ("-", "~") else BOOL


def _assignment(walker: Walker, node: Node) -> Value:
    children = node.children
    left, operator = children[0], children[1]
    since = walker.log.mark()
    value = walker.read(children[-1])
    name = walker.source(left)
    target = walker.variables.get(name, UNKNOWN) if left.type == "identifier" else walker.read(left)
    if operator.type != "=":
        _operator(walker, operator.type, operator, [target, value if target == TENSOR else UNKNOWN])
    elif name in walker.variables and target == UNKNOWN:
        walker.variables[name] = value
    variables = re.findall(r"\w+", name) if "tie" in name else [name]  # std::tie(a, b) = ...
    for variable in variables:
        walker.log.assigned(variable, since)
    if len(variables) > 1:
        walker.flow.forget(variables)
    elif walker.is_in_build(node):
        _store(walker, left, operator.type, children[-1])
    return target


def _store(walker: Walker, target: Node, operator: str, source: Node) -> None:
    """Follows an assignment to a variable or its field. One to a part of a variable makes that unknown."""
    flow, terms = walker.flow, walker.flow.terms
    name = walker.source(target)
    owner, _, field = name.partition(".")
    if not flow.holds(owner) or (field and not field.isidentifier()):
        flow.forget(_FIRST_NAME.findall(name))
        return
    if operator == "=":
        value = term_of(walker, source)
    elif operator in ("&=", "|="):
        join = terms.both if operator == "&=" else terms.either
        value = join(term_of(walker, target), condition_of(walker, source))
    else:
        value = OPAQUE
    if field:
        flow.assign_field(owner, field, value)
    else:
        flow.assign(owner, value)


def _update(walker: Walker, node: Node) -> Value:
    """`++x` and the like."""
    walker.flow.forget([walker.source(node.child_by_field_name("argument"))])
    return UNKNOWN


def _pointer(walker: Walker, node: Node) -> Value:
    operand = node.named_children[-1]
    if walker.text[node.start_byte] == "&":
        walker.flow.forget([walker.source(operand)])
    return walker.read(operand)


def _list(walker: Walker, node: Node) -> Value:
    return sequence_kind([walker.read(child) for child in node.named_children])


def _conversion(walker: Walker, node: Node) -> Value:
    """A cast, `T{...}` or `new T`."""
    kind = read_type(walker, node.child_by_field_name("type"))
    walker.read(node.named_children[-1])
    return kind


READERS: NodeReaders = {
    "number_literal": _number,
    "subscript_expression": _subscript,
    "field_expression": _field,
    "binary_expression": _binary,
    "unary_expression": _unary,
    "assignment_expression": _assignment,
    "update_expression": _update,
    "pointer_expression": _pointer,
    "initializer_list": _list,
    "cast_expression": _conversion,
    "compound_literal_expression": _conversion,
    "new_expression": _conversion,
}
