"""How the terminal view of an answer fits its lines to the screen."""

import textwrap
from collections.abc import Iterable, Iterator

from opfinder.render.styled import Text
from opfinder.render.terminal import printable

LABEL_WIDTH = 9
_SHORTEST_CLIPPED = 12
_NARROWEST_PARAGRAPH = 20


def row(left: Text, right: Text, width: int) -> Iterator[Text]:
    """`right` at the right edge. If it does not fit beside `left`, it goes whole on a line of its own."""
    gap = width - left.cell_len - right.cell_len
    if not right:
        yield left
    elif gap >= 1:
        yield Text.assemble(left, " " * gap, right)
    else:
        yield left
        yield Text.assemble(" " * max(width - right.cell_len, 0), right)


def clipped(text: str, room: int) -> Text:
    """A dim remark, cut to the room that is left on its line."""
    room, text = max(room, _SHORTEST_CLIPPED), printable(text.rstrip())
    return Text(text if len(text) <= room else text[: room - 3] + "...", "dim")


def labelled(label: str, paragraphs: Iterable[str], width: int, margin: int = LABEL_WIDTH) -> Iterator[Text]:
    """Wrapped paragraphs, with the label in the margin of the first line."""
    room = max(width - margin, _NARROWEST_PARAGRAPH)
    for paragraph in paragraphs:
        for line in textwrap.wrap(printable(paragraph), room, break_long_words=False, break_on_hyphens=False):
            yield Text.assemble((label.ljust(margin), "bold"), line)
            label = ""
