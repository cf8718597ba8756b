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
_WIDEST = 100
_FIGURES = "{:>13} {:>6} {:>8}"


def figures(comparison: Comparison) -> tuple[str, str, str]:
    return f"{comparison.differing}/{comparison.elements}", words.ulps(comparison), words.absolute(comparison)


class Screen:
    def __init__(self) -> None:
        self._console = console()
        self._width = max(60, min(self._console.width, _WIDEST))
        self.label_width = self._width - MARGIN - len(_FIGURES.format("", "", ""))

    def line(self, text: Text | None = None) -> None:
        self._console.print(text or Text())

    def title(self, subject: str, verdict: str, aside: str) -> None:
        shown = printable(subject.replace("\n", "; "))
        title = Text.assemble((f"{shown}: ", "bold"), (verdict, f"bold {STYLES.get(verdict, '')}"))
        aside, gap = aside.removeprefix(", "), self._width - title.cell_len
        if gap >= len(aside) + 2:
            self.line(title + Text(aside.rjust(gap), "dim"))
        else:
            self.line(title)
            self.wrapped("", aside, "dim", margin=0)

    def targets(self, targets: Sequence[TargetReport]) -> None:
        short = [len(target.name) for target in targets if len(target.name) <= self._width // 4]
        for target in targets:
            margin = max(*short, len(target.name), 0) + 2
            if margin > self._width // 2:
                self.line(Text(printable(target.name)))
            name, margin = ("", MARGIN) if margin > self._width // 2 else (target.name, margin)
            self.wrapped(name, words.about(target), "dim" if target.available else "yellow", margin)

    def wrapped(self, heading: str, text: str, style: str = "", margin: int = MARGIN) -> None:
        for position, line in enumerate(self._lines(text, self._width - margin)):
            self.line(Text.assemble(("" if position else printable(heading)).ljust(margin), (line, style)))

    def row(self, heading: str, label: str, figures: Sequence[str], style: str) -> None:
        numbers = _FIGURES.format(*figures).lstrip()
        *above, last = list(self._lines(label, self._width - MARGIN)) or [""]
        if len(last) + len(numbers) + 2 > self._width - MARGIN:
            above, last = [*above, last], ""
        for position, line in enumerate((*above, last)):
            text = Text(("" if position else heading).ljust(MARGIN) + line)
            if position == len(above):
                text.append(numbers.rjust(self._width - text.cell_len), style)
            self.line(text)

    def node(self, heading: str, node: Node, source: Source, margin: int, lead: str = "") -> None:
        name = Text(heading.ljust(margin) + lead + printable(node.name) + " (inferred)" * node.inferred)
        link = place(node, source)
        if name.cell_len + link.cell_len + 2 <= self._width:
            self.line(name + Text("  ") + link)
        else:
            self.line(name)
            self.line(Text(" " * max(margin, 2)) + link)

    @staticmethod
    def _lines(text: str, width: int) -> Iterator[str]:
        # NUL stands in for the spaces of a short piece of `code`; `printable` lets none through.
        glued = re.sub(
            r"`[^`]{1,40}`", lambda code: code[0].replace(" ", "\0"), printable(text.replace("\n", "; "))
        )
        for line in textwrap.wrap(glued, width, break_long_words=False, break_on_hyphens=False):
            yield line.replace("\0", " ")
