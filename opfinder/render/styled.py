"""Styled text for the views of a lookup, and its terminal codes.

Importing rich takes longer than a lookup's search, so these views use this small part of its `Text`.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import rich.text

_WEIGHTS = {"bold": "1", "dim": "2"}
_COLOURS = {"red": "31", "green": "32", "yellow": "33", "blue": "34", "magenta": "35", "cyan": "36"}
_ONE_CELL_EACH = re.compile(r"[ -~│├└]*")


class Span(NamedTuple):
    """A run of text in one style, such as `bold red`."""

    text: str
    style: str = ""
    link: str | None = None


class Text:
    """One line of styled spans. rich can print it too."""

    def __init__(self, text: str = "", style: str = "", link: str | None = None) -> None:
        self.spans = [Span(text, style, link)] if text else []

    @classmethod
    def assemble(cls, *parts: Text | str | tuple[str, str]) -> Text:
        """Joins texts, plain strings, and pairs of string and style."""
        line = cls()
        for part in parts:
            line.append(cls(*part) if isinstance(part, tuple) else part)
        return line

    def append(self, text: Text | str, style: str = "") -> Text:
        self.spans += (Text(text, style) if isinstance(text, str) else text).spans
        return self

    def stylize(self, style: str) -> None:
        """Adds a style to the whole line."""
        self.spans = [span._replace(style=f"{span.style} {style}".strip()) for span in self.spans]

    @property
    def plain(self) -> str:
        return "".join(span.text for span in self.spans)

    @property
    def cell_len(self) -> int:
        """The number of columns that it takes. A Chinese character takes two."""
        if _ONE_CELL_EACH.fullmatch(plain := self.plain):
            return len(plain)
        from rich.cells import cell_len

        return cell_len(plain)

    def with_codes(self, has_colour: bool) -> str:
        """The line with the escape codes for its styles and links."""
        codes = _WEIGHTS | _COLOURS if has_colour else _WEIGHTS
        pieces = []
        for text, style, link in self.spans:
            if numbers := ";".join(codes[word] for word in style.split() if word in codes):
                text = f"\x1b[{numbers}m{text}\x1b[0m"
            pieces.append(f"\x1b]8;;{link}\x1b\\{text}\x1b]8;;\x1b\\" if link else text)
        return "".join(pieces)

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __rich__(self) -> rich.text.Text:
        import rich.text
        from rich.style import Style

        spans = ((text, Style.parse(style) + Style(link=link)) for text, style, link in self.spans)
        return rich.text.Text.assemble(*spans)
