"""Two sides that should agree on one output, in a form that can be run again with changes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opfinder.kernels.arrays import FLOATS, WIDER, Array, Arrays
from opfinder.kernels.cases import JobOutcome, Variant
from opfinder.kernels.comparing.compare import Tolerance, compare
from opfinder.kernels.pool import RunWorker
from opfinder.kernels.programs.wrapping import wrapped
from opfinder.kernels.protocol import Conditions, Job, RecordedCall
from opfinder.kernels.results import Difference
from opfinder.runtime.settings import Settings

_NARROW_DTYPE = re.compile(rf"dtype=torch\.({'|'.join(WIDER)})\b")
_SAME_COMPUTATION = 1e-9  # the scaled error within which two float64 results count as one computation


@dataclass(frozen=True)
class Side:
    """One way to compute a result: a job, and the worker that runs it."""

    name: str
    job: Job
    worker: RunWorker | None = None
    saved: JobOutcome | None = None  # in place of a worker
    variant: Variant | None = None  # the one that the job came from

    @property
    def device(self) -> str:
        """`cpu`, `cuda` or the like."""
        return self.job.settings.device_type

    @property
    def changes_dtype(self) -> bool:
        """Whether a setting, such as autocast, is meant to give the result another dtype."""
        return any(setting.changes_dtype for setting, _ in self.job.settings.items())

    def program(self, inputs: Arrays) -> str:
        """The code as the worker runs it under the job's settings."""
        return wrapped(
            self.job.code, {name: array.dtype for name, array in inputs.items()}, self.job.settings
        )

    def with_settings(self, settings: Settings) -> Side:
        """The same program on the same worker, under other settings."""
        return replace(self, job=replace(self.job, settings=settings))

    def with_code(self, code: str) -> Side:
        """Other code after the same set-up."""
        return replace(self, job=replace(self.job, code=code))

    def with_variant(self, variant: Variant) -> Side:
        """The variant's program, on the same worker and under the same settings."""
        job = replace(self.job, code=variant.code, setup=variant.setup)
        return replace(self, name=variant.name, job=job, variant=variant)

    def in_highest_precision(self, inputs: Arrays, worker: RunWorker) -> Side:
        """The same program as a reference, on a worker that has the CPU."""
        return Side(self.name, widened(self.job, inputs), worker)

    def run(self, inputs: Arrays, conditions: Conditions) -> JobOutcome:
        """Runs the job. A saved side gives its saved outcome, whatever the inputs."""
        if self.worker:
            return self.worker.run(inputs, self.job, conditions)
        return self.saved or JobOutcome()

    def operators(self, inputs: Arrays, conditions: Conditions) -> tuple[str, ...]:
        """The ATen operators that this side runs; none if it is saved."""
        return replace(self, job=replace(self.job, inspect="operators")).run(inputs, conditions).operators

    def calls(self, inputs: Arrays, conditions: Conditions) -> tuple[RecordedCall, ...]:
        """The torch functions that this side calls; none if it is saved, or if they cannot be watched."""
        return replace(self, job=replace(self.job, inspect="calls")).run(inputs, conditions).calls


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Two sides, their inputs, and the output in which they are compared."""

    inputs: Arrays
    a: Side
    b: Side
    output: str
    conditions: Conditions
    tolerance: Tolerance
    first_row: bool = False  # b computes only the first row of a
    round_b: bool = False  # b is the reference

    @property
    def is_live(self) -> bool:
        """Whether both sides can take other inputs."""
        return bool(self.a.worker and self.b.worker)

    def with_sides(self, change: Callable[[Side], Side]) -> Trial:
        """The trial with the same change made to both sides."""
        return replace(self, a=change(self.a), b=change(self.b))

    def outputs(self) -> tuple[Array, Array] | None:
        """Runs both sides. None if either refuses."""
        return self.pick(self.a.run(self.inputs, self.conditions), self.b.run(self.inputs, self.conditions))

    def pick(self, a: JobOutcome, b: JobOutcome) -> tuple[Array, Array] | None:
        """The trial's output from each side's outcome. None if either lacks it."""
        if self.output not in a.outputs or self.output not in b.outputs:
            return None
        first, second = a.outputs[self.output], b.outputs[self.output]
        if self.first_row:
            first = first.first_row()
        return first, second

    def compare(self, outputs: tuple[Array, Array]) -> Difference:
        """How the two outputs differ, by the trial's tolerance."""
        a, b = outputs
        if not self.round_b and (self.a.changes_dtype or self.b.changes_dtype):
            a, b = _in_narrower_dtype(a, b)
        return compare(a, b, self.tolerance, round_b=self.round_b)

    def difference(self) -> Difference | None:
        """Runs both sides and compares them. None if either refuses."""
        outputs = self.outputs()
        return self.compare(outputs) if outputs else None

    def first_differing_call(self) -> str | None:
        """The first function whose result differs, and which therefore differs on the same inputs."""
        first, second = (side.calls(self.inputs, self.conditions) for side in (self.a, self.b))
        for a, b in zip(first, second, strict=False):
            if a.checksum != b.checksum and not (self.first_row and a.first_row_checksum == b.checksum):
                return a.function
        return None

    def is_valid(self, worker: RunWorker) -> bool:
        """Whether the sides compute the same thing. Only a row alone may not, as in a sum over columns.

        It does if the sides agree in the highest precision, on `worker`.
        """
        if not self.first_row:
            return True
        difference = self.with_sides(lambda side: side.in_highest_precision(self.inputs, worker)).difference()
        if difference is None or difference.mismatch or difference.nonfinite:
            return False
        return difference.max_scaled <= _SAME_COMPUTATION


def _in_narrower_dtype(a: Array, b: Array) -> tuple[Array, Array]:
    if a.dtype == b.dtype or a.dtype not in FLOATS or b.dtype not in FLOATS:
        return a, b
    narrower = max(a.dtype, b.dtype, key=lambda dtype: FLOATS[dtype].epsilon)
    return Array.of(a.values(), narrower), Array.of(b.values(), narrower)


def widened(job: Job, inputs: Arrays) -> Job:
    """`job` in the highest precision, on the CPU."""
    setup = [f"{name} = {name}.to(torch.{WIDER[a.dtype]})" for name, a in inputs.items() if a.dtype in WIDER]
    # A factory has no input to follow, and names its dtype.
    code = job.code if inputs else _NARROW_DTYPE.sub(lambda match: f"dtype=torch.{WIDER[match[1]]}", job.code)
    return Job(code, job.settings.for_reference(), (*setup, *job.setup))


def reference_flaw(calls: Sequence[RecordedCall]) -> str | None:
    """Why a widened job with these calls is not the same computation in the highest precision."""
    for call in calls:
        if call.rounds and call.dtype in WIDER and not call.builds_module:
            return f"{call.function} gives {call.dtype} whatever the inputs' dtype"
        if call.draws and call.dtype in WIDER.values():
            return f"{call.function} draws other numbers in {call.dtype}"
    return None
