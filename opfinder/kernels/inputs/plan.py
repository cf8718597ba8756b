"""Chooses the cases of a run: from the user's inputs, from the schema, and from OpInfo."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from opfinder.errors import OpfinderError
from opfinder.kernels.arrays import is_inexact, received
from opfinder.kernels.cases import Case
from opfinder.kernels.inputs import values
from opfinder.kernels.inputs.expand import CaseGenerator
from opfinder.kernels.inputs.given import GivenInputs, cast_inputs
from opfinder.kernels.inputs.probe import ProbeLostError, Prober, WorkingCall
from opfinder.kernels.options import RunOptions
from opfinder.kernels.pool import NoOpInfoError, RunPool, RunWorker
from opfinder.kernels.programs.calls import (
    CallTemplate,
    expression_template,
    operator_templates,
    optional_argument_templates,
)
from opfinder.kernels.programs.functions import abbreviated, is_overload
from opfinder.kernels.protocol import DrawSamples, FunctionDescription
from opfinder.kernels.results import SkipReason

_FALLBACK_DTYPES = ("float32", "int64", "bool", "complex64")
_MOST_CALLS = 3
_SAMPLES, _BRIEF_SAMPLES, _SAMPLES_REFILLED = 24, 8, 2
_LARGEST_REFILLED = 2**14


class NoInputsError(OpfinderError):
    """No inputs could be built. `detail` is torch's own error, if there was one."""

    def __init__(self, message: str, reason: SkipReason, detail: str | None) -> None:
        super().__init__(message)
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True)
class Plan:
    """What a run will try."""

    dtypes: tuple[str, ...]
    cases: Iterator[Case]  # made as they are needed, since some are large


def plan_expression(code: str, pool: RunPool, options: RunOptions) -> Plan:
    """The cases of the user's own code. Raises NoInputsError."""
    return _Planner(pool, options, [expression_template(code)], function=None).plan()


def plan_operator(
    function: str, description: FunctionDescription | None, pool: RunPool, options: RunOptions
) -> Plan:
    """The cases of a function; without a `description`, only OpInfo's. Raises NoInputsError."""
    templates = operator_templates(function, description, options.named_operands) if description else []
    optional = []
    if description and options.thorough:
        optional = optional_argument_templates(function, description, options.named_operands)
    return _Planner(pool, options, templates, function, optional).plan()


class _Planner:
    """Finds the calls that work, and then makes their cases."""

    def __init__(
        self,
        pool: RunPool,
        options: RunOptions,
        templates: Sequence[CallTemplate],
        function: str | None,
        optional: Sequence[CallTemplate] = (),
    ) -> None:
        self._pool = pool
        self._options = options
        self._seed = options.conditions.seed
        self._function = function
        self._given = GivenInputs(options, pool.primary)
        self._templates = self._given.matching(templates)
        self._optional = [] if self._given.fix_shapes else optional
        self._opinfo_problem: str | None = None

    def plan(self) -> Plan:
        """Tries the calls on the primary worker or, if its device has no kernel, on another device."""
        primary = self._pool.primary
        try:
            return self._plan_on(primary)
        except NoInputsError as error:
            others = [worker for worker in self._pool.available if worker.device_type != primary.device_type]
            if error.reason is not SkipReason.NO_KERNEL or not others or self._options.brief:
                raise
            return self._plan_on(others[0])

    def _plan_on(self, worker: RunWorker) -> Plan:
        self._prober = Prober(worker, self._options.conditions)
        wanted = self._wanted_dtypes()
        keeps_own_dtypes = self._given.files and not self._options.dtypes
        lost: list[Case] = []
        for dtype in wanted if keeps_own_dtypes else dict.fromkeys(wanted + _FALLBACK_DTYPES):
            calls: list[WorkingCall] = []
            if not lost:
                calls, lost = self._working_calls(dtype)
            if self._wants_samples(calls):
                self._pool.opinfo.start()
            samples = self._samples(dtype, calls) if lost or not calls else []
            if calls or samples:
                dtypes = wanted or (dtype,)
                cases: Iterator[Case] = (
                    case for each in dtypes for case in self._cases(each, calls, samples)
                )
                if self._options.thorough:
                    cases = _as_thorough(cases)
                # Beside samples that are known to be valid, a guess that crashes says little.
                return Plan(dtypes, cases if samples else itertools.chain(lost, cases))
        if lost:
            return Plan(wanted or (lost[0].dtype,), iter(lost))
        raise self._no_inputs()

    def _wanted_dtypes(self) -> tuple[str, ...]:
        """Those of `--dtype`, or else that of the user's files, floating-point ones first."""
        of_files = [array.dtype for array in self._given.files.values()]
        of_files.sort(key=lambda dtype: not is_inexact(dtype))
        return self._options.dtypes or tuple(of_files[:1])

    def _working_calls(self, dtype: str) -> tuple[list[WorkingCall], list[Case]]:
        """The first few calls that work, and the case that cost the worker, if one ended the search."""
        found: list[WorkingCall] = []
        for template in self._templates:
            # Calls through torch.ops come last, and only stand in for a binding that took nothing.
            if len(found) == _MOST_CALLS or (found and template.callee != found[0].template.callee):
                break
            sizes, arrays = self._given.shapes(template), self._given.arrays(template, dtype)
            try:
                call = self._prober.probe(template, dtype, sizes, arrays)
            except ProbeLostError as error:
                return found, [error.case]
            if call and not _is_scalar_overload(call, found):
                found.append(call)
        return found, []

    def _cases(self, dtype: str, calls: Sequence[WorkingCall], drawn: Sequence[Case]) -> Iterator[Case]:
        """The cases of one dtype. `drawn` holds the samples at hand, which may be of another."""
        for call in calls:
            generator = CaseGenerator(call=call, dtype=dtype, seed=self._seed, brief=self._options.brief)
            if self._given.files:
                yield from generator.with_inputs(self._given.arrays(call.template, dtype))
            elif self._given.fix_shapes:
                yield from generator.at_given_shapes()
            else:
                yield from generator.at_any_shape()
            if self._options.thorough and not self._given.files:
                yield from generator.special_in_each_operand()
        for call in self._probed(self._optional, dtype):
            yield from CaseGenerator(call=call, dtype=dtype, seed=self._seed, brief=True).for_sample()
        samples = drawn if drawn and drawn[0].dtype == dtype else self._samples(dtype, calls)
        if not samples and not calls:  # OpInfo says that the dtype is unsupported; let the targets say so
            samples = [replace(drawn[0], dtype=dtype, inputs=cast_inputs(drawn[0].inputs, dtype))]
        yield from samples
        if not calls:
            yield from self._refilled(samples, dtype)
        if self._options.opinfo or not calls:
            for call in self._calls_of_samples(samples, calls, dtype):
                yield from CaseGenerator(call=call, dtype=dtype, seed=self._seed, brief=True).for_sample()

    def _wants_samples(self, calls: Sequence[WorkingCall]) -> bool:
        if not self._function or self._given.fix_shapes or self._options.schema_only:
            return False
        if self._options.opinfo or not calls:
            return True
        # Samples are for all of an operator's overloads, and take seconds to import.
        return not (all(call.elementwise for call in calls) or is_overload(self._function))

    def _samples(self, dtype: str, calls: Sequence[WorkingCall]) -> list[Case]:
        if not self._function or not self._wants_samples(calls):
            return []
        limit = _BRIEF_SAMPLES if self._options.brief else _SAMPLES
        request = DrawSamples(function=self._function, dtype=dtype, seed=self._seed, limit=limit)
        try:
            samples = self._pool.opinfo.ask(request)
        except NoOpInfoError as error:
            self._opinfo_problem = str(error)
            return []
        return [
            Case(
                code=abbreviated(sample.code),
                inputs=received(sample.inputs),
                dtype=dtype,
                values="OpInfo sample",
            )
            for sample in samples
        ]

    def _calls_of_samples(
        self, samples: Sequence[Case], calls: Sequence[WorkingCall], dtype: str
    ) -> Iterator[WorkingCall]:
        """Tries the samples' other arguments on our shapes, since theirs are too small for vector loops."""
        if any(role != "value" for call in calls for role in call.template.operands.values()):
            return
        taken = {_without_numbers(call.template.code) for call in calls}
        distinct: dict[str, Case] = {}
        for case in samples:
            if 0 < len(case.inputs) <= 2 and all(array.dtype == dtype for array in case.inputs.values()):
                distinct.setdefault(_without_numbers(case.code), case)
        fresh = [case for key, case in distinct.items() if key not in taken][:_MOST_CALLS]
        yield from self._probed(
            [CallTemplate(case.code, dict.fromkeys(case.inputs, "value")) for case in fresh], dtype
        )

    def _probed(self, templates: Sequence[CallTemplate], dtype: str) -> Iterator[WorkingCall]:
        for template in templates:
            with suppress(ProbeLostError):  # shapes that are not meant for these arguments
                if call := self._prober.probe(template, dtype, sizes=None, given={}):
                    yield call

    def _refilled(self, samples: Sequence[Case], dtype: str) -> Iterator[Case]:
        """Some samples again, with special values in their first operand."""
        if not is_inexact(dtype):
            return
        suitable = [case for case in samples if "x" in case.inputs and case.inputs["x"].dtype == dtype]
        small = [case for case in suitable if case.size <= _LARGEST_REFILLED]
        largest = sorted(small, key=lambda case: -case.inputs["x"].size)[:_SAMPLES_REFILLED]
        for case in largest or sorted(suitable, key=lambda case: case.size)[:1]:
            for pattern in values.unusual(dtype, elementwise=False):
                x = values.generate(pattern, case.inputs["x"].shape, dtype, self._seed)
                yield replace(
                    case,
                    inputs={**case.inputs, "x": x},
                    values=pattern.name,
                    ordinary=False,
                    with_variants=case.size <= _LARGEST_REFILLED,
                )

    def _no_inputs(self) -> NoInputsError:
        refusal = self._prober.refusal
        call = self._templates[0].code if self._templates else abbreviated(f"{self._function}(x, ...)")
        if refusal is None:
            reason, problem = SkipReason.NO_GUESS, f"cannot guess the arguments of {self._function}"
        else:
            reason = SkipReason.NO_KERNEL if refusal.lacks_kernel else SkipReason.REFUSED
            inputs = "the given inputs" if self._given.fix_shapes else "every input tried"
            problem = f"{call} failed on {inputs}, first with {refusal.message.rstrip('.')}"
        advice = "--shape x=8x16 or --input x=FILE for each operand"
        if self._function:
            advice = f'the call with all its arguments, such as "{call}", and {advice}'
        if self._opinfo_problem:
            problem += f"; {self._opinfo_problem}"
        return NoInputsError(f"{problem}. Pass {advice}", reason, refusal.message if refusal else None)


def _as_thorough(cases: Iterator[Case]) -> Iterator[Case]:
    """Marks the cases, and leaves two of each dtype, one with NaN, to a compiling target."""
    compiled = set()
    for case in cases:
        kind = (case.dtype, any(array.has_nan for array in case.inputs.values()))
        yield replace(case, thorough=True, eager_only=kind in compiled)
        compiled.add(kind)


def _is_scalar_overload(call: WorkingCall, earlier: Sequence[WorkingCall]) -> bool:
    """Whether it is an earlier elementwise call with scalars for tensors, which is tried anyway."""
    if not call.elementwise or call.template.converts:
        return False
    count = len(call.template.operands)
    return any(other.elementwise and len(other.template.operands) >= count for other in earlier)


def _without_numbers(code: str) -> str:
    """`code` with 0 for each number, since numbers rarely choose another kernel as a mode or a flag does."""
    return re.sub(r"-?\b\d[\d.e+-]*", "0", code)
