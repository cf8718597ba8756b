"""Two sides that should agree on one output, in a form that can be run again with changes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opfinder.kernels.arrays import WIDER, Array
from opfinder.kernels.comparing.compare import Tolerance, compare
from opfinder.kernels.results import Difference
from opfinder.runtime.pool import Conditions, Inputs, Job, Outcome, Runner

_NARROW_DTYPE = re.compile(rf"dtype=torch\.({'|'.join(WIDER)})\b")


@dataclass(frozen=True)
class Side:
    name: str
    job: Job
    runner: Runner | None = None
    saved: Outcome | None = None  # in place of a runner

    @property
    def device(self) -> str:
        return self.job.settings.device_type

    def with_settings(self, **settings: Any) -> Side:
        return replace(self, job=replace(self.job, settings=replace(self.job.settings, **settings)))

    def with_code(self, code: str) -> Side:
        return replace(self, job=replace(self.job, code=code))

    def run(self, inputs: Inputs, conditions: Conditions) -> Outcome:
        return self.runner.run(inputs, self.job, conditions) if self.runner else self.saved or Outcome()

    def operators(self, inputs: Inputs, conditions: Conditions) -> Sequence[str]:
        """The ATen operators that this side runs; none if it is saved."""
        return replace(self, job=replace(self.job, inspect="operators")).run(inputs, conditions).operators


@dataclass(frozen=True)
class Trial:
    inputs: Inputs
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
        return bool(self.a.runner and self.b.runner)

    def outputs(self) -> tuple[Array, Array] | None:
        """Runs both sides. None if either refuses."""
        return self.pick(self.a.run(self.inputs, self.conditions), self.b.run(self.inputs, self.conditions))

    def pick(self, a: Outcome, b: Outcome) -> tuple[Array, Array] | None:
        if self.output not in a.outputs or self.output not in b.outputs:
            return None
        first, second = a.outputs[self.output], b.outputs[self.output]
        return first.holding(first.data[:1]) if self.first_row and first.shape else first, second

    def size_up(self, outputs: tuple[Array, Array]) -> Difference:
        return compare(*outputs, self.tolerance, round_b=self.round_b)

    def difference(self) -> Difference | None:
        outputs = self.outputs()
        return outputs and self.size_up(outputs)


def widened(job: Job, inputs: Inputs) -> Job:
    """`job` in the highest precision, on the CPU."""
    setup = [f"{name} = {name}.to(torch.{WIDER[a.dtype]})" for name, a in inputs.items() if a.dtype in WIDER]
    # A factory has no input to follow, and names its dtype.
    code = job.code if inputs else _NARROW_DTYPE.sub(lambda match: f"dtype=torch.{WIDER[match[1]]}", job.code)
    return Job(code, replace(job.settings, device="cpu", tf32=None), (*setup, *job.setup))
