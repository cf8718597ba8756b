"""What an axis declares. One that has variants needs only `name` and `variants`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from opfinder.kernels.arrays import Array
from opfinder.kernels.cases import Case, Variant
from opfinder.kernels.comparing.case_run import CaseRun
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.pool import RunWorker
from opfinder.kernels.results import Axis, Run


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """A trial whose sides have both run, ready to be compared."""

    trial: Trial
    outputs: tuple[Array, Array]
    kind: tuple[str, ...]  # an axis's differences of one kind make one finding
    target: str | None = None  # where both sides ran, unless the sides are two targets
    reference: Array | None = None  # tells which side is nearer


class ComparisonAxis:
    """One respect in which two computations of the same result may differ."""

    name: ClassVar[Axis]
    judged: ClassVar[bool] = True  # it decides the verdict even if `--axes` does not name it
    replayed: ClassVar[bool] = False  # it works on a saved run, whose cases have no variants
    compares_random: ClassVar[bool] = False  # it pairs results that depend on the seed
    keeps_draws: ClassVar[bool] = False  # with one seed, its variants should draw the same numbers
    sides_are_code: ClassVar[bool] = False  # the sides are named by their code, and differ in nothing else
    sides_are_targets: ClassVar[bool] = False  # the names of the sides say where they ran
    measures_accuracy: ClassVar[bool] = False  # the second side is the truth, which nothing matches exactly
    needs: ClassVar[str] = "no case has a variant that torch accepts"  # said where nothing is compared
    agreement: ClassVar[str] = "identical"  # the word for sides that do not differ

    def variants(self, case: Case) -> Iterable[Variant]:
        """The other ways to compute `case`. One that torch refuses is left out later."""
        return ()

    def pairings(self, run: CaseRun) -> Iterator[Pairing]:
        """What to compare. Unless overridden, the case with each of its variants, on each target."""
        for worker in run.workers:
            for variant in () if worker.compiles else run.variants[self.name]:
                yield from _variant_pairings(run, worker, variant)

    def why_not_compared(self, run: Run) -> str:
        """Why a run has no comparison on this axis."""
        return self.needs


def _variant_pairings(run: CaseRun, worker: RunWorker, variant: Variant) -> Iterator[Pairing]:
    own, other = run.outcomes[worker.name], run.variant_outcome(worker, variant)
    original = replace(run.side(worker.name), name=variant.original)
    for trial in run.trials(
        original, original.with_variant(variant), own, other, first_row=variant.first_row
    ):
        outputs = trial.pick(own, other)
        if not outputs or (outputs[0].dtype, outputs[0].shape) != (outputs[1].dtype, outputs[1].shape):
            continue  # then it is another operation
        reference = run.reference.outputs.get(trial.output)
        if reference and variant.first_row:
            reference = reference.first_row()
        yield Pairing(
            trial=trial, outputs=outputs, kind=(variant.kind,), target=worker.name, reference=reference
        )
