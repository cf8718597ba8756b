"""A run or a sweep as one self-contained page: no script, and nothing loaded from elsewhere."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape as _escape

from opfinder import __version__
from opfinder.kernels.results import Comparison, Finding, Run, Sweep, TargetReport
from opfinder.model import Node, Source
from opfinder.render.run import plots as run_plots
from opfinder.render.run import wording as words
from opfinder.render.terminal import printable

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --paper: #fff; --faint: #59636e; --rule: #d8dee4;
  --well: #f6f8fa; --accent: #0969da; --good: #1a7f37; --fair: #9a6700; --bad: #cf222e }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --paper: #0d1117; --faint: #9198a1;
  --rule: #30363d; --well: #161b22; --accent: #58a6ff; --good: #3fb950; --fair: #d29922; --bad: #ff7b72 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { margin-bottom: 0 } h2 { margin: 2rem 0 .5rem; font-size: 1.2rem } h3 { margin: 0; font-size: 1.05rem }
a { color: var(--accent) } code, pre { font: .9em ui-monospace, monospace }
pre { background: var(--well); padding: .8rem; border-radius: 6px; overflow-x: auto }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .35rem .7rem .35rem 0;
  border-bottom: 1px solid var(--rule) }
th { color: var(--faint); font-weight: 500; white-space: nowrap }
.figures { min-width: 46rem }
.figures :is(th, td):nth-last-child(-n+3) { text-align: right; white-space: nowrap }
small, footer, figcaption, dt { color: var(--faint) } small { display: block; font-size: .87rem }
.identical { color: var(--good) } .within { color: var(--fair) } .beyond { color: var(--bad) }
td > span { white-space: nowrap } footer { margin-top: 2rem; font-size: .87rem }
article { border: 1px solid var(--rule); border-radius: 8px; padding: 1rem; margin: 1rem 0 }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .2rem 1rem } dd { margin: 0 }
.plots { display: flex; flex-wrap: wrap; gap: 1rem } figure { margin: 0; flex: 0 1 28rem }
svg text { font-size: 11px; fill: var(--faint); text-anchor: middle } svg line { stroke: var(--rule) }
svg rect { fill: var(--accent) } svg circle { fill: var(--accent); opacity: .45 }
"""
_FIGURE_HEADINGS = ("Differing", "Max ULP", "Max abs")
_ORIGINS = {"opinfo": "OpInfo", "schema": "Schema only"}


def escape(text: str) -> str:
    return _escape(printable(text))


def run_page(run: Run) -> str:
    rows = [finding for axis in run.verdicts for finding in words.rows(run, axis)]
    body = [
        _title(
            run.op, words.headline(run), run.dtypes, words.counted(run.cases, "case"), run.seed, run.tolerance
        ),
        f"<p>{reassurance}</p>" if (reassurance := words.reassurance(run)) else "",
        *(f'<p class="beyond">{escape(line)}</p>' for line, _ in words.failures(run)),
        *(f"<p>{escape(remark)}</p>" for remark in words.remarks(run)),
        _targets(run.targets),
        "<h2>Measured</h2>",
        f"<p>Tried {_prose(words.calls(run))}.</p>" if run.calls else "",
        _table(("Axis", "Compared", "Verdict", *_FIGURE_HEADINGS), _axis_rows(run, rows), "figures"),
        *_kernels(run),
        "<h2>Findings</h2>" * any(finding.reproduction for finding in rows),
        *(
            _finding(number, finding, run.source)
            for number, finding in enumerate(rows)
            if finding.reproduction
        ),
    ]
    return _page(f"opfinder run {run.op}", body)


def sweep_page(sweep: Sweep) -> str:
    ran = words.counted(sum(sweep.verdicts.values()), "operator")
    coverage = [
        (_ORIGINS[origin], escape(outcome), f"{count:,}")
        for origin, counts in sweep.counts.items()
        for outcome, count in counts.items()
    ]
    failures = [(_code(e.op), escape(words.failed(e.failure))) for e in sweep.entries if e.failure]
    ranked = [
        (_code(entry.op), worst.axis, _compared(worst), _verdict(worst.verdict), *_figures(worst))
        for entry in sweep.entries
        if (worst := entry.worst)
    ]
    skipped = [(_code(e.op), escape(e.detail or e.skipped)) for e in sweep.entries if e.skipped]
    body = [
        _title(words.swept(sweep), sweep.verdict, sweep.dtypes, ran, sweep.seed, sweep.tolerance),
        f"<p>{', '.join(f'{count:,} {_verdict(verdict)}' for verdict, count in sweep.verdicts.items())}</p>",
        _targets(sweep.targets),
        "<h2>Coverage</h2>" + _table(("Operators", "Outcome", "Count"), coverage),
        "<h2>Failures</h2>" + _table(("Operator", "Failure"), failures) if failures else "",
        "<h2>Differences, the gravest first</h2>",
        "<p><code>opfinder run NAME --opinfo</code> gives a cause and a reproduction.</p>",
        _table(("Operator", "Axis", "Compared", "Verdict", *_FIGURE_HEADINGS), ranked, "figures"),
        f"<details><summary>Not run</summary>{_table(('Operator', 'Reason'), skipped)}</details>"
        if skipped
        else "",
    ]
    return _page(f"opfinder run --all {sweep.pattern}", body)


def _page(title: str, body: Iterable[str]) -> str:
    head = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>"
    )
    return "\n".join(
        [head, *filter(None, body), f"<footer>Made by opfinder {__version__}</footer>\n</html>\n"]
    )


def _title(subject: str, verdict: str, dtypes: Sequence[str], amount: str, seed: int, tolerance: str) -> str:
    facts = "; ".join(filter(None, (", ".join(dtypes), amount, f"seed {seed}", f"tolerance: {tolerance}")))
    return f"<h1>{_code(subject)}: {_verdict(verdict)}</h1><small>{escape(facts)}</small>"


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _verdict(verdict: str) -> str:
    return f'<span class="{verdict.split()[0]}">{verdict}</span>'


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], style: str = "") -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scroll"><table class="{style}"><tr>{head}</tr>\n{body}</table></div>'


def _targets(targets: Sequence[TargetReport]) -> str:
    rows = [(_code(target.name), escape(words.about(target))) for target in targets]
    return "<h2>Targets</h2>" + _table(("Target", "Environment"), rows)


def _compared(comparison: Comparison, anchor: str = "", cause: Sequence[str] = ()) -> str:
    sides = escape(words.sides(comparison))
    details = "; ".join([words.circumstances(comparison), *words.oddities(comparison), *cause])
    return (f'<a href="#{anchor}">{sides}</a>' if anchor else sides) + f"<small>{escape(details)}</small>"


def _figures(comparison: Comparison) -> tuple[str, str, str]:
    return (
        f"{comparison.differing:,} of {comparison.elements:,}",
        words.ulps(comparison),
        words.absolute(comparison),
    )


def _axis_rows(run: Run, rows: Sequence[Finding]) -> Iterator[Sequence[str]]:
    for axis, verdict in run.verdicts.items():
        found = [(number, finding) for number, finding in enumerate(rows) if finding.worst.axis == axis]
        if not found:
            yield axis, words.quiet_axis(run, axis), _verdict(verdict), "", "", ""
        for number, finding in found:
            anchor, worst = f"finding-{number}" if finding.reproduction else "", finding.worst
            yield (
                axis,
                _compared(worst, anchor, words.cause_summary(finding)),
                _verdict(worst.verdict),
                *_figures(worst),
            )


def _finding(number: int, finding: Finding, source: Source | None) -> str:
    worst, reproduction = finding.worst, finding.reproduction
    assert reproduction
    causes = [
        f"{_prose(cause.text)} {_link(cause.node, source) if cause.node else ''}" for cause in finding.causes
    ]
    facts = {
        "Cause": " ".join(causes) or words.UNKNOWN_CAUSE,
        "Nearer the reference": escape(words.nearer(worst) or ""),
        "Ran": escape("; ".join(words.operators(finding))),
        "Seen in": words.counted(finding.count, "comparison"),
    }
    listed = "".join(f"<dt>{name}</dt><dd>{text}</dd>" for name, text in facts.items() if text)
    plots = run_plots.histogram(worst.histogram) * words.has_ulps(worst) + run_plots.scatter(finding.points)
    script = "\n".join([reproduction.code, *words.how_to_run(reproduction, worst)])
    return (
        f'<article id="finding-{number}"><h3>{escape(words.sides(worst))}: {_verdict(worst.verdict)}</h3>'
        f"<small>{escape(words.circumstances(worst))}</small><dl>{listed}</dl>"
        f'<div class="plots">{plots}</div>'
        f"<pre>{escape(script)}</pre></article>"
    )


def _link(node: Node, source: Source | None) -> str:
    """A permalink where there is one, since the page is made to be sent to someone."""
    if not node.path:
        return ""
    local = source.local_file(node.path) if source else None
    url, text = node.url or (local and local.as_uri()), _code(f"{node.path}:{node.line}")
    return f'<a href="{escape(url)}">{text}</a>' if url else text


def _kernels(run: Run) -> Iterator[str]:
    answers = {target.device: target.answer for target in run.targets if target.answer}
    if not answers or not run.source:
        return
    yield f"<h2>Read from the source of PyTorch {escape(run.source.version)}, not measured</h2>"
    rows = [
        (
            "" if position else escape(device),
            _code(node.name) + " (inferred)" * node.inferred,
            _link(node, run.source),
        )
        for device, nodes in answers.items()
        for position, node in enumerate(nodes)
    ]
    yield _table(("Device", "Kernel", "Place"), rows)
    if run.parting:
        yield f"<p>The trails part after {_code(run.parting.name)}: {_link(run.parting, run.source)}</p>"
    for note in run.source_notes:
        yield f"<p>{_code(note.node.name)} {escape(note.text)}: {_link(note.node, run.source)}</p>"
