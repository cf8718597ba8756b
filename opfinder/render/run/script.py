"""A script's check on the terminal: one screen, with the culprit first."""

from __future__ import annotations

from rich.text import Text

from opfinder.render.run import script_wording as words
from opfinder.render.run.screen import MARGIN, STYLES, Screen
from opfinder.render.run.wording import commands_of, counted
from opfinder.render.views import ViewOptions
from opfinder.scripts.results import ScriptRun, Site

_MOST_SHOWN = 3  # of the further findings, the layers and the reasons
_LONGEST_SHOWN_CODE = 900


def script_lines(run: ScriptRun, options: ViewOptions) -> list[Text]:
    """The verdict, the culprit, the first difference, the next findings, and what was not checked."""
    screen = Screen(options.width)
    most = None if options.everything else _MOST_SHOWN
    screen.title(run.script, words.headline(run), (), words.amount(run), STYLES.get(run.verdict, ""))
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
        screen.wrapped(heading, f"{words.summary(site)}: {words.KINDS[site.kind]}.")
        if options.everything or not run.culprit:
            screen.wrapped("", site.text, "dim", MARGIN + 2)
    reasons = list(words.unchecked_lines(run))
    if reasons:
        screen.wrapped("Unchecked", f"{counted(run.unchecked, 'call')}: {'; '.join(reasons[:most])}", "dim")
    if most and max(len(others), len(reasons)) > most:
        screen.line(Text("--verbose shows every finding and reason.", "dim"))
    while not screen.lines[-1].plain:
        screen.lines.pop()
    return screen.lines


def _add_culprit(screen: Screen, site: Site, run: ScriptRun, verbose: bool) -> None:
    screen.line()
    screen.wrapped("Culprit", f"{site.op} {words.KINDS[site.kind]}", "bold red")
    screen.wrapped("Module", f"{words.module_name(site)}; {words.when(site)}")
    screen.wrapped("Line", words.line_of(site), "cyan")
    screen.wrapped("", site.source_line or "")
    screen.wrapped("", words.library_line(site) and f"by way of {words.library_line(site)}", "dim")
    screen.wrapped("Error", site.text)
    screen.wrapped("Cause", " ".join(cause.text for cause in site.causes))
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
