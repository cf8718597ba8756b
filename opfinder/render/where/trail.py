"""The trail of an answer in the terminal, as a tree."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.model import Identity, Node, Source, identity
from opfinder.render.styled import Text
from opfinder.render.terminal import link, node_link, printable
from opfinder.render.views import ViewOptions
from opfinder.render.where.layout import clipped, row
from opfinder.render.where.wording import Marks, dtype_summary, is_generated_binding


class _Guides(NamedTuple):
    fork: str
    last: str
    line: str


_UNICODE_GUIDES = _Guides("├ ", "└ ", "│ ")
_ASCII_GUIDES = _Guides("|-", "`-", "| ")
_DISPATCHING_ROLES = ("op", "stub")


class TrailDrawing:
    """Draws the main nodes of a trail, or with `everything` all of them."""

    def __init__(
        self, source: Source, options: ViewOptions, in_headline: Collection[Identity], marks: Marks
    ) -> None:
        self._source, self._in_headline, self._marks = source, in_headline, marks
        self._everything, self._width = options.everything, options.width
        self._guides = _UNICODE_GUIDES if options.is_unicode else _ASCII_GUIDES

    def lines(self, node: Node, lead: str, indent: str, has_siblings: bool = False) -> Iterator[Text]:
        """`lead` stands before the node, and `indent` before all that is below it.

        Only a fork indents, so that a long chain of calls keeps its room.
        """
        name, children = self._name_and_children(node)
        if not self._everything and len(children) == 1 and is_generated_binding(node):
            yield from self.lines(children[0], lead, indent, has_siblings)
            return
        label = self._label(node, lead, name, has_siblings)
        # The short view names a call that it does not follow, and gives it no place.
        is_unfollowed_call = (
            not self._everything and not children and node.role in _DISPATCHING_ROLES and bool(node.called_at)
        )
        if is_unfollowed_call:
            condition = _condition(node) if _has_telling_condition(node) else ""
            yield Text.assemble(label, clipped(f"  {condition}", self._width - label.cell_len))
        else:
            yield from row(label, self._place(node), self._width)
            if self._shows_condition(node, has_siblings):
                yield from self._detail(indent, _condition(node))
        if node.macro and (self._everything or identity(node) in self._in_headline):
            macro_place = link(node.macro.path, node.macro.line, self._source, _macro_url(node))
            yield from self._detail(indent, f"made by {node.macro.name}", macro_place)
        if node.dtypes and self._everything:
            yield from self._detail(indent, dtype_summary(node.dtypes))
        yield from self._children(children, indent)

    def _name_and_children(self, node: Node) -> tuple[str, list[Node]]:
        """The short view puts a structured operator and its delegate on one line."""
        name = printable(node.name)
        if self._everything:
            return name, list(node.children)
        children = [child for child in node.children if child.main]
        while len(children) == 1 and node.role == children[0].role == "op":
            name += f" -> {OpName.parse(children[0].name).local}"
            children = [child for child in children[0].children if child.main]
        return name, children

    def _label(self, node: Node, lead: str, name: str, has_siblings: bool) -> Text:
        label = Text.assemble((lead, "dim"), (node.role + " ", "magenta"), name)
        if node.devices and node.role in ("impl", "kernel") and (has_siblings or self._everything):
            label.append(f" [{','.join(node.devices)}]", "green")
        if node.note_kind == "repeated" and not self._everything:
            node = replace(node, note=None)  # the other mention may not be in the short view
        return label.append(printable(self._marks.of(node)), "dim")

    def _place(self, node: Node) -> Text:
        """The short view does not repeat a place that the headline gives."""
        if not self._everything and identity(node) in self._in_headline:
            return Text()
        return node_link(node, self._source)

    def _shows_condition(self, node: Node, has_siblings: bool) -> bool:
        if self._everything:
            return bool(node.condition)
        return has_siblings and node.role in _DISPATCHING_ROLES and _has_telling_condition(node)

    def _detail(self, indent: str, text: str, right: Text | None = None) -> Iterator[Text]:
        left = Text.assemble((indent, "dim"), clipped(f"  {text}", self._width - len(indent)))
        return row(left, right or Text(), self._width)

    def _children(self, children: list[Node], indent: str) -> Iterator[Text]:
        if len(children) == 1:
            yield from self.lines(children[0], indent, indent)
        elif children:
            guides = self._guides
            for child in children[:-1]:
                yield from self.lines(child, indent + guides.fork, indent + guides.line, has_siblings=True)
            yield from self.lines(children[-1], indent + guides.last, indent + "  ", has_siblings=True)


def _condition(node: Node) -> str:
    return f"{node.condition}" if node.condition_kind == "case" else f"if {node.condition}"


def _has_telling_condition(node: Node) -> bool:
    """An `else`, or the branch of one of several calls, says little without the code around it."""
    return node.condition_kind in ("if", "case") and not node.called_elsewhere


def _macro_url(node: Node) -> str | None:
    """The permalink of a macro that is defined in the node's own file."""
    if not node.url or not node.macro or node.macro.path != node.path:
        return None
    return f"{node.url.partition('#')[0]}#L{node.macro.line}"
