"""Tries a call out on small inputs, to learn which shapes it takes and whether it is elementwise."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from opfinder.kernels.arrays import FLOATS, Array, Arrays, is_inexact, real_dtype
from opfinder.kernels.cases import Case, JobOutcome
from opfinder.kernels.comparing.compare import Tolerance, compare
from opfinder.kernels.inputs import shapes, values
from opfinder.kernels.inputs.shapes import OperandShapes, ShapeFamily
from opfinder.kernels.inputs.values import ValuePattern
from opfinder.kernels.pool import RunWorker
from opfinder.kernels.programs.calls import CallTemplate
from opfinder.kernels.protocol import Conditions

# An output this many times its inputs, like an outer product's, would not fit at the large sizes.
_MOST_GROWTH = 4
_MOST_FAMILIES = 4
# Some kernels trust their caller's shapes. On guessed ones they run over, into this much spare memory.
_PADDED = "{t} = torch.cat([{t}.flatten(), {t}.new_full((2**14,), {filler})])[: {t}.numel()].view({t}.shape)"
_OVERRUN = JobOutcome(failure="error", message="it reads past the end of its inputs")
# Parts of a matrix, as code for a worker and as an index for NumPy.
_PARTS: dict[str, int | tuple[int | slice, slice]] = {
    "[0]": np.s_[0],
    "[-1, 3:]": np.s_[-1, 3:],
    "[1:3, :5]": np.s_[1:3, :5],
}


@dataclass(frozen=True, kw_only=True)
class WorkingCall:
    """A call, and the inputs that it was seen to take."""

    template: CallTemplate
    families: tuple[ShapeFamily, ...]
    elementwise: bool
    one_result: bool
    in_unit_interval: bool  # it refuses normal values, as a probability would


class ProbeLostError(Exception):
    """The worker crashed or hung on `case`, which then is the result."""

    def __init__(self, case: Case) -> None:
        self.case = case


def fill(
    template: CallTemplate, sizes: OperandShapes, *, dtype: str, pattern: ValuePattern, seed: int
) -> dict[str, Array]:
    """An array for each operand. Indices, masks and counts have patterns of their own."""
    by_role = {
        "value": (pattern, dtype),
        "index": (values.INDICES, "int64"),
        "mask": (values.BOOLEANS, "bool"),
        "count": (values.COUNTS, dtype),
    }
    arrays = {}
    for position, ((name, role), shape) in enumerate(zip(template.operands.items(), sizes, strict=True)):
        own_pattern, own_dtype = by_role[role]
        arrays[name] = values.generate(own_pattern, shape, own_dtype, seed + position)
    return arrays


class Prober:
    """Tries calls on one worker."""

    def __init__(self, worker: RunWorker, conditions: Conditions) -> None:
        self._worker = worker
        self._conditions = replace(conditions, backward=False)
        self.refusal: JobOutcome | None = None  # the first one, which is for the likeliest call

    def probe(
        self, template: CallTemplate, dtype: str, sizes: OperandShapes | None, given: Arrays
    ) -> WorkingCall | None:
        """Tries `sizes` with the `given` inputs in place, or else the usual families of shapes."""
        tiers = shapes.tiers(len(template.operands)) if sizes is None else [[ShapeFamily(sizes)]]
        patterns = (values.NORMAL, values.UNIT) if is_inexact(dtype) else (values.usual(dtype),)
        guarded = sizes is None and len(template.operands) > 1
        for pattern, tier in itertools.product(patterns, tiers):
            taken, one_result = [], True
            for family in tier:
                inputs = fill(
                    template, family.small, dtype=dtype, pattern=pattern, seed=self._conditions.seed
                )
                inputs.update(given)
                case = Case(code=template.code_for(dtype), inputs=inputs, dtype=dtype, values=pattern.name)
                outputs = self._try(case, guarded)
                if outputs is not None:
                    taken.append(ShapeFamily(family.small) if _grows(inputs, outputs) else family)
                    one_result = one_result and "" in outputs
            if taken:
                return WorkingCall(
                    template=template,
                    families=tuple(taken[:_MOST_FAMILIES]),
                    elementwise=self._is_elementwise(template, dtype),
                    one_result=one_result,
                    in_unit_interval=pattern is values.UNIT,
                )
        return None

    def _try(self, case: Case, guarded: bool) -> Arrays | None:
        """The outputs; None if the call refuses the inputs or, if `guarded`, reads past their end."""
        outcome = self._run(case, filler=0 if guarded else None)
        if guarded and not outcome.failure and self._reads_filler(case, outcome):
            outcome = _OVERRUN
        if outcome.failure:
            self.refusal = self.refusal or outcome
            return None
        return outcome.outputs

    def _reads_filler(self, case: Case, with_zeros: JobOutcome) -> bool:
        if _same(with_zeros, self._run(case, filler=1)):
            return False
        # Unless the result is never the same twice, it was the filler that changed it.
        return _same(with_zeros, self._run(case, filler=0))

    def _run(self, case: Case, filler: int | None) -> JobOutcome:
        setup = () if filler is None else tuple(_PADDED.format(t=name, filler=filler) for name in case.inputs)
        outcome = self._worker.run(case.inputs, self._worker.job(case.code, setup), self._conditions)
        if outcome.lost:
            known = {self._worker.name: outcome}
            raise ProbeLostError(
                replace(case, values=f"a guess of {case.values}", with_variants=False, known=known)
            )
        return outcome

    def _is_elementwise(self, template: CallTemplate, dtype: str) -> bool:
        """Whether each part of the inputs gives that part of the result, in one dimension and in two."""
        count = len(template.operands)
        if not count or "index" in template.operands.values():
            return False
        patterns = [values.UNIT if is_inexact(dtype) else values.usual(dtype)]
        if count > 1 and is_inexact(dtype):
            patterns.append(values.WHOLE)  # operands that share no value hide a search, such as `isin`
        first, *others = (self._works_in_parts(template, dtype, pattern) for pattern in patterns)
        return bool(first) and False not in others

    def _works_in_parts(self, template: CallTemplate, dtype: str, pattern: ValuePattern) -> bool | None:
        """Whether the parts of a matrix give the parts of its result; None if the call refuses the values."""
        sizes = shapes.rows(len(template.operands)).small
        inputs = fill(template, sizes, dtype=dtype, pattern=pattern, seed=self._conditions.seed)
        setups = [tuple(f"{name} = {name}{part}.clone()" for name in inputs) for part in ("", *_PARTS)]
        jobs = [self._worker.job(template.code_for(dtype), setup) for setup in setups]
        whole, *pieces = self._worker.start(inputs, jobs, self._conditions).result()
        if not whole.outputs:
            return None
        return all(
            array.shape == sizes[0]
            and name in piece.outputs
            and _roughly_equal(array.holding(array.data[index]), piece.outputs[name])
            for name, array in whole.outputs.items()
            for index, piece in zip(_PARTS.values(), pieces, strict=True)
        )


def _grows(inputs: Arrays, outputs: Arrays) -> bool:
    taken, made = (sum(array.size for array in arrays.values()) for arrays in (inputs, outputs))
    return len(outputs) > _MOST_GROWTH * max(len(inputs), 2) or made > _MOST_GROWTH * taken


def _same(a: JobOutcome, b: JobOutcome) -> bool:
    if a.outputs.keys() != b.outputs.keys():
        return False
    return all(array.bytes == b.outputs[name].bytes for name, array in a.outputs.items())


def _roughly_equal(a: Array, b: Array) -> bool:
    limits = FLOATS.get(real_dtype(a.dtype))
    slack = limits.epsilon**0.5 if limits else 0
    return not compare(a, b, Tolerance(rtol=slack, atol=slack / 100)).beyond
