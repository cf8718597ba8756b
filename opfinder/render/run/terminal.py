"""A run on the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from opfinder.kernels.results import (
    ULP_BINS,
    Comparison,
    Finding,
    Reproduction,
    Run,
)
from opfinder.model import Source
from opfinder.render.run import wording as words
from opfinder.render.run.screen import FIGURE_HEADINGS, MARGIN, STYLES, Screen, figures
from opfinder.render.terminal import place, printable

_ROWS_PER_AXIS = 2
_LONGEST_SHOWN_CODE = 1200


def print_run(run: Run, verbose: bool = False) -> None:
    screen = Screen()
    screen.title(run.op, words.headline(run), f"{', '.join(run.dtypes)}, {words.counted(run.cases, 'case')}")
    screen.wrapped("", words.reassurance(run) or "", margin=0)
    screen.targets(run.targets)
    for line, is_grave in words.failures(run):
        screen.wrapped("", line, "red" if is_grave else "yellow", margin=0)
    for remark in words.remarks(run):
        screen.wrapped("", remark, margin=0)
    hidden = _print_axes(screen, run, verbose) if run.comparisons else 0
    explained = [finding for finding in run.findings if finding.reproduction]
    if verbose or not explained:
        screen.wrapped("tried", words.calls(run))
    for finding in explained if verbose else explained[:1]:
        _print_finding(screen, finding, run.source, "Finding" if verbose else "Worst", verbose)
    _print_kernels(screen, run)
    if not verbose and (hidden or len(explained) > 1):
        screen.line()
        screen.line(Text("--verbose shows every finding, with its cause and reproduction.", "dim"))


def _print_axes(screen: Screen, run: Run, verbose: bool) -> int:
    """Returns how many findings it left out."""
    screen.line()
    if run.findings:
        screen.row("", "", FIGURE_HEADINGS, "dim")
    hidden = 0
    for axis in run.verdicts:
        found = words.rows(run, axis)
        shown = found if verbose else _first_rows(found, run)
        hidden += len(found) - len(shown)
        if not found:
            screen.wrapped(axis, words.quiet_axis(run, axis), STYLES.get(run.verdicts[axis], "dim"))
        for position, finding in enumerate(shown):
            _print_row(screen, "" if position else axis, finding, run)
    return hidden


def _first_rows(found: Sequence[Finding], run: Run) -> Sequence[Finding]:
    """With several dtypes, the gravest of each; else the gravest, and an everyday one beside them."""
    if len(run.dtypes) > 1:
        return list({finding.worst.dtype: finding for finding in reversed(found)}.values())[::-1]
    everyday = [finding for finding in found if finding.worst.ordinary]
    if everyday and found[0].worst.axis == "reference":
        return everyday[: len(run.targets)]
    rows = [finding for finding in found if not any(_covers(other, finding) for other in everyday)]
    rows = rows[:_ROWS_PER_AXIS]
    return rows if not everyday or everyday[0] in rows else [rows[0], everyday[0]]


def _covers(everyday: Finding, special: Finding) -> bool:
    """Whether special values add nothing to what ordinary ones show."""
    a, b = everyday.worst, special.worst
    return not b.ordinary and not b.nonfinite and (a.output, a.verdict) == (b.output, b.verdict)


def _print_row(screen: Screen, heading: str, finding: Finding, run: Run) -> None:
    c = finding.worst
    has_other_calls = any(other.code != c.code for other in run.comparisons)
    ran = {other.target for other in run.comparisons if other.axis == c.axis}
    only_some = c.axis not in ("target", "reference") and len(finding.targets) < len(ran)
    details = [
        *[c.output] * bool(c.output),
        *[c.dtype] * (len(run.dtypes) > 1),
        *[c.code] * (has_other_calls and c.axis != "spelling"),
        *[c.case] * (not c.ordinary),
        *[f"on {', '.join(finding.targets)}"] * only_some,
        *words.oddities(c),
        *words.cause_summary(finding),
    ]
    label = f"{words.sides(c)}: {'; '.join(details)}" if details else words.sides(c)
    fits = len(label) <= screen.label_width and not finding.causes
    screen.row(heading, label if fits else words.sides(c), figures(c), STYLES[c.verdict])
    if details and not fits:
        screen.wrapped("", "; ".join(details), "dim", margin=MARGIN + 2)


def _print_finding(
    screen: Screen, finding: Finding, source: Source | None, heading: str, verbose: bool
) -> None:
    worst = finding.worst
    screen.line()
    screen.wrapped(heading, f"{words.sides(worst)}; {words.circumstances(worst)}")
    if words.has_ulps(worst) and worst.max_ulp:
        bins = zip(ULP_BINS, worst.histogram, strict=True)
        screen.wrapped("ULP", ", ".join(f"{count:,} at {name}" for name, count in bins if count))
    if nearer := words.nearer(worst):
        screen.wrapped("Nearer", f"to the reference: {nearer}")
    screen.wrapped("Cause", " ".join(cause.text for cause in finding.causes) or words.UNKNOWN_CAUSE)
    for cause in finding.causes:
        if cause.node and source:
            screen.node("", cause.node, source, MARGIN)
    if operators := "; ".join(words.operators(finding)):
        screen.wrapped("Ran", operators)
    if finding.reproduction:
        _print_reproduction(screen, finding.reproduction, worst, verbose)


def _print_reproduction(screen: Screen, reproduction: Reproduction, worst: Comparison, verbose: bool) -> None:
    if len(reproduction.code) > _LONGEST_SHOWN_CODE and not verbose:
        screen.wrapped("", "Its reproduction is long; --verbose shows it.", "dim")
        return
    # Neither indented nor wrapped, so that it can be pasted.
    screen.line()
    for line in reproduction.code.split("\n"):
        screen.line(Text(printable(line), "cyan"))
    for comment in words.how_to_run(reproduction, worst):
        screen.line(Text(printable(comment), "dim"))


def _print_kernels(screen: Screen, run: Run) -> None:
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
