"""Prints what the views return."""

from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

from opfinder.render.views import Rendering, ViewOptions


def stdout_console() -> Console:
    """A console that reads no markup and never cuts or wraps a line, so a path stays whole."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def view_options(everything: bool = False) -> ViewOptions:
    """The options that suit the terminal on stdout."""
    console = stdout_console()
    return ViewOptions(everything, width=console.width, is_unicode=console.encoding.startswith("utf"))


def print_rendering(rendering: Rendering) -> None:
    if isinstance(rendering, str):
        print(rendering)
    else:
        stdout_console().print(Text("\n").join(rendering))


def print_listings(parts: Iterable[RenderableType]) -> None:
    """Prints lines whole, and wraps the code listings among them."""
    console = stdout_console()
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text))
