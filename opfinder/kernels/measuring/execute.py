"""Runs a case on every target: the CPUs first, then the accelerators beside the reference."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from opfinder.kernels.arrays import WIDER
from opfinder.kernels.cases import Case, JobOutcome, Variant
from opfinder.kernels.comparing.trial import reference_flaw, widened
from opfinder.kernels.options import RunOptions
from opfinder.kernels.pool import RunPool, RunWorker

_LARGEST_BATCHED = 2**21  # a larger case's variants run one at a time, so that few results are held at once


@dataclass
class Execution:
    """What the workers gave for one case."""

    outcomes: dict[str, JobOutcome] = field(default_factory=dict)  # by target
    variant_outcomes: dict[tuple[str, Variant], JobOutcome] = field(default_factory=dict)
    reference: JobOutcome = field(default_factory=JobOutcome)


class CaseExecutor:
    """Runs one case after another, and spares the accelerators what would cost them a restart."""

    def __init__(self, pool: RunPool, options: RunOptions) -> None:
        self._pool = pool
        self._conditions = options.conditions
        # What the CPU refuses may trip an assertion on a GPU, which takes a new process to clear.
        self._spare_accelerators = options.brief
        self._flawed_code: set[str] = set()
        self.reference_flaw: str | None = None  # why some case has no reference

    def execute(
        self, case: Case, variants: Sequence[Variant], workers: Sequence[RunWorker], inspect_memory: bool
    ) -> Execution:
        """Runs the case, its reference and, unless it is large, its variants."""
        if case.size > _LARGEST_BATCHED:
            variants = ()
        execution = Execution()
        reference = None
        cpus = [worker for worker in workers if worker.device_type == "cpu"]
        accelerators = [worker for worker in workers if worker.device_type != "cpu"]
        for stage in (cpus, accelerators):
            if not self._goes_on_after(execution.outcomes.values()):
                break
            started = {worker.name: self._start(worker, case, variants, inspect_memory) for worker in stage}
            for target, future in started.items():
                execution.outcomes[target], *others = future.result()
                for variant, outcome in zip(variants, others, strict=False):
                    execution.variant_outcomes[target, variant] = outcome
            primary = self._pool.primary
            if primary in stage and not execution.outcomes[primary.name].failure and _has_reference(case):
                job = widened(primary.job(case.code), case.inputs)
                job = replace(job, inspect="calls" if inspect_memory else None)
                reference = primary.start(case.inputs, [job], self._conditions)
        if any(outcome.spoiled for outcome in execution.outcomes.values()):
            self._spare_accelerators = True
        if reference:
            execution.reference = self._vetted(case, reference.result()[0])
        return execution

    def _vetted(self, case: Case, reference: JobOutcome) -> JobOutcome:
        """The reference, unless its code was seen not to follow its inputs to the higher precision."""
        if flaw := reference_flaw(reference.calls):
            self._flawed_code.add(case.code)
            self.reference_flaw = flaw
        elif reference.failure and not self.reference_flaw:
            hint = "; give a module .to(x.dtype)" if "nn." in case.code else ""
            self.reference_flaw = f"it fails on wider inputs ({reference.message}){hint}"
        return JobOutcome() if case.code in self._flawed_code else reference

    def _start(
        self, worker: RunWorker, case: Case, variants: Sequence[Variant], inspect_memory: bool
    ) -> Future[list[JobOutcome]]:
        own = replace(worker.job(case.code), inspect="memory" if inspect_memory else None)
        others = [worker.job(variant.code, variant.setup) for variant in variants if not worker.compiles]
        return worker.start(case.inputs, [own, *others], self._conditions)

    def _goes_on_after(self, outcomes: Iterable[JobOutcome]) -> bool:
        failures = {outcome.failure for outcome in outcomes}
        # A GPU thread is slower than a CPU's, and a kernel that does not end holds the device.
        if "timeout" in failures:
            return False
        return not (self._spare_accelerators and failures == {"error"})


def _has_reference(case: Case) -> bool:
    return case.dtype in WIDER or any(array.dtype in WIDER for array in case.inputs.values())
