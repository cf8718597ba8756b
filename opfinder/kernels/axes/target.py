"""The same code and inputs on two targets."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.kernels.axes.base import ComparisonAxis, Pairing
from opfinder.kernels.comparing.case_run import CaseRun
from opfinder.kernels.results import Run


class TargetAxis(ComparisonAxis):
    """Compares the run's pairs of targets."""

    name = "target"
    replayed = True
    compares_random = True
    sides_are_targets = True

    def pairings(self, run: CaseRun) -> Iterator[Pairing]:
        for a, b in run.pairs:
            if a.name not in run.outcomes or b.name not in run.outcomes:
                continue
            if run.is_random and a.device != b.device:  # each kind of device has a generator of its own
                continue
            first, second = run.outcomes[a.name], run.outcomes[b.name]
            for trial in run.trials(run.side(a.name), run.side(b.name), first, second):
                if outputs := trial.pick(first, second):
                    reference = None if run.is_random else run.reference.outputs.get(trial.output)
                    yield Pairing(trial=trial, outputs=outputs, kind=(a.name, b.name), reference=reference)

    def why_not_compared(self, run: Run) -> str:
        if sum(target.available for target in run.targets) < 2:
            return "it takes two available targets"
        return "no two targets gave a result for the same case"
