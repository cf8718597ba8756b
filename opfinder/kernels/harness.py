"""`run`: one operator or expression on every target, from the user's words to a report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.aten.names import base_name
from opfinder.errors import NotFoundError, UsageError
from opfinder.kernels.comparing import judgement
from opfinder.kernels.comparing.measure import Measurement
from opfinder.kernels.explaining.findings import findings, operators_by_device
from opfinder.kernels.explaining.trails import Trails
from opfinder.kernels.inputs.cases import Case
from opfinder.kernels.inputs.plan import Plan, plan_expression, plan_operator
from opfinder.kernels.options import Files, Names, Options, parse_options
from opfinder.kernels.programs.namespaces import homes
from opfinder.kernels.programs.subject import Subject, parse_subject
from opfinder.kernels.results import Run, TargetReport, worst_verdict
from opfinder.kernels.storage.output_file import check_outputs
from opfinder.kernels.storage.saved import Heading, SavedRun, recording
from opfinder.kernels.storage.vetting import vet
from opfinder.runtime.pool import Bench
from opfinder.runtime.targets import DEFAULT_TARGETS, GPU, parse_targets

if TYPE_CHECKING:
    from opfinder.api import Finder


def run(
    op: str | None = None,
    *,
    devices: Names | None = None,
    dtypes: Names = (),
    shapes: Sequence[str | Sequence[int]] = (),
    inputs: Files | None = None,
    axes: Names = (),
    seed: int | None = None,
    backward: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    ulp: int | None = None,
    timeout: float = 60,
    opinfo: bool = False,
    ordinary: bool = False,
    explain_all: bool = False,
    save: str | PathLike[str] | None = None,
    against: str | PathLike[str] | None = None,
    finder: Finder | None = None,
) -> Run:
    """Runs an operator or expression on identical input bytes on each target, and explains what differs.

    The arguments are those of `opfinder run`; `docs/run.md` describes them.
    """
    options = parse_options(
        dtypes=dtypes,
        shapes=shapes,
        inputs=inputs,
        axes=axes,
        seed=seed or 0,
        backward=backward,
        rtol=rtol,
        atol=atol,
        ulp=ulp,
        timeout=timeout,
        opinfo=opinfo,
        ordinary=ordinary,
        explain_all=explain_all,
    )
    if against and (dtypes or shapes or inputs or seed is not None or backward or opinfo):
        raise UsageError(
            "--against takes its inputs from the file; "
            "drop --dtype, --shape, --input, --seed, --backward and --opinfo"
        )
    saved = SavedRun(Path(against)) if against else None
    subject = parse_subject(op or "") if op is not None or not saved else None
    check_outputs({"--save": Path(save) if save else None}, read=[against, *options.files.values()])
    defaults = ("cpu", GPU) if saved else DEFAULT_TARGETS
    with Bench(parse_targets(defaults if devices is None else devices)) as bench:
        if finder is None:
            from opfinder.api import Finder

            finder = Finder()
        harness = Harness(
            bench, finder, options, chosen=devices is not None, save=Path(save) if save else None
        )
        if saved:
            return harness.replay(saved, subject)
        assert subject
        return harness.run(subject)


class Harness:
    """Runs on workers that are already started. `chosen` says that the user named the targets."""

    def __init__(
        self, bench: Bench, finder: Finder, options: Options, *, chosen: bool = True, save: Path | None = None
    ) -> None:
        self._bench, self._finder, self._options = bench, finder, options
        self._chosen, self._save = chosen, save

    def run(self, subject: Subject) -> Run:
        trails = Trails(self._finder, subject, self._devices())  # while the workers import torch
        targets = [runner.report for runner in self._bench.runners]
        pairs = judgement.pairs(targets, self._chosen)
        return self._measure(subject, self._plan(subject), targets, pairs, trails)

    def replay(self, saved: SavedRun, typed: Subject | None) -> Run:
        heading = saved.heading
        subject = parse_subject(heading.op)
        trails = Trails(
            self._finder, subject, [*(target.device for target in heading.targets), *self._devices()]
        )
        here = [runner.report for runner in self._bench.runners]
        if self._bench.available:
            vet(saved, typed, subject, self._bench.lead.describe)
        conditions = replace(self._options.conditions, seed=heading.seed, backward=heading.backward)
        axes = tuple(axis for axis in self._options.axes if axis in ("target", "reference"))
        judged = tuple(axis for axis in self._options.judged if axis in axes)
        self._options = replace(self._options, conditions=conditions, axes=axes, judged=judged)
        pairs = [(theirs, ours) for theirs in heading.targets for ours in here if ours.available]
        plan = Plan(heading.dtypes, saved.cases() if self._bench.available else iter(()))
        return self._measure(subject, plan, [*heading.targets, *here], pairs, trails)

    def _devices(self) -> list[str]:
        return [runner.target.settings.device_type for runner in self._bench.runners]

    def _plan(self, subject: Subject) -> Plan:
        bench, options = self._bench, self._options
        if not bench.available:
            if not subject.code:
                self._finder.where(subject.text)  # a mistyped name is still an error
            return Plan(options.dtypes, iter(()))
        if subject.code:
            return plan_expression(subject.code, bench, options)
        described = bench.lead.describe(subject.functions) or bench.lead.describe(self._behind(subject))
        if not described:
            environment = bench.lead.report.environment
            assert environment
            raise NotFoundError(
                f"{subject.text} is not an operator that torch {environment.torch} can run by name; "
                'pass an expression that uses it, such as "x.div(3)"'
            )
        function = next(iter(described))
        return plan_operator(function, described[function], bench, options)

    def _behind(self, subject: Subject) -> list[str]:
        """The operator behind a name that only the source knows, such as a kernel's."""
        answer = self._finder.where(subject.text)
        # A module stands for its operator; any other Python function merely calls some.
        if answer.nodes[0].role == "python" and not re.search(r"\bnn\.[A-Z]|^[A-Z]", subject.text):
            return []
        operators = [*(operator.op for operator in answer.operators), *answer.reached_from]
        return [function for op in operators[:1] for function in homes(base_name(op))]

    def _measure(
        self,
        subject: Subject,
        plan: Plan,
        targets: list[TargetReport],
        pairs: judgement.Pairs,
        trails: Trails,
    ) -> Run:
        options = self._options
        measurement = Measurement(self._bench, options, pairs)
        here = tuple(target for target in targets if not target.saved)
        heading = Heading(
            subject.text, options.conditions.seed, options.conditions.backward, plan.dtypes, here
        )
        self._feed(measurement, plan.cases, heading)
        if trails.has_branches:
            trails.follow(operators_by_device(measurement, options.judged))
        comparisons, failures = measurement.comparisons, measurement.failures
        verdicts = judgement.verdicts(comparisons, options.axes)
        problems = [*judgement.missing(targets if self._chosen else ()), *judgement.broken(failures)]
        problems += [
            f"{axis}: beyond tolerance" for axis in options.judged if verdicts[axis] == "beyond tolerance"
        ]
        verdict = judgement.overall(verdicts, options.judged)
        if (
            not problems
            and verdict == "not compared"
            and not (measurement.random or measurement.uninitialised)
        ):
            problems.append("nothing was compared" if measurement.cases else "nothing ran")
        notices = []
        if options.conditions.backward and measurement.cases and not measurement.has_gradients:
            notices.append("no result has a gradient, so --backward compared none")
        return Run(
            op=subject.text,
            verdict=verdict,
            ordinary_verdict=worst_verdict(
                c.verdict for c in comparisons if c.ordinary and c.axis in options.judged
            ),
            verdicts=verdicts,
            dtypes=plan.dtypes,
            seed=options.conditions.seed,
            tolerance=str(options.tolerance),
            cases=measurement.cases,
            calls=tuple(measurement.calls),
            targets=tuple(replace(target, answer=trails.kernels(target.device)) for target in targets),
            comparisons=tuple(comparisons),
            findings=tuple(
                replace(finding, causes=tuple(map(trails.located, finding.causes)))
                for finding in findings(measurement, options.judged, self._bench, options.explain_all)
            ),
            failures=tuple(failures),
            random=measurement.random,
            seeded=tuple(measurement.seeded),
            uninitialised=measurement.uninitialised,
            problems=tuple(problems),
            notices=tuple(notices),
            source=self._finder.source,
            parting=trails.parting(),
            source_notes=trails.notes(),
        )

    def _feed(self, measurement: Measurement, cases: Iterable[Case], heading: Heading) -> None:
        if self._save and not self._bench.available:
            raise UsageError(f"no target is available, so {self._save} was not written; add cpu to --devices")
        with ExitStack() as stack:
            recorder = stack.enter_context(recording(self._save, heading)) if self._save else None
            for case in filter(measurement.wants, cases):
                outcomes = measurement.add(case)
                if recorder:
                    recorder.add(case, outcomes)
