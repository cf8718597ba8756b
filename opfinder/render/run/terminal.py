"""A run on the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from opfinder.kernels.axes import AXES
from opfinder.kernels.results import ULP_BINS, Comparison, Finding, Reproduction, Run
from opfinder.model import Source
from opfinder.render.run import wording as words
from opfinder.render.run.screen import FIGURE_HEADINGS, MARGIN, STYLES, Screen, figures
from opfinder.render.terminal import legend, place
from opfinder.render.views import ViewOptions

_ROWS_PER_AXIS = 2
_LONGEST_SHOWN_CODE = 1200


def run_lines(run: Run, options: ViewOptions) -> list[Text]:
    """The verdict, the table of findings, the worst one in full, and the kernels."""
    screen, verbose = Screen(options.width), options.everything
    screen.title(
        run.op,
        words.headline(run),
        run.dtypes,
        words.counted(run.cases, "case"),
        STYLES.get(words.tone(run), ""),
    )
    screen.wrapped("", words.verdict_on_ordinary_inputs(run), margin=0)
    screen.targets(run.targets)
    for failure in words.failure_lines(run):
        screen.wrapped("", failure.text, "red" if failure.targets_disagree else "yellow", margin=0)
        if failure.raised and run.source:
            screen.node("", failure.raised, run.source, 0, "  raised by ")
    for remark in words.exclusions(run):
        screen.wrapped("", remark, margin=0)
    has_axes = run.comparisons or (run.cases and not run.random and not run.uninitialised)
    hidden = _add_axes(screen, run, verbose) if has_axes else 0
    explained = [finding for finding in run.findings if finding.reproduction]
    if verbose or not explained:
        screen.wrapped("tried", words.calls_tried(run))
    for finding in explained if verbose else explained[:1]:
        _add_finding(screen, finding, run.source, "Finding" if verbose else "Worst", verbose)
    _add_kernels(screen, run)
    if not verbose and (hidden or len(explained) > 1):
        screen.line()
        screen.line(Text("--verbose shows every finding, with its cause and reproduction.", "dim"))
    return screen.lines


def _add_axes(screen: Screen, run: Run, verbose: bool) -> int:
    """Adds the table of findings, and returns how many it left out."""
    screen.line()
    if run.findings:
        screen.row("", "", FIGURE_HEADINGS, "dim")
    hidden = 0
    for axis in run.verdicts:
        found = words.findings_of(run, axis)
        shown = found if verbose else _first_rows(found, run)
        hidden += len(found) - len(shown)
        if not found:
            screen.wrapped(axis, words.without_findings(run, axis), STYLES.get(run.verdicts[axis], "dim"))
        for position, finding in enumerate(shown):
            _add_row(screen, "" if position else axis, finding, run)
    return hidden


def _first_rows(found: Sequence[Finding], run: Run) -> Sequence[Finding]:
    """With several dtypes, the gravest of each; else the gravest, and one on ordinary inputs."""
    if len(run.dtypes) > 1:
        return list({finding.worst.dtype: finding for finding in reversed(found)}.values())[::-1]
    ordinary = [finding for finding in found if finding.worst.ordinary]
    if ordinary and AXES[found[0].worst.axis].measures_accuracy:
        return ordinary[: len(run.targets)]
    rows = [finding for finding in found if not any(_covers(other, finding) for other in ordinary)]
    rows = rows[:_ROWS_PER_AXIS]
    return rows if not ordinary or ordinary[0] in rows else [rows[0], ordinary[0]]


def _covers(ordinary: Finding, special: Finding) -> bool:
    """Whether special values add nothing to what ordinary ones show."""
    a, b = ordinary.worst, special.worst
    return not b.ordinary and not b.nonfinite and (a.output, a.verdict) == (b.output, b.verdict)


def _add_row(screen: Screen, heading: str, finding: Finding, run: Run) -> None:
    """The details follow the sides if they fit, and else go below."""
    worst = finding.worst
    label, details = words.sides(worst), "; ".join(_details(finding, run))
    if details and not finding.causes and len(f"{label}: {details}") <= screen.label_width:
        label, details = f"{label}: {details}", ""
    screen.row(heading, label, figures(worst), STYLES[worst.verdict])
    screen.wrapped("", details, "dim", margin=MARGIN + 2)


def _details(finding: Finding, run: Run) -> Iterator[str]:
    """What tells a finding from the rest of its run."""
    worst = finding.worst
    if worst.output:
        yield worst.output
    if len(run.dtypes) > 1:
        yield worst.dtype
    if not words.sides_name_the_call(worst) and any(other.code != worst.code for other in run.comparisons):
        yield worst.code
    if not worst.ordinary:
        yield worst.case
    tried_on = {other.target for other in run.comparisons if other.axis == worst.axis}
    if not words.sides_name_the_target(worst) and len(finding.targets) < len(tried_on):
        yield f"on {', '.join(finding.targets)}"
    yield from words.oddities(worst)
    yield from words.cause_summary(finding)


def _add_finding(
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
    screen.wrapped("Ran", words.operators_that_differ(finding))
    if finding.reproduction:
        _add_reproduction(screen, finding.reproduction, worst, verbose)


def _add_reproduction(screen: Screen, reproduction: Reproduction, worst: Comparison, verbose: bool) -> None:
    if len(reproduction.code) > _LONGEST_SHOWN_CODE and not verbose:
        screen.wrapped("", "Its reproduction is long; --verbose shows it.", "dim")
        return
    screen.code(reproduction.code, words.how_to_run(reproduction, worst))


def _add_kernels(screen: Screen, run: Run) -> None:
    kernels = {heading: nodes[0] for heading, nodes in words.kernels_by_heading(run).items()}
    if not kernels or not run.source:
        return
    screen.line()
    screen.wrapped(
        "", f"Read from the source of PyTorch {run.source.version}, not measured", "bold", margin=0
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
    screen.wrapped("", legend(run.source).strip(), "dim", margin=0)
