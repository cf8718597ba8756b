"""Reads blocks, branches and returns, which say under what condition a call is made."""

import re

from tree_sitter import Node

from opfinder.aten.value_kinds import TENSOR, UNKNOWN
from opfinder.indexers.cpp.body.walker import NodeReaders, Walker
from opfinder.indexers.facts import Use, Value

_EXIT = re.compile(r"\b(?:return|continue)\b[^;]*;\s*\}?$")
_LONGEST_EXIT = 400  # characters; only the end of a block is searched
_ELSE_IF = re.compile(r"else\s+if\b")


def _return(walker: Walker, node: Node) -> Value:
    since = walker.log.mark()
    value = walker.read(node.named_child(0) if node.named_child_count else None)
    walker.log.returned(walker.source(node), since)
    if walker.first_return is None:
        walker.first_return = value
    return UNKNOWN


def _block(walker: Walker, node: Node) -> Value:
    outer = walker.log.context
    for statement in node.named_children:
        walker.read(statement)
    walker.log.context = outer
    return UNKNOWN


def _if(walker: Walker, node: Node) -> Value:
    """An `if` statement, or `a ? b : c`."""
    outer = walker.log.context
    line = node.start_point[0] + 1
    condition = node.child_by_field_name("condition")
    walker.read_within(outer.flagged(Use.CHECK), condition)
    taken, skipped = outer.split(walker.source(condition), line)
    if node.type == "conditional_expression":  # the statement's own condition says more
        taken, skipped = taken._replace(branch=outer.branch), skipped._replace(branch=outer.branch)
    consequence = node.child_by_field_name("consequence")
    first = walker.read_within(taken, consequence)
    if alternative := node.child_by_field_name("alternative"):
        if _ELSE_IF.match(walker.text, alternative.start_byte):
            skipped = skipped._replace(depth=outer.depth)
        second = walker.read_within(skipped, alternative)
        return second if second == TENSOR or first == UNKNOWN else first
    # After an early return, the rest of the block is the `else`.
    if (
        skipped.flags != outer.flags
        and line not in walker.other_build
        and _EXIT.search(walker.source(consequence)[-_LONGEST_EXIT:])
    ):
        walker.log.context = outer.flagged(skipped.flags)
    return UNKNOWN


def _case(walker: Walker, node: Node) -> Value:
    outer = walker.log.context
    label = node.child_by_field_name("value")
    context, _ = outer.split(walker.source(label), node.start_point[0] + 1)
    if above := walker.empty_case:  # it falls through to this one, so the likelier label counts
        context = min(above, context, key=lambda one: (one.flags & Use.RARE).bit_count())
    statements = node.named_children[1:] if label else node.named_children
    walker.empty_case = None if statements else context
    walker.log.context = context
    for statement in statements:
        walker.read(statement)
    walker.log.context = outer
    return UNKNOWN


READERS: NodeReaders = {
    "return_statement": _return,
    "compound_statement": _block,
    "if_statement": _if,
    "conditional_expression": _if,
    "case_statement": _case,
}
