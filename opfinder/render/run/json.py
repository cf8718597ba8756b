"""The JSON contract for runs and sweeps. Fields may be added, never renamed."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from opfinder.kernels.results import (
    ULP_BINS,
    Cause,
    Comparison,
    Failure,
    Finding,
    Run,
    Sweep,
    SweepEntry,
    TargetReport,
)
from opfinder.render.json import node_json, source_json
from opfinder.scripts.results import ScriptRun, Site


def run_json(run: Run) -> dict[str, Any]:
    """A run as the object that `--json` prints."""
    return {
        "op": run.op,
        "verdict": run.verdict,
        "ordinary_verdict": run.ordinary_verdict,
        "verdicts": dict(run.verdicts),
        "gaps": run.gaps,
        "problems": run.problems,
        "dtypes": run.dtypes,
        "seed": run.seed,
        "tolerance": run.tolerance,
        "cases": run.cases,
        "cases_by_target": run.cases_by_target,
        "refused": run.refused,
        "calls": run.calls,
        "source": run.source and source_json(run.source),
        "targets": [_target(target) for target in run.targets],
        "parting": run.parting and node_json(run.parting),
        "source_notes": [
            {**vars(note), "node": node_json(note.node), "measured": False} for note in run.source_notes
        ],
        "findings": [_finding(finding) for finding in run.findings],
        "failures": [_failure(failure) for failure in run.failures],
        "random": run.random,
        "seeded": [_comparison(comparison) for comparison in run.seeded],
        "uninitialised": run.uninitialised,
        "all_nan": run.all_nan,
        "reference_flaw": run.reference_flaw,
        "thorough": run.thorough,
        "comparisons": [_comparison(comparison) for comparison in run.comparisons],
    }


def sweep_json(sweep: Sweep) -> dict[str, Any]:
    """A sweep as the object that `--json` prints."""
    return {
        **vars(sweep),
        "targets": [_target(target) for target in sweep.targets],
        "entries": [_entry(entry) for entry in sweep.entries],
    }


def script_json(run: ScriptRun) -> dict[str, Any]:
    """A script's check as the object that `--json` prints."""
    return {
        "script": run.script,
        "verdict": run.verdict,
        **vars(run),
        "targets": [_target(target) for target in run.targets],
        "unchecked": run.unchecked,
        "first_difference": run.first_difference and _site(run.first_difference),
        "culprit": run.culprit and _site(run.culprit),
        "findings": [_site(site) for site in run.findings],
        "processes": [asdict(process) for process in run.processes],
        "layers": [asdict(layer) for layer in run.layers],
        "ending": run.ending and asdict(run.ending),
        "source": run.source and source_json(run.source),
    }


def _site(site: Site) -> dict[str, Any]:
    return {
        "op": site.op,
        **vars(site),
        "operands": [asdict(operand) for operand in site.operands],
        "check": site.check and node_json(site.check),
        "remedy": site.remedy and asdict(site.remedy),
        "spread": [asdict(call) for call in site.spread],
        "answer": [node_json(node) for node in site.answer],
        "causes": [_cause(cause) for cause in site.causes],
        "reproduction": site.reproduction and asdict(site.reproduction),
    }


def _cause(cause: Cause) -> dict[str, Any]:
    return {**vars(cause), "node": cause.node and node_json(cause.node)}


def _entry(entry: SweepEntry) -> dict[str, Any]:
    worst, failure = entry.worst, entry.failure
    return {**vars(entry), "worst": worst and _comparison(worst), "failure": failure and _failure(failure)}


def _failure(failure: Failure) -> dict[str, Any]:
    return {**vars(failure), "raised": failure.raised and node_json(failure.raised)}


def _target(target: TargetReport) -> dict[str, Any]:
    return {
        "name": target.name,
        "device": target.device,
        "available": target.available,
        **(asdict(target.environment) if target.environment else {"reason": target.reason}),
        "saved": target.saved,
        "answer": [node_json(node) for node in target.answer],
    }


def _comparison(comparison: Comparison) -> dict[str, Any]:
    leading = {name: getattr(comparison, name) for name in ("axis", "a", "b", "case", "dtype", "verdict")}
    histogram = {name: count for name, count in zip(ULP_BINS, comparison.histogram, strict=False) if count}
    return {**leading, **vars(comparison), "histogram": histogram}


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "worst": _comparison(finding.worst),
        "count": finding.count,
        "targets": finding.targets,
        "causes": [_cause(cause) for cause in finding.causes],
        "operators": finding.operators,
        "reproduction": finding.reproduction and asdict(finding.reproduction),
    }
