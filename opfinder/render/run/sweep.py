"""A sweep on the terminal."""

from __future__ import annotations

from rich.text import Text

from opfinder.kernels.results import Sweep, SweepEntry
from opfinder.render.run import wording as words
from opfinder.render.run.screen import FIGURE_HEADINGS, MARGIN, STYLES, Screen, figures
from opfinder.render.terminal import printable
from opfinder.render.views import ViewOptions

_SWEEP_ROWS = 8
_ORIGINS = {"opinfo": "OpInfo", "schema": "Others"}


def sweep_lines(sweep: Sweep, options: ViewOptions) -> list[Text]:
    """The counts, the gravest entries, and the command that looks into the first."""
    screen = Screen(options.width)
    screen.title(
        words.sweep_subject(sweep),
        words.qualified(sweep),
        sweep.dtypes,
        words.operators_swept(sweep),
        STYLES.get(words.tone(sweep), ""),
    )
    screen.targets(sweep.targets)
    screen.line()
    _add_counts(screen, sweep)
    notable = [entry for entry in sweep.entries if entry.worst or entry.failure]
    shown = notable if options.everything else notable[:_SWEEP_ROWS]
    if notable:
        screen.line()
        screen.row("", "", FIGURE_HEADINGS, "dim")
    for entry in shown:
        _add_entry(screen, entry)
    for entry in sweep.entries:
        if entry.skipped and options.everything:
            screen.wrapped("not run", f"{entry.op}: {entry.detail or entry.skipped}", "dim")
        elif entry.gaps and options.everything:
            screen.wrapped("left out", f"{entry.op}: {', '.join(entry.gaps)}", "dim")
    if notable:
        screen.line()
        more = f"--verbose lists all {len(notable):,}. " if len(shown) < len(notable) else ""
        screen.wrapped("", more + "For a cause and a reproduction:", "dim", margin=0)
        screen.line(Text("  " + printable(words.rerun_command(sweep, notable[0]))))
    return screen.lines


def _add_counts(screen: Screen, sweep: Sweep) -> None:
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in sweep.verdicts.items())
    screen.wrapped("Verdicts", verdicts or "none")
    for origin, counts in sweep.counts.items():
        if counts:
            skipped = [f"{count} {reason}" for reason, count in counts.items() if reason != "ran"]
            rest = f"; not run: {', '.join(skipped)}" if skipped else ""
            screen.wrapped(_ORIGINS[origin], f"ran {counts.get('ran', 0)} of {sum(counts.values())}{rest}")


def _add_entry(screen: Screen, entry: SweepEntry) -> None:
    if entry.failure:
        screen.wrapped(entry.failure.kind, f"{entry.op}: {words.failure_text(entry.failure)}", "red")
    if worst := entry.worst:
        screen.row(worst.axis, entry.op, figures(worst), STYLES[worst.verdict])
        details = [*words.oddities(worst), words.sides(worst), worst.output, worst.case]
        screen.wrapped("", "; ".join(filter(None, details)), "dim", margin=MARGIN + 2)
