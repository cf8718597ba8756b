"""Adds to a judgement what the logs do not hold: source lines, kernels and a reproduction."""

from __future__ import annotations

import linecache
import os
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from opfinder.api import Finder
from opfinder.aten.names import OpName
from opfinder.runtime.kernel_links import KernelLinks
from opfinder.runtime.places import CallSite, Operand
from opfinder.scripts import explaining
from opfinder.scripts.judge.findings import Finding
from opfinder.scripts.judge.verdict import Judgement
from opfinder.scripts.request import ProbeRequest
from opfinder.scripts.results import ScriptRun, Site

PlacedT = TypeVar("PlacedT", bound="CallSite | Operand")

_MOST_LINKED = 10  # findings whose kernels are looked up
_NO_KERNELS = ("triton", "higher_order")


def conclude(
    judgement: Judgement,
    finder: Finder,
    request: ProbeRequest | None = None,
    *,
    explain: bool = True,
    save_inputs: Path | None = None,
) -> ScriptRun:
    """The whole result.

    Without a `request`, whose scratch folder has the inputs, there is no reproduction.
    """
    run, findings = judgement
    locator = _Locator(run, finder)
    sites = [locator.located(one, position < _MOST_LINKED) for position, one in enumerate(findings)]
    notes = run.notes
    kept = findings[0].inputs if run.culprit and request else None
    evidence = next(iter(request.evidence_file(*kept).receive()), None) if request and kept else None
    if save_inputs and evidence:
        explaining.save_inputs(evidence, save_inputs)
    elif save_inputs:
        notes += (f"No culprit's inputs were kept, so {save_inputs} was not written.",)
    was_interrupted = run.ending is not None and run.ending.kind == "interrupt"
    if request and evidence and explain and not findings[0].is_arithmetic and not was_interrupted:
        sites[0] = explaining.explained(sites[0], evidence, request.options, finder, save_inputs)
    problems = [*run.gaps, *([run.ending.message] if run.ending else [])]
    culprit = sites[0] if run.culprit else None
    if culprit:
        problems.insert(0, f"{culprit.op} at {culprit.path}:{culprit.line} is to blame ({culprit.kind})")
    first = run.first_difference
    return replace(
        run,
        culprit=culprit,
        findings=tuple(sites),
        first_difference=first and locator.with_kernels(locator.with_line(first)),
        notes=notes,
        problems=tuple(problems),
        source=finder.source,
    )


class _Locator:
    def __init__(self, run: ScriptRun, finder: Finder) -> None:
        self._script = run.script
        self._links = KernelLinks(finder)
        self._devices = {target.name: target.device for target in run.targets}

    def located(self, finding: Finding, with_links: bool) -> Site:
        site = self.with_line(finding.site)
        if with_links and site.rule:
            return replace(site, check=self._links.check_behind(site.rule, site.op))
        return self.with_kernels(site) if with_links and not finding.is_arithmetic else site

    def with_line(self, site: Site) -> Site:
        linecache.checkcache(site.path)
        return replace(
            self._shown(site),
            source_line=linecache.getline(site.path or "", site.line or 0).strip() or None,
            spread=tuple(map(self._shown, site.spread)),
            operands=tuple(
                replace(self._shown(one), inherited_path=self._path(one.inherited_path))
                for one in site.operands
            ),
        )

    def with_kernels(self, site: Site) -> Site:
        if "::" not in site.op or site.is_compiled or site.op.startswith(_NO_KERNELS):
            return site
        device = self._devices.get(site.target or "", site.device)
        return replace(site, answer=self._links.kernels(OpName.parse(site.op), device) or ())

    def _shown(self, placed: PlacedT) -> PlacedT:
        return replace(placed, path=self._path(placed.path))

    def _path(self, path: str | None) -> str | None:
        """A path for a report: the script as the user named it, and others relative if they can be."""
        if path is None or not os.path.isabs(path):
            return path
        if os.path.abspath(path) == os.path.abspath(self._script):
            return self._script
        return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
