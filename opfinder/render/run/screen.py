"""The layout that runs and sweeps share on the terminal: headings in a margin, figures on the right."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from opfinder.kernels.results import Comparison, TargetReport
from opfinder.model import Node, Source
from opfinder.render.run import wording as words
from opfinder.render.terminal import console, place, printable

STYLES = {"identical": "green", "within rounding": "yellow", "beyond tolerance": "red"}
MARGIN = 11
FIGURE_HEADINGS = ("differing", "ULP", "abs err")
_NARROWEST, _WIDEST = 60, 100
_FIGURES = "{:>13} {:>6} {:>8}"


def figures(comparison: Comparison) -> tuple[str, str, str]:
    """A comparison's values under `FIGURE_HEADINGS`."""
    return (
        f"{comparison.differing}/{comparison.elements}",
        words.max_ulp(comparison),
        words.max_abs(comparison),
    )


class Screen:
    """Collects the lines of a view."""

    def __init__(self, width: int) -> None:
        self.lines: list[Text] = []
        self._width = max(_NARROWEST, min(width, _WIDEST))
        self.label_width = self._width - MARGIN - len(_FIGURES.format("", "", ""))

    def line(self, text: Text | None = None) -> None:
        self.lines.append(text or Text())

    def title(self, subject: str, verdict: str, dtypes: Sequence[str], amount: str, style: str = "") -> None:
        """The dtypes and the amount stand on the right, or below if they do not fit."""
        shown = printable(words.on_one_line(subject))
        title = Text.assemble((f"{shown}: ", "bold"), (verdict, f"bold {STYLES.get(verdict, style)}"))
        scope, gap = ", ".join([*dtypes, amount]), self._width - title.cell_len
        if gap >= len(scope) + 2:
            self.line(title + Text(scope.rjust(gap), "dim"))
        else:
            for line in title.wrap(console(), self._width):
                line.rstrip()
                self.line(line)
            self.wrapped("", scope, "dim", margin=0)

    def targets(self, targets: Sequence[TargetReport]) -> None:
        short = [len(target.name) for target in targets if len(target.name) <= self._width // 4]
        for target in targets:
            summary, style = words.environment_summary(target), "dim" if target.available else "yellow"
            margin = max(*short, len(target.name), 0) + 2
            if margin > self._width // 2:
                self.line(Text(printable(target.name)))
                self.wrapped("", summary, style)
            else:
                self.wrapped(target.name, summary, style, margin)

    def wrapped(self, heading: str, text: str, style: str = "", margin: int = MARGIN) -> None:
        """A paragraph beside a heading. An empty text adds no line."""
        for line in _wrap(text, self._width - margin):
            self.line(Text.assemble(printable(heading).ljust(margin), (line, style)))
            heading = ""

    def row(self, heading: str, label: str, figures: Sequence[str], style: str) -> None:
        """A label beside a heading, with figures at the right of its last line."""
        numbers = _FIGURES.format(*figures).lstrip()
        *above, last = list(_wrap(label, self._width - MARGIN)) or [""]
        if len(last) + len(numbers) + 2 > self._width - MARGIN:
            above, last = [*above, last], ""
        for position, line in enumerate((*above, last)):
            text = Text(("" if position else heading).ljust(MARGIN) + line)
            if position == len(above):
                text.append(numbers.rjust(self._width - text.cell_len), style)
            self.line(text)

    def code(self, code: str, comments: Sequence[str]) -> None:
        """A script, neither indented nor wrapped, so that it can be pasted."""
        self.line()
        for line in code.split("\n"):
            self.line(Text(printable(line), "cyan"))
        for comment in filter(None, comments):
            self.line(Text(printable(comment), "dim"))

    def node(self, heading: str, node: Node, source: Source, margin: int, lead: str = "") -> None:
        """A node's name and its place, on one line if they fit."""
        name = Text(heading.ljust(margin) + lead + printable(node.name))
        if node.inferred:
            name.append(" (inferred)")
        link = place(node, source)
        if name.cell_len + link.cell_len + 2 <= self._width:
            self.line(name + Text("  ") + link)
        else:
            self.line(name)
            self.line(Text(" " * max(margin, 2)) + link)


def _wrap(text: str, width: int) -> Iterator[str]:
    """Breaks lines at spaces, but not inside a short piece of `code`."""
    # NUL stands in for those spaces; `printable` lets none through.
    glued = re.sub(
        r"`[^`]{1,40}`", lambda code: code[0].replace(" ", "\0"), printable(words.on_one_line(text))
    )
    for line in textwrap.wrap(glued, width, break_long_words=False, break_on_hyphens=False):
        yield line.replace("\0", " ")
