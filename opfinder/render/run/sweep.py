"""A sweep on the terminal."""

from __future__ import annotations

from rich.text import Text

from opfinder.kernels.results import Sweep, SweepEntry
from opfinder.render.run import wording as words
from opfinder.render.run.screen import FIGURE_HEADINGS, MARGIN, STYLES, Screen, figures
from opfinder.render.terminal import printable

_SWEEP_ROWS = 8
_ORIGINS = {"opinfo": "OpInfo", "schema": "Others"}


def print_sweep(sweep: Sweep, verbose: bool = False) -> None:
    screen = Screen()
    ran = sum(sweep.verdicts.values())
    screen.title(
        words.swept(sweep), sweep.verdict, f"{', '.join(sweep.dtypes)}, {words.counted(ran, 'operator')}"
    )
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
        screen.row("", "", FIGURE_HEADINGS, "dim")
    for entry in notable if verbose else notable[:_SWEEP_ROWS]:
        _print_entry(screen, entry)
    for entry in sweep.entries if verbose else ():
        if entry.skipped:
            screen.wrapped("not run", f"{entry.op}: {entry.detail or entry.skipped}", "dim")
    if notable:
        screen.line()
        more = "" if verbose or len(notable) <= _SWEEP_ROWS else f"--verbose lists all {len(notable):,}. "
        screen.wrapped("", more + "For a cause and a reproduction:", "dim", margin=0)
        screen.line(Text("  " + printable(words.rerun(sweep, notable[0]))))


def _print_entry(screen: Screen, entry: SweepEntry) -> None:
    if entry.failure:
        screen.wrapped(entry.failure.kind, f"{entry.op}: {words.failed(entry.failure)}", "red")
    if worst := entry.worst:
        screen.row(worst.axis, entry.op, figures(worst), STYLES[worst.verdict])
        details = [
            *words.oddities(worst),
            words.sides(worst),
            *[worst.output] * bool(worst.output),
            worst.case,
        ]
        screen.wrapped("", "; ".join(details), "dim", margin=MARGIN + 2)
