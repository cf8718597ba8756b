"""The lines that make a message, in the terminal."""

from collections.abc import Iterator, Sequence

from opfinder.model import Node, Source
from opfinder.render.styled import Text
from opfinder.render.terminal import node_link, printable
from opfinder.render.where.layout import LABEL_WIDTH, labelled, row
from opfinder.render.where.wording import node_marks

_MOST_OTHERS = 3


def raised_lines(places: Sequence[Node], source: Source, width: int, everything: bool) -> Iterator[Text]:
    """The likeliest place with its condition and values, and then the others."""
    first, *others = places
    yield from _place("raised", first, source, width)
    yield from labelled("requires", [first.condition] if first.condition else [], width)
    yield from labelled("values", [f"{expression} was {value}" for expression, value in first.values], width)
    shown = others if everything else others[:_MOST_OTHERS]
    for rank, other in enumerate(shown):
        yield from _place("" if rank else "or", other, source, width)
    if hidden := len(others) - len(shown):
        yield from labelled("", [f"and {hidden} more; --all shows them"], width)


def _place(label: str, node: Node, source: Source, width: int) -> Iterator[Text]:
    name = Text.assemble((label.ljust(LABEL_WIDTH), "bold"), printable(node.name), (node_marks(node), "dim"))
    return row(name, node_link(node, source), width)
