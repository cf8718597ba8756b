"""What a view is: a function from a result and some options to text. The commands print it."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol


class Line(Protocol):
    """A styled line: rich's `Text`, or that of `styled.py`."""

    @property
    def plain(self) -> str: ...


# Styled lines for a terminal, or a document that is printed as it is. Neither ends with a newline.
Rendering = Iterable[Line] | str


class ViewOptions(NamedTuple):
    """How much to show, and on what kind of screen. A view ignores what does not concern it."""

    everything: bool = False  # `--all` or `--verbose`
    width: int = 80
    is_unicode: bool = True


def plain_text(rendering: Rendering) -> str:
    """The text of a rendering, without styles or links."""
    return rendering if isinstance(rendering, str) else "\n".join(line.plain for line in rendering)
