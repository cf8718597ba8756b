"""Tries a call out on small inputs, to learn which shapes it takes and whether it is elementwise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from opfinder.kernels.arrays import COMPLEX_PARTS, FLOATS, Array, is_inexact
from opfinder.kernels.comparing.compare import Tolerance, compare
from opfinder.kernels.execution.bench import Conditions, Inputs, Outcome, Runner
from opfinder.kernels.inputs import shapes, values
from opfinder.kernels.inputs.cases import Case
from opfinder.kernels.inputs.shapes import Family, Shapes
from opfinder.kernels.inputs.values import Pattern
from opfinder.kernels.programs.calls import Template

# An output this many times its inputs, like an outer product's, would not fit at the large sizes.
_MOST_GROWTH = 4
_MOST_FAMILIES = 4


@dataclass(frozen=True)
class Fit:
    """A call, and the inputs that it was seen to take."""

    template: Template
    families: tuple[Family, ...]
    elementwise: bool
    in_unit_interval: bool  # it refuses normal values, as a probability would


class ProbeLostError(Exception):
    """The worker crashed or hung on `case`, which then is the result."""

    def __init__(self, case: Case) -> None:
        self.case = case


def fill(template: Template, sizes: Shapes, dtype: str, pattern: Pattern, seed: int) -> dict[str, Array]:
    kinds = {"value": (pattern, dtype), "index": (values.INDICES, "int64"), "mask": (values.BOOLEANS, "bool")}
    return {
        name: values.generate(kinds[kind][0], shape, kinds[kind][1], seed + position)
        for position, ((name, kind), shape) in enumerate(zip(template.operands.items(), sizes, strict=True))
    }


class Prober:
    def __init__(self, runner: Runner, conditions: Conditions) -> None:
        self._runner = runner
        self._conditions = replace(conditions, backward=False)
        self.refusal: Outcome | None = None  # the first one, which is for the likeliest call

    def fit(self, template: Template, dtype: str, sizes: Shapes | None, given: Inputs) -> Fit | None:
        """Tries `sizes` with the `given` inputs in place, or else the usual families of shapes."""
        tiers = shapes.tiers(len(template.operands)) if sizes is None else [[Family(sizes)]]
        patterns = (values.NORMAL, values.UNIT) if is_inexact(dtype) else (values.usual(dtype),)
        for pattern in patterns:
            for tier in tiers:
                taken = [
                    found for family in tier if (found := self._try(template, family, dtype, pattern, given))
                ]
                if taken:
                    elementwise = self._is_elementwise(template, dtype)
                    return Fit(template, tuple(taken[:_MOST_FAMILIES]), elementwise, pattern is values.UNIT)
        return None

    def accepts(self, case: Case) -> Mapping[str, Array] | None:
        outcome = self._runner.run(case.inputs, self._runner.job(case.code), self._conditions)
        if outcome.lost:
            raise ProbeLostError(replace(case, twins=False, known={self._runner.target.name: outcome}))
        if outcome.failure:
            self.refusal = self.refusal or outcome
        return None if outcome.failure else outcome.outputs

    def _try(
        self, template: Template, family: Family, dtype: str, pattern: Pattern, given: Inputs
    ) -> Family | None:
        inputs = {**fill(template, family.small, dtype, pattern, self._conditions.seed), **given}
        outputs = self.accepts(Case(template.code_for(dtype), inputs, dtype, pattern.name))
        if outputs is None:
            return None
        grown = sum(array.size for array in outputs.values())
        too_many = len(outputs) > _MOST_GROWTH * max(len(inputs), 2)
        if too_many or grown > _MOST_GROWTH * sum(array.size for array in inputs.values()):
            return Family(family.small)
        return family

    def _is_elementwise(self, template: Template, dtype: str) -> bool:
        """Whether each part of the inputs gives that part of the result, in one dimension and in two."""
        count = len(template.operands)
        if not count or "index" in template.operands.values():
            return False
        pattern = values.UNIT if is_inexact(dtype) else values.usual(dtype)
        inputs = fill(template, shapes.rows(count).small, dtype, pattern, self._conditions.seed)
        parts = ("", "[0]", "[-1, 3:]", "[1:3, :5]")
        setups = [tuple(f"{name} = {name}{part}.clone()" for name in inputs) for part in parts]
        jobs = [self._runner.job(template.code_for(dtype), setup) for setup in setups]
        whole, *pieces = self._runner.start(inputs, jobs, self._conditions).result()
        indices = (0, (-1, slice(3, None)), (slice(1, 3), slice(5)))
        return bool(whole.outputs) and all(
            array.shape == shapes.rows(1).small[0]
            and name in piece.outputs
            and _roughly_equal(array.holding(array.data[index]), piece.outputs[name])
            for name, array in whole.outputs.items()
            for index, piece in zip(indices, pieces, strict=True)
        )


def _roughly_equal(a: Array, b: Array) -> bool:
    limits = FLOATS.get(COMPLEX_PARTS.get(a.dtype, a.dtype))
    slack = limits.epsilon**0.5 if limits else 0
    return not compare(a, b, Tolerance(slack, slack / 100)).beyond
