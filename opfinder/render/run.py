"""A run or a sweep on the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from opfinder.kernels.results import (
    ULP_BINS,
    Comparison,
    Finding,
    Reproduction,
    Run,
    Sweep,
    SweepEntry,
    TargetReport,
)
from opfinder.model import Node, Source
from opfinder.render import run_words as words
from opfinder.render.terminal import console, place, printable

_STYLES = {"identical": "green", "within rounding": "yellow", "beyond tolerance": "red"}
_WIDEST = 100
_MARGIN = 11
_FIGURES = "{:>13} {:>6} {:>8}"
_FIGURES_WIDTH = len(_FIGURES.format("", "", ""))
_ROWS_PER_AXIS = 2
_SWEEP_ROWS = 10
_LONGEST_SHOWN_CODE = 1200
_ORIGINS = {"opinfo": "OpInfo", "schema": "Others"}


def print_run(run: Run, verbose: bool = False) -> None:
    screen = _Screen()
    screen.title(run.op, words.headline(run), f"{', '.join(run.dtypes)}, {words.counted(run.cases, 'case')}")
    screen.targets(run.targets)
    for failure in run.failures:
        screen.wrapped("", words.failed(failure), "yellow" if failure.everywhere else "red", margin=0)
    for remark in words.remarks(run):
        screen.wrapped("", remark, margin=0)
    hidden = _print_axes(screen, run, verbose) if run.comparisons else 0
    explained = [finding for finding in run.findings if finding.reproduction]
    for finding in explained if verbose else explained[:1]:
        _print_finding(screen, finding, run.source, "Finding" if verbose else "Worst", verbose)
    _print_kernels(screen, run)
    if not verbose and (hidden or len(explained) > 1):
        screen.line(Text("--verbose shows every finding, with its cause and reproduction.", "dim"))


def print_sweep(sweep: Sweep, verbose: bool = False) -> None:
    screen = _Screen()
    ran = sum(sweep.verdicts.values())
    subject = "all operators" if sweep.pattern == "*" else sweep.pattern
    title = subject + " (interrupted)" * sweep.interrupted
    screen.title(title, sweep.verdict, f"{', '.join(sweep.dtypes)}, {words.counted(ran, 'operator')}")
    screen.targets(sweep.targets)
    screen.line()
    screen.wrapped(
        "Verdicts", ", ".join(f"{n:,} {verdict}" for verdict, n in sweep.verdicts.items()) or "none"
    )
    for origin, counts in sweep.counts.items():
        if counts:
            skipped = [f"{count} {reason}" for reason, count in counts.items() if reason != "ran"]
            rest = f"; not run: {', '.join(skipped)}" if skipped else ""
            screen.wrapped(_ORIGINS[origin], f"ran {counts.get('ran', 0)} of {sum(counts.values())}{rest}")
    notable = [entry for entry in sweep.entries if entry.worst or entry.failure]
    if notable:
        screen.line()
        screen.row("", "", ("differing", "ULP", "abs err"), "dim")
    for entry in notable if verbose else notable[:_SWEEP_ROWS]:
        _print_entry(screen, entry)
    for entry in sweep.entries if verbose else ():
        if entry.skipped:
            screen.wrapped("not run", f"{entry.op}: {entry.detail or entry.skipped}", "dim")
    if notable:
        screen.line()
        more = "" if verbose or len(notable) <= _SWEEP_ROWS else f"--verbose lists all {len(notable):,}. "
        advice = f"For a cause and a reproduction: opfinder run {words.rerun(notable[0])}"
        screen.wrapped("", more + advice, "dim", margin=0)


def _print_entry(screen: _Screen, entry: SweepEntry) -> None:
    if entry.failure:
        screen.wrapped(entry.failure.kind, f"{entry.op}: {words.failed(entry.failure)}", "red")
    if worst := entry.worst:
        screen.row(worst.axis, entry.op, _figures(worst), _STYLES[worst.verdict])
        details = [
            *words.oddities(worst),
            words.sides(worst),
            *[worst.output] * bool(worst.output),
            worst.case,
        ]
        screen.wrapped("", "; ".join(details), "dim", margin=_MARGIN + 2)


def _figures(comparison: Comparison) -> tuple[str, str, str]:
    return f"{comparison.differing}/{comparison.elements}", words.ulps(comparison), words.absolute(comparison)


def _print_axes(screen: _Screen, run: Run, verbose: bool) -> int:
    """Returns how many findings it left out."""
    screen.line()
    if run.findings:
        screen.row("", "", ("differing", "ULP", "abs err"), "dim")
    hidden = 0
    for axis in run.verdicts:
        found = [finding.worst for finding in run.findings if finding.worst.axis == axis]
        if axis == "reference":  # everyday accuracy says more than an overflow that float64 escapes
            found.sort(key=lambda comparison: not comparison.ordinary)
        shown = found if verbose else found[: max(_ROWS_PER_AXIS, len(run.dtypes))]
        hidden += len(found) - len(shown)
        if not found:
            screen.wrapped(axis, words.quiet_axis(run, axis), _STYLES.get(run.verdicts[axis], "dim"))
        for position, comparison in enumerate(shown):
            _print_row(screen, "" if position else axis, comparison, run)
    return hidden


def _print_row(screen: _Screen, heading: str, comparison: Comparison, run: Run) -> None:
    c = comparison
    has_other_calls = any(other.code != c.code for other in run.comparisons)
    details = [
        *[c.output] * bool(c.output),
        *[c.dtype] * (len(run.dtypes) > 1),
        *[c.code] * (has_other_calls and c.axis != "spelling"),
        *[c.case] * (not c.ordinary),
        *words.oddities(c),
    ]
    label = f"{words.sides(c)}: {'; '.join(details)}" if details else words.sides(c)
    fits = len(label) <= screen.label_width
    screen.row(heading, label if fits else words.sides(c), _figures(c), _STYLES[c.verdict])
    if details and not fits:
        screen.wrapped("", "; ".join(details), "dim", margin=_MARGIN + 2)


def _print_finding(
    screen: _Screen, finding: Finding, source: Source | None, heading: str, verbose: bool
) -> None:
    worst = finding.worst
    screen.line()
    screen.wrapped(heading, f"{words.sides(worst)}; {words.circumstances(worst)}")
    if any(worst.histogram[1:]):
        bins = zip(ULP_BINS, worst.histogram, strict=True)
        screen.wrapped("ULP", ", ".join(f"{count:,} at {name}" for name, count in bins if count))
    if nearer := words.nearer(worst):
        screen.wrapped("Nearer", f"to the reference: {nearer}")
    screen.wrapped("Cause", " ".join(cause.text for cause in finding.causes) or words.UNKNOWN_CAUSE)
    for cause in finding.causes:
        if cause.node and source:
            screen.node("", cause.node, source, _MARGIN)
    if operators := "; ".join(words.operators(finding)):
        screen.wrapped("Ran", operators)
    if finding.reproduction:
        _print_reproduction(screen, finding.reproduction, worst, verbose)


def _print_reproduction(
    screen: _Screen, reproduction: Reproduction, worst: Comparison, verbose: bool
) -> None:
    if len(reproduction.code) > _LONGEST_SHOWN_CODE and not verbose:
        screen.wrapped("", "Its reproduction is long; --verbose shows it.", "dim")
        return
    # Neither indented nor wrapped, so that it can be pasted.
    screen.line()
    for line in reproduction.code.split("\n"):
        screen.line(Text(printable(line), "cyan"))
    for comment in words.how_to_run(reproduction, worst):
        screen.line(Text(printable(comment), "dim"))


def _print_kernels(screen: _Screen, run: Run) -> None:
    kernels = {target.device: target.answer[0] for target in run.targets if target.answer}
    if not kernels or not run.source:
        return
    screen.line()
    screen.line(
        Text(f"Read from the source of PyTorch {printable(run.source.version)}, not measured", "bold")
    )
    margin = max(map(len, kernels)) + 2
    for device, kernel in kernels.items():
        screen.node(device, kernel, run.source, margin)
        for note in run.source_notes:
            if note.device == device:
                subject = "" if note.node.name == kernel.name else f"{note.node.name} "
                screen.wrapped("", f"{subject}{note.text}:", margin=margin)
                screen.line(Text(" " * margin) + place(note.node, run.source))
    if run.parting:
        screen.node("", run.parting, run.source, 0, "The trails part after ")


class _Screen:
    def __init__(self) -> None:
        self._console = console()
        self._width = max(60, min(self._console.width, _WIDEST))
        self.label_width = self._width - _MARGIN - _FIGURES_WIDTH

    def line(self, text: Text | None = None) -> None:
        self._console.print(text or Text())

    def title(self, subject: str, verdict: str, aside: str) -> None:
        shown = printable(subject.replace("\n", "; "))
        title = Text.assemble((f"{shown}: ", "bold"), (verdict, f"bold {_STYLES.get(verdict, '')}"))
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
            name, margin = ("", _MARGIN) if margin > self._width // 2 else (target.name, margin)
            self.wrapped(name, words.about(target), "dim" if target.available else "yellow", margin)

    def wrapped(self, heading: str, text: str, style: str = "", margin: int = _MARGIN) -> None:
        for position, line in enumerate(self._lines(text, self._width - margin)):
            self.line(Text.assemble(("" if position else printable(heading)).ljust(margin), (line, style)))

    def row(self, heading: str, label: str, figures: Sequence[str], style: str) -> None:
        numbers = _FIGURES.format(*figures).lstrip()
        *above, last = list(self._lines(label, self._width - _MARGIN)) or [""]
        if len(last) + len(numbers) + 2 > self._width - _MARGIN:
            above, last = [*above, last], ""
        for position, line in enumerate((*above, last)):
            text = Text(("" if position else heading).ljust(_MARGIN) + line)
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
        yield from textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
