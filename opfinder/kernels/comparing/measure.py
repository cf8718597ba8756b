"""Runs cases on every target and compares the results along each axis."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opfinder.kernels.arrays import WIDER, Array, is_inexact
from opfinder.kernels.comparing.compare import nearer
from opfinder.kernels.comparing.trial import Side, Trial, widened
from opfinder.kernels.inputs.cases import Case, Twin
from opfinder.kernels.inputs.spellings import spellings
from opfinder.kernels.inputs.twins import batches, layouts
from opfinder.kernels.options import Options
from opfinder.kernels.results import LOST, VERDICTS, Axis, Comparison, Failure, TargetReport
from opfinder.runtime.pool import Bench, Job, Outcome, Runner
from opfinder.runtime.targets import Settings

_MOST_LOSSES = 2  # per target and operator: each costs a start of torch
_LARGEST_INSPECTED = 8192
_LARGEST_BATCHED = 2**21  # a larger case's twins run one at a time, so that few results are held at once
_MOST_OUTPUTS = 16  # `unbind` has one per row
_SAME_COMPUTATION = 1e-9  # the scaled error within which two float64 results count as one computation


@dataclass
class Group:
    """The differing comparisons of one kind."""

    worst: Comparison
    trial: Trial
    case: Case
    count: int = 0
    targets: dict[str, None] = field(default_factory=dict)  # an ordered set


class Measurement:
    def __init__(
        self, bench: Bench, options: Options, pairs: Sequence[tuple[TargetReport, TargetReport]]
    ) -> None:
        self._bench, self._options, self._pairs = bench, options, pairs
        self._runners = {runner.target.name: runner for runner in bench.available}
        self._comparisons: list[Comparison] = []
        self._groups: dict[tuple[object, ...], Group] = {}
        self._failures: list[Failure] = []
        self._ran: set[tuple[str, str]] = set()  # target, dtype
        self._unwritten: set[tuple[str, str]] = set()  # code, output
        self.calls: dict[str, None] = {}  # those that ran; an ordered set
        # What the CPU refuses may trip an assertion on a GPU, which takes a new process to clear.
        self._spare_gpu = options.brief
        self.seeded: list[Comparison] = []
        self.random = self._is_ever_steady = False
        self.has_gradients = False
        self.cases = 0

    @property
    def uninitialised(self) -> tuple[str, ...]:
        return tuple(sorted({output for _, output in self._unwritten}))

    @property
    def comparisons(self) -> list[Comparison]:
        return [c for c in self._comparisons if (c.code, c.output) not in self._unwritten]

    @property
    def groups(self) -> list[Group]:
        return [g for g in self._groups.values() if (g.worst.code, g.worst.output) not in self._unwritten]

    @property
    def failures(self) -> list[Failure]:
        """A case that every target refuses was a bad guess, unless they refuse all of its dtype."""
        distinct: dict[tuple[str, str, str], Failure] = {}
        for failure in self._failures:
            if not (failure.everywhere and (failure.target, failure.dtype) in self._ran):
                distinct.setdefault((failure.target, failure.dtype, failure.kind), failure)
        return list(distinct.values())

    def wants(self, case: Case) -> bool:
        """Special values teach nothing about a result that is random, and make some samplers hang."""
        return case.ordinary or not (self._options.ordinary or (self.random and not self._is_ever_steady))

    def add(self, case: Case) -> dict[str, Outcome]:
        """Measures `case`, and returns each target's outcome."""
        twins = list(self._twins(case))
        results, reference = self._run(case, twins if case.size <= _LARGEST_BATCHED else ())
        outcomes = {**case.known, **{name: result[0] for name, result in results.items()}}
        self._note(case, outcomes)
        ran = {name: outcome for name, outcome in outcomes.items() if not outcome.failure}
        is_random = any(outcome.random for outcome in ran.values())
        self.random |= is_random
        self._is_ever_steady |= bool(ran) and not is_random
        self.cases += bool(ran)
        if "target" in self._options.axes:
            self._between_targets(case, ran, reference, is_random)
        for name, (own, *batched) in results.items():
            if name in ran and not is_random:
                runner, conditions = self._runners[name], self._options.conditions
                singly = (runner.run(case.inputs, runner.job(t.code, t.setup), conditions) for t in twins)
                for twin, outcome in zip(twins, batched or singly, strict=True):
                    if outcome.lost and not twin.first_row:  # that one is a guess, and may be invalid
                        self._fail(
                            replace(case, code=twin.code, values=f"{twin.b}, {case.values}"), name, outcome
                        )
                    self._against_twin(case, runner, own, twin, outcome, reference)
        if "reference" in self._options.axes and not is_random:
            for name, outcome in ran.items():
                self._against_reference(case, name, outcome, reference)
        return outcomes

    def _twins(self, case: Case) -> Iterator[Twin]:
        makers = {"spelling": spellings, "layout": layouts, "batch": batches}
        for axis in self._options.axes if case.twins else ():
            yield from makers[axis](case) if axis in makers else ()

    def _run(self, case: Case, twins: Sequence[Twin]) -> tuple[dict[str, list[Outcome]], Outcome]:
        """Per target the outcomes of the case and then of its twins; and the reference."""
        lead, conditions = self._bench.lead, self._options.conditions
        losses = [failure.target for failure in self._failures if failure.kind in LOST]
        runners = [
            runner
            for name, runner in self._runners.items()
            if name not in case.known and losses.count(name) < _MOST_LOSSES
        ]
        inspect = (case.ordinary and case.size <= _LARGEST_INSPECTED) or case.code not in self.calls
        results: dict[str, list[Outcome]] = {}
        reference = None
        for on_cpu in (True, False):
            refused = results and all(result[0].failure == "error" for result in results.values())
            # A GPU thread is slower than a CPU's, and a kernel that does not end holds the device.
            if (refused and self._spare_gpu) or any(r[0].failure == "timeout" for r in results.values()):
                break
            started = {}
            for runner in (runner for runner in runners if (runner.report.device == "cpu") == on_cpu):
                own = replace(runner.job(case.code), inspect="memory" if inspect else None)
                jobs = [own, *(runner.job(twin.code, twin.setup) for twin in twins)]
                started[runner.target.name] = runner.start(case.inputs, jobs, conditions)
            results |= {name: future.result() for name, future in started.items()}
            lead_ran = lead.target.name in started and not results[lead.target.name][0].failure
            if lead_ran and (case.dtype in WIDER or any(a.dtype in WIDER for a in case.inputs.values())):
                reference = lead.start(case.inputs, [widened(lead.job(case.code), case.inputs)], conditions)
        self._spare_gpu |= any(result[0].spoiled for result in results.values())
        return results, reference.result()[0] if reference else Outcome()

    def _note(self, case: Case, outcomes: Mapping[str, Outcome]) -> None:
        refused_by_all = all(outcome.failure and not outcome.lost for outcome in outcomes.values())
        for name, outcome in outcomes.items():
            if outcome.failure:
                self._fail(case, name, outcome, refused_by_all)
            else:
                self._ran.add((name, case.dtype))
                self._unwritten.update((case.code, output_name(o)) for o in outcome.uninitialised)
                self.calls[case.code] = None
                self.has_gradients |= any(output.endswith(".grad") for output in outcome.outputs)

    def _fail(self, case: Case, target: str, outcome: Outcome, everywhere: bool = False) -> None:
        assert outcome.failure
        label = f"{case.code} on {case.label}"
        self._failures.append(
            Failure(target, outcome.failure, label, case.dtype, outcome.message, everywhere)
        )

    def _side(self, case: Case, name: str) -> Side:
        if runner := self._runners.get(name):
            return Side(name, runner.job(case.code), runner)
        device = next((target.device for target, _ in self._pairs if target.name == name), "cpu")
        return Side(name, Job(case.code, Settings(device)), saved=case.known[name])

    def _trials(self, case: Case, a: Side, b: Side, outcome: Outcome, **kind: bool) -> Iterator[Trial]:
        for output in itertools.islice(outcome.outputs, _MOST_OUTPUTS):
            yield Trial(case.inputs, a, b, output, self._options.conditions, self._options.tolerance, **kind)

    def _between_targets(
        self, case: Case, ran: Mapping[str, Outcome], reference: Outcome, is_random: bool
    ) -> None:
        for a, b in self._pairs:
            # Each kind of device has a generator of its own.
            if a.name not in ran or b.name not in ran or (is_random and a.device != b.device):
                continue
            for trial in self._trials(case, self._side(case, a.name), self._side(case, b.name), ran[a.name]):
                if outputs := trial.pick(ran[a.name], ran[b.name]):
                    truth = None if is_random else reference.outputs.get(trial.output)
                    comparison = self._compare(case, trial, outputs, truth, axis="target", a=a.name, b=b.name)
                    if is_random:
                        self.seeded.append(comparison)
                    else:
                        self._record(comparison, trial, case, (a.name, b.name))

    def _against_twin(
        self, case: Case, runner: Runner, own: Outcome, twin: Twin, other: Outcome, reference: Outcome
    ) -> None:
        name = runner.target.name
        sides = (
            Side(twin.a, runner.job(case.code), runner),
            Side(twin.b, runner.job(twin.code, twin.setup), runner),
        )
        for trial in self._trials(case, *sides, own, first_row=twin.first_row):
            outputs = trial.pick(own, other)
            if not outputs or outputs[0].spec != outputs[1].spec:
                continue  # then it is another operation
            truth = reference.outputs.get(trial.output)
            if truth and twin.first_row and truth.shape:
                truth = truth.holding(truth.data[:1])
            comparison = self._compare(
                case, trial, outputs, truth, axis=twin.axis, a=twin.a, b=twin.b, target=name
            )
            if not (twin.first_row and comparison.differing) or self.same_computation(trial):
                self._record(comparison, trial, case, (twin.kind,))

    def same_computation(self, trial: Trial) -> bool:
        """Whether the sides agree in the highest precision, as they do not for a row of a column sum."""
        lead = self._bench.lead
        a, b = (Side(side.name, widened(side.job, trial.inputs), lead) for side in (trial.a, trial.b))
        difference = replace(trial, a=a, b=b).difference()
        if difference is None or difference.mismatch or difference.nonfinite:
            return False
        return difference.max_scaled <= _SAME_COMPUTATION

    def _against_reference(self, case: Case, name: str, own: Outcome, reference: Outcome) -> None:
        lead = self._bench.lead
        exact = Side("reference", widened(Job(case.code, lead.target.settings), case.inputs), lead)
        for trial in self._trials(case, self._side(case, name), exact, own, round_b=True):
            outputs = trial.pick(own, reference)
            if outputs and _is_reference(*outputs):
                wider = outputs[1].dtype
                trial = replace(trial, b=replace(exact, name=wider))
                comparison = self._compare(
                    case, trial, outputs, None, axis="reference", a=name, b=wider, target=name
                )
                self._record(comparison, trial, case, (name,))

    @staticmethod
    def _compare(
        case: Case, trial: Trial, outputs: tuple[Array, Array], truth: Array | None, axis: Axis, **names: Any
    ) -> Comparison:
        difference = trial.size_up(outputs)
        judge = (
            difference.differing and not difference.mismatch and truth and _is_reference(outputs[0], truth)
        )
        return Comparison(
            **vars(difference),
            **names,
            axis=axis,
            case=case.label,
            code=case.code,
            dtype=case.dtype,
            result_dtype=outputs[0].dtype,
            output=output_name(trial.output),
            ordinary=case.ordinary,
            nearer=nearer(*outputs, truth) if judge and truth else None,
        )

    def _record(self, comparison: Comparison, trial: Trial, case: Case, kind: tuple[str, ...]) -> None:
        self._comparisons.append(comparison)
        if not comparison.differing or (case.code, comparison.output) in self._unwritten:
            return
        # A difference that only special values bring out must not hide the everyday one.
        is_special = not case.ordinary and bool(comparison.beyond or comparison.zero_signs)
        key = (comparison.axis, *kind, case.dtype, trial.output, is_special)
        group = self._groups.setdefault(key, Group(comparison, trial, case))
        group.count += 1
        group.targets |= dict.fromkeys(
            [comparison.target] if comparison.target else [comparison.a, comparison.b]
        )
        if gravity(comparison) > gravity(group.worst):
            group.worst, group.trial, group.case = comparison, trial, case


def gravity(comparison: Comparison) -> tuple[int, bool, bool, int]:
    c = comparison
    return VERDICTS.index(c.verdict), c.ordinary, bool(c.nonfinite or c.mismatch), c.max_ulp


def output_name(suffix: str) -> str:
    return suffix.removeprefix(".")


def _is_reference(result: Array, truth: Array) -> bool:
    return is_inexact(result.dtype) and WIDER.get(result.dtype) == truth.dtype and result.shape == truth.shape
