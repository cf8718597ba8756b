"""Prints what the views return."""

import os
import sys
from contextlib import suppress

from opfinder.render.styled import Text
from opfinder.render.terminal import console
from opfinder.render.views import Rendering, ViewOptions

_USUAL_WIDTH = 80


def view_options(everything: bool = False) -> ViewOptions:
    """The options that suit the terminal on stdout."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return ViewOptions(everything, width=_width(), is_unicode=encoding.lower().startswith("utf"))


def print_rendering(rendering: Rendering) -> None:
    if isinstance(rendering, str):
        print(rendering)
        return
    lines = list(rendering)
    own = [line for line in lines if isinstance(line, Text)]
    if len(own) < len(lines) or sys.platform == "win32":  # rich knows Windows' older consoles
        console().print(*lines, sep="\n")
    elif _takes_codes():
        print("\n".join(line.with_codes(has_colour=not os.environ.get("NO_COLOR")) for line in own))
    else:
        print("\n".join(line.plain for line in own))


def _takes_codes() -> bool:
    is_terminal = os.environ.get("FORCE_COLOR") or (sys.stdout and sys.stdout.isatty())
    return bool(is_terminal) and os.environ.get("TERM") not in ("dumb", "unknown")


def _width() -> int:
    """`COLUMNS`, else the terminal's. With stdout piped to a pager, another stream still knows it."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal():
        return int(columns) or _USUAL_WIDTH
    for descriptor in (1, 2, 0):
        with suppress(OSError):
            return os.get_terminal_size(descriptor).columns or _USUAL_WIDTH
    return _USUAL_WIDTH
