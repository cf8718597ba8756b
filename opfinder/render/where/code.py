"""The code that computes, highlighted."""

from collections.abc import Iterator
from pathlib import Path

from rich.syntax import Syntax
from rich.text import Text

from opfinder.excerpts.listing import Excerpt, Listing
from opfinder.model import Source
from opfinder.render import styled
from opfinder.render.terminal import node_link, printable
from opfinder.render.views import Line
from opfinder.render.where.layout import clipped, row

_LEXERS = {".py": "python", ".yaml": "yaml", ".cu": "cuda", ".cuh": "cuda", ".mm": "objective-c++"}
_WIDEST = 120


def listing_lines(listing: Listing, source: Source, fetch_command: str, width: int) -> Iterator[Line]:
    """A heading and numbered lines for each excerpt, and how to get the text that is missing."""
    width = min(width, _WIDEST)
    for excerpt in listing.excerpts:
        yield Text()
        device = f"{excerpt.device.upper()} " if excerpt.device else ""
        name = styled.Text.assemble((device, "green"), (printable(excerpt.node.name), "bold"))
        yield from row(name, node_link(excerpt.node, source), width)
        if excerpt.note:
            yield clipped(excerpt.note, width)
        yield from _numbered(excerpt)
    if listing.lacks_source:
        yield Text()
        what = "the kernels' text" if listing.excerpts else "the code"
        yield Text(f"For {what}, run `{fetch_command}`, or pass --source.", "yellow")


def _numbered(excerpt: Excerpt) -> Iterator[Text]:
    lexer = _LEXERS.get(Path(excerpt.node.path or "").suffix, "cpp")
    code = "".join(f"{printable(line.text) if line.number else ''}\n" for line in excerpt.lines)
    highlighted = Syntax("", lexer, theme="ansi_dark").highlight(code).split(allow_blank=True)
    margin = len(str(max((line.number or 0 for line in excerpt.lines), default=0))) + 2
    for line, text in zip(excerpt.lines, highlighted, strict=False):
        if line.number:
            yield Text.assemble((f"{line.number:>{margin}}{' ' if text else ''}", "dim"), text)
        else:
            yield Text(f"{'...':>{margin}} {line.text}".rstrip(), "dim")
