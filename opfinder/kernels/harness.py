"""`run`: one operator or expression on every target, from the user's words to a report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.aten.names import base_name
from opfinder.errors import NotFoundError, UsageError
from opfinder.kernels.axes import AXES
from opfinder.kernels.cases import Case
from opfinder.kernels.comparing.case_run import TargetPairs
from opfinder.kernels.explaining.findings import findings, gravest_trial, operators_by_device
from opfinder.kernels.explaining.source_notes import SubjectKernels
from opfinder.kernels.inputs.plan import Plan, plan_expression, plan_operator
from opfinder.kernels.measuring import judgement
from opfinder.kernels.measuring.gaps import Gap, find_gaps
from opfinder.kernels.measuring.measure import Measurement
from opfinder.kernels.options import Files, RunOptions, parse_options
from opfinder.kernels.pool import RunPool
from opfinder.kernels.programs.functions import functions_named
from opfinder.kernels.programs.subject import Subject, parse_subject
from opfinder.kernels.results import LOST, Axis, Failure, Run, TargetReport, Verdict, worst_verdict
from opfinder.kernels.storage.output_file import check_outputs
from opfinder.kernels.storage.saved import RunHeading, SavedRun, saving
from opfinder.kernels.storage.vetting import vet
from opfinder.runtime.compile_stages import INDUCTOR
from opfinder.runtime.kernel_links import KernelLinks
from opfinder.runtime.options import Names, Shapes
from opfinder.runtime.settings import COMPILE
from opfinder.runtime.targets import DEFAULT_TARGETS, GPU, Target, parse_targets

if TYPE_CHECKING:
    from opfinder.api import Finder


def run(
    op: str | None = None,
    *,
    devices: Names | None = None,
    dtypes: Names = (),
    shapes: Shapes = (),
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
    thorough: bool = False,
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
        thorough=thorough,
    )
    if against and (dtypes or shapes or inputs or seed is not None or backward or opinfo or thorough):
        raise UsageError(
            "--against takes its inputs from the file; "
            "drop --dtype, --shape, --input, --seed, --backward, --opinfo and --thorough"
        )
    saved = SavedRun(Path(against)) if against else None
    subject = parse_subject(op or "") if op is not None or not saved else None
    save_path = Path(save) if save else None
    check_outputs({"--save": save_path}, read=[against, *options.files.values()])
    defaults = ("cpu", GPU) if saved else DEFAULT_TARGETS
    targets = parse_targets(defaults if devices is None else devices)
    with RunPool(_with_compiled(targets) if thorough else targets) as pool:
        if finder is None:
            from opfinder.api import Finder

            finder = Finder()
        harness = Harness(pool, finder, options, chosen=devices is not None, save=save_path)
        if saved:
            return harness.replay(saved, subject)
        assert subject
        return harness.run(subject)


def _with_compiled(targets: Sequence[Target]) -> Sequence[Target]:
    """The targets, and the first one again under Inductor, unless one compiles already."""
    if any(target.settings.get(COMPILE) for target in targets):
        return targets
    return [*targets, *parse_targets([f"{targets[0].name}+{COMPILE.name}={INDUCTOR}"])]


class Harness:
    """Runs on workers that are already started. `chosen` says that the user named the targets."""

    def __init__(
        self,
        pool: RunPool,
        finder: Finder,
        options: RunOptions,
        *,
        chosen: bool = True,
        save: Path | None = None,
    ) -> None:
        self._pool = pool
        pythons = {worker.target.python for worker in pool.workers}
        self._finders = {python: finder.for_interpreter(python) for python in pythons}
        self._finder = self._finders[pool.workers[0].target.python] if pool.workers else finder
        self._options = options
        self._chosen = chosen
        self._save = save

    def run(self, subject: Subject, case: Case | None = None) -> Run:
        """Makes inputs for the subject, unless `case` has them, measures it and explains what differs."""
        kernels = self._kernels(subject)  # while the workers import torch
        targets = self._pool.reports
        pairs = judgement.target_pairs(targets, self._chosen)
        plan = Plan((case.dtype,), iter([case])) if case else self._plan(subject)
        measurement = self._measure(subject, plan, pairs)
        return self._result(subject, measurement, kernels, targets=targets, dtypes=plan.dtypes)

    def replay(self, saved: SavedRun, typed: Subject | None) -> Run:
        """Runs a saved run's cases here, and compares with its results. `typed` is what the user named."""
        heading = saved.heading
        subject = parse_subject(heading.op)
        kernels = self._kernels(subject, heading.targets)
        here = self._pool.reports
        if self._pool.available:
            vet(saved, typed, subject, self._pool.primary.describe)
        self._options = _for_replay(self._options, heading)
        pairs = [(theirs, ours) for theirs in heading.targets for ours in here if ours.available]
        plan = Plan(heading.dtypes, saved.cases() if self._pool.available else iter(()))
        measurement = self._measure(subject, plan, pairs)
        return self._result(
            subject, measurement, kernels, targets=[*heading.targets, *here], dtypes=plan.dtypes
        )

    def _kernels(self, subject: Subject, saved: Iterable[TargetReport] = ()) -> SubjectKernels:
        devices = [target.device for target in saved] + [worker.device_type for worker in self._pool.workers]
        return SubjectKernels(KernelLinks(self._finder), subject, devices)

    def _plan(self, subject: Subject) -> Plan:
        pool, options = self._pool, self._options
        if not pool.available:
            if not subject.code:
                self._finder.where(subject.text)  # a mistyped name is still an error
            return Plan(options.dtypes, iter(()))
        if subject.code:
            return plan_expression(subject.code, pool, options)
        worker = pool.primary
        described = worker.describe(subject.functions) or worker.describe(self._functions_behind(subject))
        if not described:
            raise NotFoundError(
                f"{subject.text} is not an operator that torch {worker.default_environment.torch} can run "
                'by name; pass an expression that uses it, such as "x.div(3)"'
            )
        function = next(iter(described))
        return plan_operator(function, described[function], pool, options)

    def _functions_behind(self, subject: Subject) -> list[str]:
        """The functions of the operator behind a name that only the source knows, such as a kernel's."""
        answer = self._finder.where(subject.text)
        # A module stands for its operator; any other Python function merely calls some.
        if answer.nodes[0].role == "python" and not re.search(r"\bnn\.[A-Z]|^[A-Z]", subject.text):
            return []
        operators = [*(operator.op for operator in answer.operators), *answer.reached_from]
        return functions_named(base_name(operators[0])) if operators else []

    def _measure(self, subject: Subject, plan: Plan, pairs: TargetPairs) -> Measurement:
        """Runs every case, and saves it if that was asked for."""
        if self._save and not self._pool.available:
            raise UsageError(f"no target is available, so {self._save} was not written; add cpu to --devices")
        measurement = Measurement(self._pool, self._options, pairs)
        heading = RunHeading(
            op=subject.text,
            seed=self._options.conditions.seed,
            backward=self._options.conditions.backward,
            dtypes=plan.dtypes,
            targets=tuple(self._pool.reports),
        )
        with saving(self._save, heading) if self._save else nullcontext() as writer:
            for case in filter(measurement.wants, plan.cases):
                outcomes = measurement.add(case)
                if writer:
                    writer.add(case, outcomes)
        return measurement

    def _result(
        self,
        subject: Subject,
        measurement: Measurement,
        kernels: SubjectKernels,
        *,
        targets: Sequence[TargetReport],
        dtypes: tuple[str, ...],
    ) -> Run:
        """Judges the measurement, and looks into its findings."""
        options = self._options
        if trial := gravest_trial(measurement.groups, options.judged):
            kernels.blame(trial)
        if kernels.has_branches:
            kernels.follow(operators_by_device(measurement.groups, options.judged))
        comparisons = measurement.comparisons
        judged = [comparison for comparison in comparisons if comparison.axis in options.judged]
        verdicts = judgement.verdicts(comparisons, options.axes)
        gaps = list(find_gaps(measurement, targets, dtypes, options))
        # A saved run is the comparison that was asked for, so a GPU that nobody named is not missed.
        is_replay = any(target.saved for target in targets)
        missing = [t.name for t in self._pool.reports if not t.available and (self._chosen or not is_replay)]
        notices = []
        if (
            options.conditions.backward
            and measurement.cases
            and not (measurement.has_gradients or options.thorough)
        ):
            notices.append("no result has a gradient, so --backward compared none")
        return Run(
            op=subject.text,
            verdict=worst_verdict(comparison.verdict for comparison in judged),
            ordinary_verdict=worst_verdict(
                comparison.verdict for comparison in judged if comparison.ordinary
            ),
            verdicts=verdicts,
            dtypes=dtypes,
            seed=options.conditions.seed,
            tolerance=str(options.tolerance),
            cases=measurement.cases,
            calls=tuple(measurement.calls),
            targets=tuple(self._with_kernels(target, subject, kernels) for target in targets),
            comparisons=tuple(comparisons),
            findings=tuple(
                replace(finding, causes=tuple(map(kernels.located, finding.causes)))
                for finding in findings(measurement.groups, self._pool, options)
            ),
            failures=tuple(self._with_checks(measurement.failures, subject)),
            random=measurement.random,
            seeded=tuple(measurement.seeded),
            uninitialised=measurement.uninitialised,
            problems=tuple(self._problems(measurement, verdicts, gaps)),
            notices=tuple(notices),
            source=self._finder.source,
            parting=kernels.parting(),
            source_notes=kernels.notes(),
            all_nan=tuple(measurement.all_nan),
            reference_flaw=measurement.reference_flaw,
            thorough=options.thorough,
            gaps=(*missing, *(gap.subject for gap in gaps)),
            cases_by_target=dict(measurement.cases_by_target),
            refused=measurement.refused,
        )

    def _with_kernels(self, target: TargetReport, subject: Subject, kernels: SubjectKernels) -> TargetReport:
        """A target that runs another torch than the first gets that torch's kernels."""
        for worker in self._pool.workers:
            finder = self._finders[worker.target.python]
            if not target.saved and worker.report.name == target.name and finder is not self._finder:
                kernels = SubjectKernels(KernelLinks(finder), subject, [target.device])
        return replace(target, answer=kernels.kernels(target.device))

    def _with_checks(self, failures: Iterable[Failure], subject: Subject) -> Iterator[Failure]:
        check_behind = cache(KernelLinks(self._finder).check_behind)
        for failure in failures:
            is_error = failure.kind not in LOST
            yield replace(failure, raised=check_behind(failure.message, subject.text) if is_error else None)

    def _problems(
        self, measurement: Measurement, verdicts: Mapping[Axis, Verdict], gaps: Sequence[Gap]
    ) -> list[str]:
        """Why `--check` fails."""
        judged = {axis: verdicts[axis] for axis in self._options.judged}
        problems = [
            *judgement.missing_targets(self._pool.reports, self._chosen),
            *judgement.failing_targets(measurement.failures),
            *(f"{axis}: {verdict}" for axis, verdict in judged.items() if verdict == "beyond tolerance"),
            *(gap.problem for gap in gaps if gap.problem),
        ]
        is_excused = measurement.random or measurement.uninitialised
        if not problems and not is_excused and worst_verdict(judged.values()) == "not compared":
            return ["nothing was compared" if measurement.cases else "nothing ran"]
        return problems


def _for_replay(options: RunOptions, heading: RunHeading) -> RunOptions:
    """The options with the saved run's conditions, and only the axes that work on one."""
    return replace(
        options,
        conditions=replace(options.conditions, seed=heading.seed, backward=heading.backward),
        axes=tuple(axis for axis in options.axes if AXES[axis].replayed),
        judged=tuple(axis for axis in options.judged if AXES[axis].replayed),
    )
