"""Tries a call out on small inputs, to learn which shapes it takes and whether it is elementwise."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from opfinder.kernels.arrays import COMPLEX_PARTS, FLOATS, Array, is_inexact
from opfinder.kernels.comparing.compare import Tolerance, compare
from opfinder.kernels.inputs import shapes, values
from opfinder.kernels.inputs.cases import Case
from opfinder.kernels.inputs.shapes import Family, Shapes
from opfinder.kernels.inputs.values import Pattern
from opfinder.kernels.programs.calls import Template
from opfinder.runtime.pool import Conditions, Inputs, Outcome, Runner

# An output this many times its inputs, like an outer product's, would not fit at the large sizes.
_MOST_GROWTH = 4
_MOST_FAMILIES = 4
# Some kernels trust their caller's shapes. On guessed ones they run over, into this much spare memory.
_PADDED = "{t} = torch.cat([{t}.flatten(), {t}.new_full((2**14,), {filler})])[: {t}.numel()].view({t}.shape)"
_OVERRUN = Outcome(failure="error", message="it reads past the end of its inputs")


@dataclass(frozen=True)
class Fit:
    """A call, and the inputs that it was seen to take."""

    template: Template
    families: tuple[Family, ...]
    elementwise: bool
    one_result: bool
    in_unit_interval: bool  # it refuses normal values, as a probability would


class ProbeLostError(Exception):
    """The worker crashed or hung on `case`, which then is the result."""

    def __init__(self, case: Case) -> None:
        self.case = case


def fill(template: Template, sizes: Shapes, dtype: str, pattern: Pattern, seed: int) -> dict[str, Array]:
    kinds = {
        "value": (pattern, dtype),
        "index": (values.INDICES, "int64"),
        "mask": (values.BOOLEANS, "bool"),
        "count": (values.COUNTS, dtype),
    }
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
        guarded = sizes is None and len(template.operands) > 1
        for pattern, tier in itertools.product(patterns, tiers):
            taken, one_result = [], True
            for family in tier:
                inputs = {**fill(template, family.small, dtype, pattern, self._conditions.seed), **given}
                outputs = self._try(Case(template.code_for(dtype), inputs, dtype, pattern.name), guarded)
                if outputs is not None:
                    taken.append(Family(family.small) if _grows(inputs, outputs) else family)
                    one_result &= "" in outputs
            if taken:
                families, elementwise = tuple(taken[:_MOST_FAMILIES]), self._is_elementwise(template, dtype)
                return Fit(template, families, elementwise, one_result, pattern is values.UNIT)
        return None

    def _try(self, case: Case, guarded: bool) -> Mapping[str, Array] | None:
        outcome = self._run(case, filler=0 if guarded else None)
        if guarded and not outcome.failure and not _same(outcome, self._run(case, filler=1)):
            # Unless the result is never the same twice, it was the filler that changed it.
            outcome = _OVERRUN if _same(outcome, self._run(case, filler=0)) else outcome
        if outcome.failure:
            self.refusal = self.refusal or outcome
        return None if outcome.failure else outcome.outputs

    def _run(self, case: Case, filler: int | None) -> Outcome:
        setup = () if filler is None else tuple(_PADDED.format(t=name, filler=filler) for name in case.inputs)
        outcome = self._runner.run(case.inputs, self._runner.job(case.code, setup), self._conditions)
        if outcome.lost:
            known = {self._runner.target.name: outcome}
            raise ProbeLostError(replace(case, values=f"a guess of {case.values}", twins=False, known=known))
        return outcome

    def _is_elementwise(self, template: Template, dtype: str) -> bool:
        """Whether each part of the inputs gives that part of the result, in one dimension and in two."""
        count = len(template.operands)
        if not count or "index" in template.operands.values():
            return False
        patterns = [values.UNIT if is_inexact(dtype) else values.usual(dtype)]
        if count > 1 and is_inexact(dtype):
            patterns.append(values.WHOLE)  # operands that share no value hide a search, such as `isin`
        first, *others = (self._works_in_parts(template, dtype, pattern) for pattern in patterns)
        return bool(first) and False not in others

    def _works_in_parts(self, template: Template, dtype: str, pattern: Pattern) -> bool | None:
        """None if the call refuses these values."""
        inputs = fill(
            template, shapes.rows(len(template.operands)).small, dtype, pattern, self._conditions.seed
        )
        parts = ("", "[0]", "[-1, 3:]", "[1:3, :5]")
        setups = [tuple(f"{name} = {name}{part}.clone()" for name in inputs) for part in parts]
        jobs = [self._runner.job(template.code_for(dtype), setup) for setup in setups]
        whole, *pieces = self._runner.start(inputs, jobs, self._conditions).result()
        indices: tuple[Any, ...] = (0, (-1, slice(3, None)), (slice(1, 3), slice(5)))
        if not whole.outputs:
            return None
        return all(
            array.shape == shapes.rows(1).small[0]
            and name in piece.outputs
            and _roughly_equal(array.holding(array.data[index]), piece.outputs[name])
            for name, array in whole.outputs.items()
            for index, piece in zip(indices, pieces, strict=True)
        )


def _grows(inputs: Inputs, outputs: Mapping[str, Array]) -> bool:
    taken, made = (sum(array.size for array in arrays.values()) for arrays in (inputs, outputs))
    return len(outputs) > _MOST_GROWTH * max(len(inputs), 2) or made > _MOST_GROWTH * taken


def _same(a: Outcome, b: Outcome) -> bool:
    return a.outputs.keys() == b.outputs.keys() and all(
        a.outputs[n].bytes == b.outputs[n].bytes for n in a.outputs
    )


def _roughly_equal(a: Array, b: Array) -> bool:
    limits = FLOATS.get(COMPLEX_PARTS.get(a.dtype, a.dtype))
    slack = limits.epsilon**0.5 if limits else 0
    return not compare(a, b, Tolerance(slack, slack / 100)).beyond
