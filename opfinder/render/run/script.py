"""A script's check on the terminal: one screen, with the culprit first."""

from __future__ import annotations

from rich.text import Text

from opfinder.render.operands import operand_rows
from opfinder.render.run import script_wording as words
from opfinder.render.run.screen import MARGIN, STYLES, Screen
from opfinder.render.run.wording import commands_of
from opfinder.render.views import ViewOptions
from opfinder.scripts.results import ScriptRun, Site

_MOST_SHOWN = 3  # of the further findings, the layers and the reasons
_LONGEST_SHOWN_CODE = 900


def script_lines(run: ScriptRun, options: ViewOptions) -> list[Text]:
    """The verdict, the culprit, the first difference, the next findings, and what was not checked."""
    screen = Screen(options.width)
    most = None if options.everything else _MOST_SHOWN
    screen.title(
        run.script,
        words.headline(run),
        (),
        words.amount(run),
        STYLES.get(run.verdict, "yellow" if run.problems else ""),
    )
    screen.targets(run.targets)
    for remark in words.remarks(run):
        screen.wrapped("", remark, "yellow", margin=0)
    if run.culprit:
        _add_culprit(screen, run.culprit, run, options.everything)
    screen.line()
    screen.wrapped("First diff", words.first_difference(run))
    screen.wrapped("Results", words.result_error(run))
    if layers := words.layers_by_share(run)[:most]:
        shares = ", ".join(f"{words.module_name(layer)} {layer.share:.0%}" for layer in layers)
        screen.wrapped("", f"Estimated parts of that: {shares}.")
    others = run.findings[1:] if run.culprit else run.findings
    for position, site in enumerate(others[:most]):
        heading = "" if position else "Next" if run.culprit else "Suspect"
        screen.wrapped(heading, f"{words.summary(site)}: {site.charge}.")
        if options.everything or not run.culprit:
            screen.wrapped("", site.text, "dim", MARGIN + 2)
    reasons = words.unchecked_lines(run, with_draws=options.everything)
    if reasons:
        screen.wrapped("Unchecked", "; ".join(reasons[:most]), "dim")
    if most and max(len(others), len(reasons)) > most:
        screen.line(Text("--verbose shows every finding and reason.", "dim"))
    while not screen.lines[-1].plain:
        screen.lines.pop()
    return screen.lines


def _add_culprit(screen: Screen, site: Site, run: ScriptRun, verbose: bool) -> None:
    screen.line()
    screen.wrapped("Culprit", f"{site.op} {site.charge}", "bold red")
    screen.wrapped("Module", f"{words.module_name(site)}; {words.when(site)}")
    screen.wrapped("Line", words.line_of(site), "cyan")
    screen.wrapped("", site.source_line or "")
    screen.wrapped("", words.library_line(site) and f"by way of {words.library_line(site)}", "dim")
    rows = operand_rows(site.operands)
    for row in rows:
        kind = row.kind.ljust(max(len(one.kind) for one in rows) + 2)
        if row.origin:
            screen.wrapped(row.label.ljust(MARGIN) + kind, row.origin, margin=MARGIN + len(kind))
        else:
            screen.wrapped(row.label, row.kind)
    screen.wrapped("Error", site.text)
    screen.wrapped("Rule", site.rule or "")
    if site.check and run.source:
        screen.node("Check", site.check, run.source, MARGIN)
    screen.wrapped("Cause", " ".join(cause.text for cause in site.causes))
    screen.wrapped("Remedy", words.remedy(site.remedy) if site.remedy else "", "green")
    if site.fused_kernel:
        screen.wrapped("Kernel", words.fused_kernel(site))
    elif site.answer and run.source:
        screen.node("Kernel", site.answer[0], run.source, MARGIN)
    if not site.reproduction:
        return
    if len(site.reproduction.code) > _LONGEST_SHOWN_CODE and not verbose:
        screen.wrapped("", "Its reproduction is long; --verbose shows it.", "dim")
        return
    screen.code(site.reproduction.code, [*commands_of(site.reproduction), words.inputs_hint(site)])
