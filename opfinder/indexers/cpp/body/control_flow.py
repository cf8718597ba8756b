"""Reads branches, loops and exits, which say under what condition a call is made."""

import re
from functools import partial, reduce

from tree_sitter import Node

from opfinder.aten.value_kinds import TENSOR, UNKNOWN
from opfinder.indexers.cpp.body.values import condition_of, term_of
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.facts import Use, Value
from opfinder.indexers.terms import Op

_ELSE_IF = re.compile(r"else\s+if\b")
_CHANGED = re.compile(r"\b(\w+) ?(?:[-+*/|&^]?=[^=]|\+\+|--|\.(?:push|emplace)_back)|(?:\+\+|--)(\w+)")


def _return(walker: Walker, node: Node) -> Value:
    since = walker.log.mark()
    returned = node.named_child(0) if node.named_child_count else None
    value = walker.read(returned)
    walker.log.returned(walker.source(node), since)
    if walker.first_return is None:
        walker.first_return = value
    if walker.is_in_build(node):
        walker.flow.returns(term_of(walker, returned))
    return UNKNOWN


def _jump(walker: Walker, node: Node) -> Value:
    if walker.is_in_build(node):
        walker.flow.leaves()
    return UNKNOWN


def _throw(walker: Walker, node: Node) -> Value:
    if walker.is_in_build(node):
        walker.flow.throws()
    return UNKNOWN


def _if(walker: Walker, node: Node) -> Value:
    """An `if` statement, or `a ? b : c`."""
    flow = walker.flow
    tested = node.child_by_field_name("condition")
    walker.read_within(flow.context.flagged(Use.CHECK), tested)
    condition = condition_of(walker, tested)
    if not walker.is_in_build(node):
        condition = flow.terms.add(Op.LIKELY, 0, flow.terms.false)
    alternative = node.child_by_field_name("alternative")
    first, second = flow.read_if(
        condition,
        node.start_point[0] + 1 if node.type == "if_statement" else None,  # a statement's condition says more
        partial(walker.read, node.child_by_field_name("consequence")),
        partial(walker.read, alternative) if alternative else None,
        is_chain=bool(alternative and _ELSE_IF.match(walker.text, alternative.start_byte)),
    )
    if not alternative:
        return UNKNOWN
    return second if second == TENSOR or first == UNKNOWN else first


def _switch(walker: Walker, node: Node) -> Value:
    flow, terms = walker.flow, walker.flow.terms
    tested, body = node.child_by_field_name("condition"), node.child_by_field_name("body")
    walker.read(tested)
    subject = term_of(walker, tested)
    statements = body.named_children if body else []
    labels = {
        case.id: terms.binary("==", subject, term_of(walker, label))
        for case in statements
        if case.type == "case_statement" and (label := case.child_by_field_name("value"))
    }
    default = terms.negation(reduce(terms.either, labels.values(), terms.false))
    entered = terms.false  # by falling through from the case above
    changed: list[str] = []
    for case in statements:
        if case.type != "case_statement":
            flow.read_optional(partial(walker.read, case))
            continue
        entered = terms.either(entered, labels.get(case.id, default))
        if inside := case.named_children[1:] if case.id in labels else case.named_children:
            context = flow.within(Op.BRANCH, entered, case.start_point[0] + 1)
            end = flow.read_branch(context, partial(_read_each, walker, inside))
            changed += end.changes
            entered = terms.false if end.throws else terms.both(entered, end.onward)
    flow.forget(changed)
    return UNKNOWN


def _read_each(walker: Walker, nodes: list[Node]) -> Value:
    for node in nodes:
        walker.read(node)
    return UNKNOWN


def read_loop(walker: Walker, node: Node, parts: list[Node]) -> Value:
    """Reads the parts of a loop. What it changes is not known at its start either."""
    changes = _CHANGED.findall(walker.text, node.start_byte, node.end_byte)
    walker.flow.forget(after or before for before, after in changes)
    return walker.flow.read_optional(partial(_read_each, walker, parts))


def _loop(walker: Walker, node: Node) -> Value:
    return read_loop(walker, node, node.named_children)


def _counting_loop(walker: Walker, node: Node) -> Value:
    """The counter of a `for` is declared with its first value only."""
    parts = node.named_children
    if parts and parts[0].type == "declaration":
        walker.read(parts.pop(0))
    return read_loop(walker, node, parts)


def _handler(walker: Walker, node: Node) -> Value:
    return walker.flow.read_optional(partial(_read_each, walker, node.named_children))


READERS: NodeReaders = {
    "return_statement": _return,
    "break_statement": _jump,
    "continue_statement": _jump,
    "throw_statement": _throw,
    "if_statement": _if,
    "conditional_expression": _if,
    "switch_statement": _switch,
    "for_statement": _counting_loop,
    "while_statement": _loop,
    "do_statement": _loop,
    "catch_clause": _handler,
}
