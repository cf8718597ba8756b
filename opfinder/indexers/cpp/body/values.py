"""Turns an expression that the walker has read into a term."""

import re
from collections.abc import Callable, Sequence

from tree_sitter import Node

from opfinder.indexers.calls import known_values
from opfinder.indexers.cpp.body.walker import Walker
from opfinder.indexers.facts import Use
from opfinder.indexers.terms import OPAQUE, Op

_NUMBER = re.compile(r"(?P<integer>-?\d{1,18})[uUlL]*|(?P<real>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fFL]?")
_SIGNS = frozenset({"==", "!=", "<", ">", "<=", ">=", "+", "-", "*", "/", "%"})
_NOTHING = ("nullopt", "nullptr")
_WORD = re.compile(r"[A-Za-z_]\w*")
_TEMPLATE_ARGUMENT = re.compile(r"[^,<>]+(?=[,>])")


def term_of(walker: Walker, node: Node | None) -> int:
    if node is None:
        return OPAQUE
    read = _TERM_READERS.get(node.type)
    return read(walker, node) if read else OPAQUE


def condition_of(walker: Walker, node: Node | None) -> int:
    """The term for an expression that is tested. An optional holds if it has a value, even a zero."""
    term = term_of(walker, node)
    if walker.optionals and walker.source(node).strip("() ") in walker.optionals:
        return walker.flow.terms.is_present(term)
    return term


def argument_values(walker: Walker, given: Sequence[Node]) -> list[int]:
    """The terms for a call's arguments."""
    flow = walker.flow
    if not walker.follows_values or flow.context.flags & Use.ELEMENT:
        return []
    values = []
    for argument in given:
        if argument.type != "identifier" or not flow.holds(name := walker.source(argument)):
            values.append(flow.terms.without_name(term_of(walker, argument)))
            continue
        values.append(value := flow.value(name))
        if flow.terms.op(value) in (Op.CONSTANT, Op.LIST):  # the callee may take it by reference
            flow.assign(name, flow.terms.add(Op.LIKELY, 0, value))
    return known_values(values)


def template_values(walker: Walker, written: str) -> list[int]:
    """The terms for the flags, numbers and enumerators among a name's template arguments."""
    _, bracket, inner = written.partition("<")
    if not bracket or "<" in inner:
        return []
    return known_values([_template_value(walker, text.strip()) for text in _TEMPLATE_ARGUMENT.findall(inner)])


def _template_value(walker: Walker, text: str) -> int:
    flow = walker.flow
    if text in ("true", "false"):
        return flow.terms.constant(text == "true")
    if flow.holds(text):
        return flow.value(text)
    if "::" in text and not text.endswith("_t"):
        return _symbol(walker, text)
    return _number_in(walker, text)


def _identifier(walker: Walker, node: Node) -> int:
    name, flow = walker.source(node), walker.flow
    if flow.holds(name) or name in walker.variables:
        return flow.named_value(name)
    if walker.is_method and name.islower() and name not in _NOTHING:
        return flow.terms.add(Op.MEMBER, name, flow.terms.add(Op.THIS))
    return _symbol(walker, name)


def _qualified(walker: Walker, node: Node) -> int:
    return _symbol(walker, walker.source(node))


def _symbol(walker: Walker, written: str) -> int:
    """A name with its innermost qualifier; for a template, the names in it."""
    terms = walker.flow.terms
    if written.endswith(_NOTHING):
        return terms.constant(None)
    if "<" in written:
        return terms.add(Op.SYMBOL, " ".join(_WORD.findall(written)[:8]))
    return terms.add(Op.SYMBOL, "::".join(_WORD.findall(written)[-2:]))


def _number(walker: Walker, node: Node) -> int:
    return _number_in(walker, walker.source(node))


def _number_in(walker: Walker, text: str) -> int:
    if not (number := _NUMBER.fullmatch(text)):
        return OPAQUE
    return walker.flow.terms.constant(int(number["integer"]) if number["integer"] else float(number["real"]))


def _string(walker: Walker, node: Node) -> int:
    return walker.flow.terms.constant(walker.source(node)[1:-1])


def _inner(walker: Walker, node: Node) -> int:
    """Brackets and casts stand for what is in them."""
    return term_of(walker, node.named_children[-1]) if node.named_child_count else OPAQUE


def _pointer(walker: Walker, node: Node) -> int:
    return _inner(walker, node) if walker.text[node.start_byte] == "*" else OPAQUE


def _unary(walker: Walker, node: Node) -> int:
    operator, operand = node.children[0].type, node.children[-1]
    terms = walker.flow.terms
    if operator in ("!", "not"):
        return terms.negation(condition_of(walker, operand))
    return terms.binary("-", terms.constant(0), term_of(walker, operand)) if operator == "-" else OPAQUE


def _binary(walker: Walker, node: Node) -> int:
    children = node.children
    left, sign, right = children[0], children[1].type, children[-1]
    terms = walker.flow.terms
    if sign in ("&&", "and"):
        return terms.both(condition_of(walker, left), condition_of(walker, right))
    if sign in ("||", "or"):
        return terms.either(condition_of(walker, left), condition_of(walker, right))
    return terms.binary(sign, term_of(walker, left), term_of(walker, right)) if sign in _SIGNS else OPAQUE


def _conditional(walker: Walker, node: Node) -> int:
    condition, if_true, if_false = map(node.child_by_field_name, ("condition", "consequence", "alternative"))
    terms = walker.flow.terms
    values = [terms.without_name(term_of(walker, value)) for value in (if_true, if_false)]
    return terms.choice(condition_of(walker, condition), *values)


def _field(walker: Walker, node: Node) -> int:
    owner, field = node.named_children[0], walker.source(node.named_children[-1])
    if owner.type == "identifier" and walker.flow.holds(name := walker.source(owner)):
        return walker.flow.member(name, field)
    return walker.flow.terms.add(Op.MEMBER, field, term_of(walker, owner))


def _subscript(walker: Walker, node: Node) -> int:
    terms = walker.flow.terms
    index = walker.source(node.named_children[-1]).strip("[]")
    if len(index) != 1 or not index.isdigit():
        return OPAQUE
    container = terms.without_name(term_of(walker, node.named_children[0]))
    return terms.add(Op.ITEM, int(index), container) if container else OPAQUE


def _list(walker: Walker, node: Node) -> int:
    """`{}` may be an empty list or a missing optional, and `{x}` any object."""
    if node.named_child_count < 2:
        return OPAQUE
    terms = walker.flow.terms
    items = [term_of(walker, item) for item in node.named_children]
    return terms.add(Op.LIST, 0, *[item if terms.op(item) == Op.CONSTANT else OPAQUE for item in items])


def _remembered(walker: Walker, node: Node) -> int:
    return walker.results.get(node.id, OPAQUE)


_TERM_READERS: dict[str, Callable[[Walker, Node], int]] = {
    "identifier": _identifier,
    "qualified_identifier": _qualified,
    "template_function": _qualified,
    "number_literal": _number,
    "string_literal": _string,
    "true": lambda walker, _: walker.flow.terms.true,
    "false": lambda walker, _: walker.flow.terms.false,
    "null": lambda walker, _: walker.flow.terms.constant(None),
    "this": lambda walker, _: walker.flow.terms.add(Op.THIS),
    "condition_clause": _inner,
    "parenthesized_expression": _inner,
    "cast_expression": _inner,
    "parameter_pack_expansion": lambda walker, node: term_of(walker, node.named_children[0]),
    "pointer_expression": _pointer,
    "unary_expression": _unary,
    "binary_expression": _binary,
    "conditional_expression": _conditional,
    "field_expression": _field,
    "subscript_expression": _subscript,
    "initializer_list": _list,
    "call_expression": _remembered,
    "lambda_expression": _remembered,
}
