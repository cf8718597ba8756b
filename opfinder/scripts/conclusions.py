"""Completes what a worker observed: the verdict, the lines of code, the kernels and the culprit's cause."""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opfinder.api import Finder
from opfinder.aten.names import OpName
from opfinder.kernels.measuring.judgement import missing_targets
from opfinder.kernels.results import TargetReport, Verdict
from opfinder.runtime.kernel_links import KernelLinks
from opfinder.runtime.protocol import Greeting, Unavailable
from opfinder.runtime.targets import Target
from opfinder.scripts.explaining import explained
from opfinder.scripts.options import CheckOptions
from opfinder.scripts.protocol import Greeted, Snapshot
from opfinder.scripts.results import Ending, Observations, ScriptRun, Site

_MOST_LINKED = 10  # findings whose kernels are looked up


def target_reports(options: CheckOptions, greeted: Greeted) -> list[TargetReport]:
    """The targets in the order in which the user named them."""

    def report(target: Target, greeting: Greeting | None) -> TargetReport:
        assert greeting
        if isinstance(greeting, Unavailable):
            return TargetReport(target.name, target.settings.device_type, None, reason=greeting.reason)
        return TargetReport(target.name, target.settings.device_type, target.settings.reported(greeting))

    return [report(one, greeted.host if one is options.host else greeted.other) for one in options.targets]


def conclude(
    snapshot: Snapshot,
    *,
    script: str,
    options: CheckOptions,
    targets: Sequence[TargetReport],
    finder: Finder,
    arguments: tuple[str, ...] = (),
    ending: Ending | None = None,
    save_inputs: Path | None = None,
) -> ScriptRun:
    """The whole result."""
    seen, links = snapshot.observations, KernelLinks(finder)
    devices = {target.name: target.device for target in targets}

    def located(site: Site, with_kernels: bool = True) -> Site:
        device = devices.get(site.target or "", site.device)
        has_eager_kernel = "::" in site.op and not site.is_compiled
        kernels = links.kernels(OpName.parse(site.op), device) if with_kernels and has_eager_kernel else None
        return replace(
            site,
            path=site.path and _shown_path(site.path, script),
            source_line=linecache.getline(site.path or "", site.line or 0).strip() or None,
            answer=kernels or (),
        )

    findings = [located(site, position < _MOST_LINKED) for position, site in enumerate(seen.findings)]
    notes = list(seen.notes)
    was_interrupted = ending is not None and ending.kind == "interrupt"
    if seen.culprit and snapshot.evidence and not was_interrupted:
        findings[0] = explained(findings[0], snapshot.evidence, options, finder, save_inputs)
    elif save_inputs:
        notes.append(f"No culprit's inputs were kept, so {save_inputs} was not written.")
    gaps = list(seen.gaps)
    expects_other = sum(target.available for target in targets) > 1
    if expects_other and not seen.compared and not gaps and not seen.culprit:
        gaps.append("no call could be compared between the targets")
    completed = replace(
        seen,
        culprit=findings[0] if seen.culprit else None,
        findings=tuple(findings),
        first_difference=seen.first_difference and located(seen.first_difference),
        notes=tuple(notes),
        gaps=tuple(gaps),
    )
    problems = [*missing_targets(targets, chosen=True), *gaps, *([ending.message] if ending else [])]
    if culprit := completed.culprit:
        problems.insert(0, f"{culprit.op} at {culprit.path}:{culprit.line} is to blame ({culprit.kind})")
    return ScriptRun(
        **vars(completed),
        script=script,
        arguments=arguments,
        targets=tuple(targets),
        verdict=_verdict(completed, options, expects_other),
        problems=tuple(problems),
        ending=ending,
        source=finder.source,
    )


def _verdict(seen: Observations, options: CheckOptions, has_other: bool) -> Verdict:
    if seen.culprit:
        return "beyond tolerance"
    if seen.gaps or (not has_other and (options.nan_only or options.other)):
        return "not compared"
    return "identical" if has_other and not seen.first_difference else "within rounding"


def _shown_path(path: str, script: str) -> str:
    """The script as the user named it, and any other file below the working directory relative to that."""
    if path == os.path.abspath(script):
        return script
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
