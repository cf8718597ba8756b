"""A run or a sweep as one self-contained page: no script, and nothing loaded from elsewhere."""

from __future__ import annotations

import re

from opfinder import __version__
from opfinder.kernels.results import Run, Sweep
from opfinder.model import Node, Source
from opfinder.render.operands import operand_rows
from opfinder.render.run import script_wording, wording
from opfinder.render.run.depth_plot import depth_plot
from opfinder.render.run.growth_plot import growth_plot
from opfinder.render.run.plots import plots_of
from opfinder.render.terminal import printable
from opfinder.render.where.wording import written_place
from opfinder.scripts.results import ScriptRun

_CODE_SPAN = re.compile(r"`([^`]+)`")


def run_page(run: Run) -> str:
    """The HTML report of a run."""
    findings = [finding for axis in run.verdicts for finding in wording.findings_of(run, axis)]
    # Only a finding that was looked into has an article for its row to link to.
    rows = [
        (finding, f"finding-{number}" if finding.reproduction else "")
        for number, finding in enumerate(findings)
    ]
    kernels = wording.kernels_by_heading(run)
    return _fill("run.html", run=run, rows=rows, kernels=kernels)


def sweep_page(sweep: Sweep) -> str:
    """The HTML report of a sweep."""
    return _fill("sweep.html", sweep=sweep)


def script_page(run: ScriptRun) -> str:
    """The HTML report of a script's check."""
    return _fill(
        "script.html",
        run=run,
        script_words=script_wording,
        plot=depth_plot(run),
        growth_plot=growth_plot,
        operand_rows=operand_rows,
    )


def page_of(result: Run | Sweep | ScriptRun) -> str:
    """The HTML report of any result."""
    if isinstance(result, ScriptRun):
        return script_page(result)
    return run_page(result) if isinstance(result, Run) else sweep_page(result)


def _fill(template: str, **values: object) -> str:
    import jinja2  # slow to import, and most runs write no page

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(thousands="{:,}".format, split_code_spans=_CODE_SPAN.split)
    environment.globals.update(
        words=wording, version=__version__, plots_of=plots_of, url_of=_url_of, written_place=written_place
    )
    return printable(environment.get_template(template).render(values))


def _url_of(node: Node, source: Source | None) -> str | None:
    """A permalink where there is one, since the page is made to be sent to someone."""
    if node.url or not source or not node.path:
        return node.url
    local = node.file or source.local_file(node.path)
    return local.as_uri() if local else None
