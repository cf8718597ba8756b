"""Each target's result against the same program in the highest precision."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from opfinder.kernels.arrays import WIDER
from opfinder.kernels.axes.base import ComparisonAxis, Pairing
from opfinder.kernels.comparing.case_run import CaseRun
from opfinder.kernels.comparing.compare import is_reference_for
from opfinder.kernels.comparing.trial import Side
from opfinder.kernels.results import Run


class ReferenceAxis(ComparisonAxis):
    """Measures accuracy. Every result is a little off the reference, so it is judged only on request."""

    name = "reference"
    judged = False
    replayed = True
    sides_are_targets = True
    measures_accuracy = True
    agreement = "correctly rounded"

    def pairings(self, run: CaseRun) -> Iterator[Pairing]:
        worker = run.pool.primary
        exact = Side(self.name, worker.job(run.case.code)).in_highest_precision(run.case.inputs, worker)
        for target, own in run.outcomes.items():
            for trial in run.trials(run.side(target), exact, own, round_b=True):
                outputs = trial.pick(own, run.reference)
                if outputs and is_reference_for(*outputs) and not all(one.is_all_nan for one in outputs):
                    named = replace(trial, b=replace(exact, name=outputs[1].dtype))
                    yield Pairing(trial=named, outputs=outputs, kind=(target,), target=target)

    def why_not_compared(self, run: Run) -> str:
        if run.reference_flaw:
            return run.reference_flaw
        if run.all_nan:
            return "NaN has no rounding"
        if run.cases and WIDER.keys().isdisjoint(run.dtypes):
            return "torch has no higher precision"
        return "no result follows its inputs to a higher precision"
