"""Puts the judges' findings together into the result of a job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from opfinder.kernels.results import TargetReport
from opfinder.runtime.protocol import Environment
from opfinder.runtime.targets import Target
from opfinder.scripts.judge.coverage import gaps_of, unseen_of
from opfinder.scripts.judge.crashes import explain_crash
from opfinder.scripts.judge.differences import difference_findings
from opfinder.scripts.judge.findings import Finding, Gravity, ranked, site_of
from opfinder.scripts.judge.logs import LaunchLogs, ProcessLog
from opfinder.scripts.judge.mechanisms.growth import divergence
from opfinder.scripts.judge.mechanisms.lost_updates import lost_updates
from opfinder.scripts.judge.mechanisms.wrap_around import wrap_arounds
from opfinder.scripts.judge.mechanisms.wrong_backward import wrong_backwards
from opfinder.scripts.judge.nonfinite import nonfinite_findings
from opfinder.scripts.log import Differed, Greeted, Remark, Started
from opfinder.scripts.options import CheckOptions, parse_check_options
from opfinder.scripts.results import Layer, Process, ScriptRun, ScriptVerdict, Site


class Judgement(NamedTuple):
    """A result that has no kernels or source lines yet, and the findings behind its sites."""

    run: ScriptRun
    findings: list[Finding]


def judge(launches: Sequence[LaunchLogs], saved: TargetReport | None = None) -> Judgement:
    """Judges the logs of a job. `saved` is the target of a saved run whose comparison is in those logs."""
    launch = launches[0].launch
    options = parse_check_options(launch.devices, nan_only=launch.nan_only)
    processes = [process for one in launches for process in one.processes]
    crash = explain_crash(next(filter(None, (one.launch.ending for one in launches)), None), processes)
    findings = ranked([*filter(None, [crash.finding]), *_findings(processes, options)])
    culprit = findings[0].site if findings and findings[0].gravity is not Gravity.SUSPECT else None
    targets = [*filter(None, [saved]), *(_target(target, options, processes) for target in options.targets)]
    counts = [process.counts for process in processes]
    compared = sum(one.compared for one in counts)
    gaps = [
        *(
            f"{target.name} is unavailable"
            for target in targets
            if not target.available and any(p.calls for p in processes)
        ),
        *(gap for one in launches for gap in one.launch.gaps),
        *gaps_of(launch, options, processes, has_ended_well=not crash.ending),
    ]
    if len(targets) > 1 and not compared and not gaps and not culprit and not crash.ending:
        gaps.append("no call could be compared between the targets")
    remarks = (
        remark.text for process in processes for remark in process.all(Remark) if remark.kind == "note"
    )
    gradient_error = _largest(one.gradient_error for one in counts)
    first_difference = min(_differences(processes), key=lambda site: (site.step, site.call), default=None)
    run = ScriptRun(
        script=launch.script,
        arguments=launch.arguments,
        verdict="incomplete",
        targets=tuple(targets),
        processes=tuple(_processes(processes)),
        calls=sum(process.calls for process in processes),
        compared=compared,
        steps=max((process.steps for process in processes), default=0),
        operators=dict(sum((Counter(one.operators) for one in counts), Counter[str]()).most_common()),
        dtypes=_dtypes(processes),
        unseen=_unique([*unseen_of(processes), *(gap for one in launches for gap in one.launch.gaps)]),
        unchecked_reasons=dict(sum((Counter(one.unchecked) for one in counts), Counter[str]()).most_common()),
        first_difference=first_difference,
        culprit=culprit,
        findings=tuple(finding.site for finding in findings),
        layers=_layers(processes),
        result_error=_largest([gradient_error, *(one.result_error for one in counts)]),
        gradient_error=gradient_error,
        notes=_unique([*filter(None, [crash.note]), *launch.notes, *remarks]),
        gaps=_unique(gaps),
        ending=crash.ending,
    )
    return Judgement(replace(run, verdict=_verdict(run, options)), findings)


def _findings(processes: Sequence[ProcessLog], options: CheckOptions) -> Iterator[Finding]:
    for process in processes:
        yield from nonfinite_findings(process, processes)
        yield from difference_findings(process, options.host.name)
        for mechanism in (divergence, lost_updates, wrap_arounds, wrong_backwards):
            yield from mechanism(process)


def _verdict(run: ScriptRun, options: CheckOptions) -> ScriptVerdict:
    if run.culprit:
        return "beyond tolerance"
    if run.gaps or run.ending:
        return "incomplete"
    if len(run.targets) == 1:
        return "not compared" if options.nan_only else "within rounding"
    return "within rounding" if run.first_difference else "identical"


def _target(target: Target, options: CheckOptions, processes: Sequence[ProcessLog]) -> TargetReport:
    """A target as the processes found it. One that any of them missed is unavailable."""
    greetings = [one for process in processes for one in process.all(Greeted)]
    found = [
        one.host if target is options.host else one.other
        for one in sorted(greetings, key=lambda one: one.is_loader)
    ]
    reason = next((one for one in found if isinstance(one, str)), None)
    environment = next((one for one in found if isinstance(one, Environment)), None)
    if reason or not environment:
        return TargetReport(
            target.name, target.settings.device_type, None, reason=reason or "no call needed it"
        )
    return TargetReport(target.name, target.settings.device_type, target.settings.reported(environment))


def _processes(processes: Sequence[ProcessLog]) -> Iterator[Process]:
    for process in processes:
        started, greeted = process.last(Started), process.last(Greeted)
        if started and process.calls:
            yield Process(started.pid, process.rank, process.calls, bool(greeted and greeted.is_loader))


def _differences(processes: Sequence[ProcessLog]) -> Iterator[Site]:
    for process in processes:
        for record in process.all(Differed):
            yield site_of(record.site, process, text=record.text, error=record.error)


def _dtypes(processes: Sequence[ProcessLog]) -> dict[str, tuple[str, ...]]:
    dtypes: dict[str, tuple[str, ...]] = {}
    for process in processes:
        for op, names in process.counts.dtypes.items():
            dtypes[op] = tuple(sorted({*dtypes.get(op, ()), *names}))
    return dtypes


def _layers(processes: Sequence[ProcessLog]) -> tuple[Layer, ...]:
    """The layers of the process whose results differ most. Ranks run the same model."""
    counts = [process.counts for process in processes]
    return max(counts, key=lambda one: (one.result_error or 0, len(one.layers))).layers if counts else ()


def _largest(errors: Iterable[float | None]) -> float | None:
    return max((error for error in errors if error is not None), default=None)


def _unique(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))
