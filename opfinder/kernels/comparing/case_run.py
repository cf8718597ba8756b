"""What one case gave on every target. The axes make their trials from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opfinder.kernels.cases import Case, JobOutcome, Variant
from opfinder.kernels.comparing.compare import Tolerance
from opfinder.kernels.comparing.trial import Side, Trial
from opfinder.kernels.pool import RunPool, RunWorker
from opfinder.kernels.protocol import Conditions, Job
from opfinder.kernels.results import Axis, TargetReport
from opfinder.runtime.settings import Settings

TargetPairs = Sequence[tuple[TargetReport, TargetReport]]

_MOST_OUTPUTS = 16  # `unbind` has one per row


class LostVariant(NamedTuple):
    """A variant on which a target's worker crashed or hung."""

    target: str
    variant: Variant
    outcome: JobOutcome


@dataclass(kw_only=True)
class CaseRun:
    """A case's outcomes, and the means to run what is still missing."""

    case: Case
    outcomes: Mapping[str, JobOutcome]  # by target, of those that gave a result
    reference: JobOutcome  # in the highest precision; empty if there is none
    variants: Mapping[Axis, Sequence[Variant]]
    variant_outcomes: Mapping[tuple[str, Variant], JobOutcome]  # by target, of those that ran with the case
    pairs: TargetPairs
    pool: RunPool
    conditions: Conditions
    tolerance: Tolerance
    lost_variants: list[LostVariant] = field(default_factory=list)

    @property
    def is_random(self) -> bool:
        """Whether a result depends on the seed."""
        return any(outcome.random for outcome in self.outcomes.values())

    @property
    def workers(self) -> list[RunWorker]:
        """The workers that gave a result."""
        return [worker for worker in self.pool.available if worker.name in self.outcomes]

    def side(self, target: str) -> Side:
        """The case as it is, on a target of this run or of a saved one."""
        for worker in self.workers:
            if worker.name == target:
                return Side(target, worker.job(self.case.code), worker)
        device = next((saved.device for saved, _ in self.pairs if saved.name == target), "cpu")
        return Side(target, Job(self.case.code, Settings(device)), saved=self.case.known[target])

    def variant_outcome(self, worker: RunWorker, variant: Variant) -> JobOutcome:
        """Runs a variant, unless it ran with the case. One that ends the worker joins `lost_variants`."""
        outcome = self.variant_outcomes.get((worker.name, variant))
        if outcome is None:
            outcome = worker.run(self.case.inputs, worker.job(variant.code, variant.setup), self.conditions)
        if outcome.lost:
            self.lost_variants.append(LostVariant(worker.name, variant, outcome))
        return outcome

    def trials(
        self,
        a: Side,
        b: Side,
        outcome: JobOutcome,
        other: JobOutcome | None = None,
        *,
        first_row: bool = False,
        round_b: bool = False,
    ) -> Iterator[Trial]:
        """A trial of the two sides for each output of `outcome`.

        Of many outputs only the first get one, and those whose bytes differ in `other`.
        """
        for position, (output, array) in enumerate(outcome.outputs.items()):
            if position >= _MOST_OUTPUTS:
                counterpart = other.outputs.get(output) if other and not first_row else None
                if not counterpart or counterpart.bytes == array.bytes:
                    continue
            yield Trial(
                inputs=self.case.inputs,
                a=a,
                b=b,
                output=output,
                conditions=self.conditions,
                tolerance=self.tolerance,
                first_row=first_row,
                round_b=round_b,
            )
