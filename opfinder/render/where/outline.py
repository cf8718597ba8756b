"""What the views that list a trail line by line share."""

from collections.abc import Iterator, Sequence

from opfinder.model import Node
from opfinder.render.terminal import printable


def outline(nodes: Sequence[Node], everything: bool) -> Iterator[tuple[int, Node]]:
    """The nodes to show, parents first, with their depth. A trail with no main node is shown whole."""
    return _outline(nodes, everything or not any(node.main for node in nodes), 0)


def one_line(text: str) -> str:
    """Users' text without line breaks or control characters."""
    return printable(" ".join(text.splitlines()))


def _outline(nodes: Sequence[Node], everything: bool, depth: int) -> Iterator[tuple[int, Node]]:
    for node in nodes:
        if everything or node.main:
            yield depth, node
            yield from _outline(node.children, everything, depth + 1)
