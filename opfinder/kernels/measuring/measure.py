"""Measures one operator or expression: runs each case, compares its results, and groups the differences.

A case is one set of inputs. It runs on every target, and in the variants that each axis asks for, such as
another memory layout. Differences of one kind form a group, whose worst member the report shows.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opfinder.kernels.axes import AXES
from opfinder.kernels.axes.base import ComparisonAxis, Pairing
from opfinder.kernels.cases import Case, JobOutcome, Variant
from opfinder.kernels.comparing.case_run import CaseRun, TargetPairs
from opfinder.kernels.comparing.compare import is_reference_for, nearer
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.measuring.execute import CaseExecutor
from opfinder.kernels.options import RunOptions
from opfinder.kernels.pool import RunPool, RunWorker
from opfinder.kernels.protocol import GRADIENT_SUFFIX
from opfinder.kernels.results import LOST, VERDICTS, Axis, Comparison, Failure

_MOST_LOSSES = 2  # crashes or hangs before a target is given up on this operator; each restarts torch
_LARGEST_INSPECTED = 8192  # elements; larger cases are not all tested for uninitialised outputs


@dataclass
class DifferenceGroup:
    """The differing comparisons of one kind, which become one finding."""

    worst: Comparison
    trial: Trial  # the two computations behind the worst comparison, which experiments run again
    case: Case
    count: int = 0
    targets: dict[str, None] = field(default_factory=dict)  # an ordered set


class _GroupKey(NamedTuple):
    """What the comparisons of one group have in common."""

    axis: Axis
    kind: tuple[str, ...]
    dtype: str
    output: str
    needs_special_values: bool  # a difference at NaN or infinity must not hide one on ordinary inputs


class Measurement:
    """The comparisons and failures of one operator or expression. Call `add` for each case that it `wants`.

    A dict whose values are None serves as a set that keeps its order.
    """

    def __init__(self, pool: RunPool, options: RunOptions, pairs: TargetPairs) -> None:
        self._pool = pool
        self._options = options
        self._pairs = pairs
        self._axes = [AXES[name] for name in options.axes]
        self._executor = CaseExecutor(pool, options)
        self._comparisons: list[Comparison] = []
        self._groups: dict[_GroupKey, DifferenceGroup] = {}
        self._failures: list[Failure] = []
        self._uninitialised: set[tuple[str, str]] = set()  # pairs of a call's code and its output's name
        self._has_deterministic_case = False

        # What ran.
        self.cases = 0  # the number of cases in which some target gave a result
        self.cases_by_target: Counter[str] = Counter()
        self.refused = 0  # the number of cases in which every target raised an error
        self.dtypes_run: set[str] = set()
        self.calls: dict[str, None] = {}  # the code of those cases, such as `torch.sum(x, 0)`

        # What the outputs were like.
        self.has_gradients = False
        self.unpaired: dict[str, None] = {}  # the outputs that only some targets gave
        self.all_nan: dict[str, None] = {}  # the outputs that were all NaN on ordinary inputs
        self.random = False  # some result depends on the seed
        self.seeded: list[Comparison] = []  # the comparisons of random results, each pair from one seed

    @property
    def reference_flaw(self) -> str | None:
        """Why a case could not be computed in a wider dtype, such as float64, for reference; else None."""
        return self._executor.reference_flaw

    @property
    def uninitialised(self) -> tuple[str, ...]:
        """The outputs that were seen to hold memory which nothing wrote."""
        return tuple(sorted({output for _, output in self._uninitialised}))

    @property
    def comparisons(self) -> list[Comparison]:
        """All comparisons but those of random or uninitialised outputs."""
        return [comparison for comparison in self._comparisons if self._is_initialised(comparison)]

    @property
    def groups(self) -> list[DifferenceGroup]:
        """The differences among `comparisons`, grouped by kind."""
        return [group for group in self._groups.values() if self._is_initialised(group.worst)]

    @property
    def failures(self) -> list[Failure]:
        """The first failure of each kind, for each target and dtype.

        A case that every target refuses was a bad guess, and counts only if they refuse all of its dtype.
        """
        distinct: dict[tuple[str, str, str], Failure] = {}
        for failure in self._failures:
            if not (failure.everywhere and failure.dtype in self.dtypes_run):
                distinct.setdefault((failure.target, failure.dtype, failure.kind), failure)
        return list(distinct.values())

    def wants(self, case: Case) -> bool:
        """Whether to measure a case.

        A random operator gets no special values, such as NaN: they show nothing, and make some samplers hang.
        """
        is_always_random = self.random and not self._has_deterministic_case
        return case.ordinary or not (self._options.ordinary or is_always_random)

    def add(self, case: Case) -> dict[str, JobOutcome]:
        """Runs a case and its variants, records the comparisons, and returns each target's outcome."""
        variants = {axis.name: _variants(axis, case) for axis in self._axes}
        execution = self._executor.execute(
            case,
            [variant for of_axis in variants.values() for variant in of_axis],
            self._workers_for(case),
            inspect_memory=(case.ordinary and case.size <= _LARGEST_INSPECTED) or case.code not in self.calls,
        )
        outcomes = {**case.known, **execution.outcomes}
        self._note_outcomes(case, outcomes)
        run = CaseRun(
            case=case,
            outcomes={target: outcome for target, outcome in outcomes.items() if not outcome.failure},
            reference=execution.reference,
            variants=variants,
            variant_outcomes=execution.variant_outcomes,
            pairs=self._pairs,
            pool=self._pool,
            conditions=self._options.conditions,
            tolerance=self._options.tolerance,
        )
        if run.outcomes:
            self._compare(run)
        return outcomes

    def _workers_for(self, case: Case) -> list[RunWorker]:
        """The workers that still have to run a case, without those that keep crashing or hanging."""
        losses = Counter(failure.target for failure in self._failures if failure.kind in LOST)
        # The cases without variants only vary the length, and each length would be compiled anew.
        varies_length = not case.with_variants and not case.known
        available = [
            w for w in self._pool.available if not (w.compiles and (varies_length or case.eager_only))
        ]
        return [w for w in available if w.name not in case.known and losses[w.name] < _MOST_LOSSES]

    def _note_outcomes(self, case: Case, outcomes: Mapping[str, JobOutcome]) -> None:
        """Records each target's failure, or what its outputs were like."""
        refused_by_all = all(outcome.failure and not outcome.lost for outcome in outcomes.values())
        self.refused += bool(outcomes) and refused_by_all
        results = [outcome.outputs for outcome in outcomes.values() if not outcome.failure]
        for output in itertools.chain(*results):
            if any(output not in other for other in results):
                self.unpaired[_output_name(output)] = None
        for target, outcome in outcomes.items():
            if outcome.failure:
                self._failures.append(_failure(case, target, outcome, everywhere=refused_by_all))
                continue
            self.dtypes_run.add(case.dtype)
            self.cases_by_target[target] += 1
            self._uninitialised.update((case.code, _output_name(output)) for output in outcome.uninitialised)
            self.calls[case.code] = None
            for output, array in outcome.outputs.items():
                if case.ordinary and output not in outcome.uninitialised and array.is_all_nan:
                    self.all_nan[_output_name(output)] = None
            if any(output.endswith(GRADIENT_SUFFIX) for output in outcome.outputs):
                self.has_gradients = True

    def _compare(self, run: CaseRun) -> None:
        """Compares the results of one case along every axis that can compare them."""
        self.cases += 1
        self.random |= run.is_random
        self._has_deterministic_case |= not run.is_random
        for axis in self._axes:
            if run.is_random and axis.compares_random:
                self.seeded += [_comparison(axis, run.case, pairing) for pairing in axis.pairings(run)]
        for axis in self._axes:
            # Random results can be held against each other only if both sides draw the same numbers.
            if not run.is_random or (run.case.thorough and axis.keeps_draws):
                self._compare_along(axis, run)
        self._note_lost_variants(run)

    def _compare_along(self, axis: ComparisonAxis, run: CaseRun) -> None:
        for pairing in axis.pairings(run):
            comparison = _comparison(axis, run.case, pairing)
            # A difference counts only if the two sides are meant to compute the same thing.
            if not comparison.differing or pairing.trial.is_valid(self._pool.primary):
                self._record(comparison, pairing, run.case)

    def _note_lost_variants(self, run: CaseRun) -> None:
        """Records the variants on which a target crashed or hung."""
        for target, variant, outcome in run.lost_variants:
            if not variant.first_row:  # cutting a batch to its first row may make an invalid call
                varied = replace(run.case, code=variant.code, values=f"{variant.name}, {run.case.values}")
                self._failures.append(_failure(varied, target, outcome, everywhere=False))

    def _record(self, comparison: Comparison, pairing: Pairing, case: Case) -> None:
        """Keeps a comparison, and adds it to its group if it differs."""
        self._comparisons.append(comparison)
        if not comparison.differing or not self._is_initialised(comparison):
            return
        key = _GroupKey(
            axis=comparison.axis,
            kind=pairing.kind,
            dtype=case.dtype,
            output=pairing.trial.output,
            needs_special_values=not case.ordinary and bool(comparison.beyond or comparison.zero_signs),
        )
        group = self._groups.setdefault(key, DifferenceGroup(comparison, pairing.trial, case))
        group.count += 1
        targets = [comparison.target] if comparison.target else [comparison.a, comparison.b]
        group.targets.update(dict.fromkeys(targets))
        if _severity(comparison) > _severity(group.worst):
            group.worst, group.trial, group.case = comparison, pairing.trial, case

    def _is_initialised(self, comparison: Comparison) -> bool:
        """False for the comparison of an output that holds uninitialised memory."""
        return (comparison.code, comparison.output) not in self._uninitialised


def _variants(axis: ComparisonAxis, case: Case) -> list[Variant]:
    return list(axis.variants(case)) if case.with_variants else []


def _failure(case: Case, target: str, outcome: JobOutcome, everywhere: bool) -> Failure:
    assert outcome.failure
    return Failure(
        target=target,
        kind=outcome.failure,
        case=f"{case.code} on {case.label}",
        dtype=case.dtype,
        message=outcome.message,
        everywhere=everywhere,
    )


def _comparison(axis: ComparisonAxis, case: Case, pairing: Pairing) -> Comparison:
    trial, (a, b), reference = pairing.trial, pairing.outputs, pairing.reference
    difference = trial.compare(pairing.outputs)
    nearer_counts = None
    if difference.differing and not difference.mismatch and reference and is_reference_for(a, reference):
        nearer_counts = nearer(a, b, reference)
    return Comparison(
        elements=difference.elements,
        differing=difference.differing,
        max_ulp=difference.max_ulp,
        max_abs=difference.max_abs,
        nonfinite=difference.nonfinite,
        zero_signs=difference.zero_signs,
        beyond=difference.beyond,
        max_scaled=difference.max_scaled,
        histogram=difference.histogram,
        worst_index=difference.worst_index,
        mismatch=difference.mismatch,
        axis=axis.name,
        a=trial.a.name,
        b=trial.b.name,
        case=case.label,
        code=case.code,
        dtype=case.dtype,
        result_dtype=a.dtype,
        output=_output_name(trial.output),
        ordinary=case.ordinary,
        target=pairing.target,
        nearer=nearer_counts,
    )


def _severity(comparison: Comparison) -> tuple[int, bool, bool, int]:
    """Orders the comparisons of one group; the largest is shown."""
    is_unmeasurable = bool(comparison.nonfinite or comparison.mismatch)
    return VERDICTS.index(comparison.verdict), comparison.ordinary, is_unmeasurable, comparison.max_ulp


def _output_name(suffix: str) -> str:
    return suffix.removeprefix(".")
