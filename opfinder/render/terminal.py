"""What every terminal view shares: the console, and places as links."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.index.store import BUNDLED_VERSION
from opfinder.model import Node, Source
from opfinder.render.styled import Text

if TYPE_CHECKING:  # a lookup does without rich
    import rich.console
    import rich.text

BORROWED, UNCONFIRMED = "*", "?"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console() -> rich.console.Console:
    """A console that reads no markup and never cuts or wraps a line, so a path stays whole."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def node_link(node: Node, source: Source) -> Text:
    """A node's `path:line` as a link; empty if it has no place."""
    if not node.path:
        return Text()
    found = link(node.path, node.line, source, node.url, node.file)
    if not node.version:
        return found
    return found.append(BORROWED if node.confirmed else BORROWED + UNCONFIRMED, "dim")


def place(node: Node, source: Source) -> rich.text.Text:
    """`node_link`, for the views that are built from rich's text."""
    return node_link(node, source).__rich__()


def version_heading(source: Source) -> str:
    """The version, with the legend of its marks."""
    return printable(f"PyTorch {source.version}{legend(source)}")


def legend(source: Source) -> str:
    """What the marks after an installed torch's places mean; empty for any other source."""
    text = f" ({BORROWED} line in {BUNDLED_VERSION}, {UNCONFIRMED} unchecked)"
    return text if source.kind == "installed" else ""


def link(
    path: str, line: int | None, source: Source, permalink: str | None, file: Path | None = None
) -> Text:
    """`path:line`, linked to the local file, else to its permalink."""
    local = file or source.local_file(path)
    target = local.as_uri() if local else permalink
    return Text(printable(f"{path}:{line}" if line else path), "cyan", target)
