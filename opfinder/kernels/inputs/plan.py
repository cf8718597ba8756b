"""Chooses the cases of a run: from the user's inputs, from the schema, and from OpInfo."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from opfinder.errors import OpfinderError, UsageError
from opfinder.kernels.arrays import Array, is_inexact, unpack
from opfinder.kernels.inputs import values
from opfinder.kernels.inputs.cases import Case
from opfinder.kernels.inputs.expand import Variety
from opfinder.kernels.inputs.files import read_input
from opfinder.kernels.inputs.probe import Fit, ProbeLostError, Prober
from opfinder.kernels.inputs.shapes import Shapes
from opfinder.kernels.options import Options
from opfinder.kernels.programs.calls import Template, expression_template, operator_templates, short_call
from opfinder.kernels.programs.namespaces import named_overload
from opfinder.runtime.pool import Bench, Inputs, NoOpInfoError, Runner
from opfinder.runtime.wire import Header

FALLBACK_DTYPES = ("float32", "int64", "bool", "complex64")
_MOST_CALLS = 3
_NO_KERNEL = "no dense kernel for the device"
_SAMPLES, _BRIEF_SAMPLES, _SAMPLES_REFILLED = 24, 8, 2
_LARGEST_REFILLED = 2**14


class NoInputsError(OpfinderError):
    """No inputs could be built. `reason` is one of a few fixed phrases, for a sweep to count."""

    def __init__(self, message: str, reason: str, detail: str | None) -> None:
        super().__init__(message)
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Plan:
    dtypes: tuple[str, ...]
    cases: Iterator[Case]  # made as they are needed, since some are large


def plan_expression(code: str, bench: Bench, options: Options) -> Plan:
    return _plan(bench, options, [expression_template(code)], None)


def plan_operator(function: str, description: Header | None, bench: Bench, options: Options) -> Plan:
    """Without a `description` of its signatures, only OpInfo can supply inputs."""
    named = [*options.files, *(name for name, _ in options.shapes if name)]
    templates = operator_templates(function, description, named) if description else []
    return _plan(bench, options, templates, function)


def _plan(bench: Bench, options: Options, templates: list[Template], function: str | None) -> Plan:
    try:
        return _Planner(bench, bench.lead, options, templates, function).plan()
    except NoInputsError as error:
        others = [runner for runner in bench.available if runner.report.device != bench.lead.report.device]
        if error.reason != _NO_KERNEL or not others or options.brief:
            raise
        return _Planner(bench, others[0], options, templates, function).plan()


class _Planner:
    def __init__(
        self, bench: Bench, prober: Runner, options: Options, templates: list[Template], function: str | None
    ) -> None:
        self._bench, self._options, self._templates, self._function = bench, options, templates, function
        self._prober = Prober(prober, options.conditions)
        self._files = {name: read_input(name, file, bench.lead.load) for name, file in options.files.items()}
        self._constrained = bool(options.files or options.shapes)
        self._opinfo_problem: str | None = None

    def plan(self) -> Plan:
        if self._constrained:
            self._templates = self._matching_templates()
        own = [array.dtype for array in self._files.values()]
        wanted = self._options.dtypes or tuple(sorted(own, key=lambda dtype: not is_inexact(dtype))[:1])
        lost: list[Case] = []
        for dtype in dict.fromkeys((*wanted, *(() if own and not self._options.dtypes else FALLBACK_DTYPES))):
            fits: list[Fit] = []
            try:
                fits += () if lost else self._fits(dtype)
            except ProbeLostError as error:
                lost.append(error.case)
            if self._wants_samples(fits):
                self._bench.start_opinfo()
            samples = self._samples(dtype, fits) if lost or not fits else []
            if fits or samples:
                dtypes = wanted or (dtype,)
                cases = (case for each in dtypes for case in self._cases(each, fits, samples))
                # Beside samples that are known to be valid, a guess that crashes says little.
                return Plan(dtypes, itertools.chain(() if samples else lost, cases))
        if lost:
            return Plan(wanted or (lost[0].dtype,), iter(lost))
        raise self._no_inputs()

    def _fits(self, dtype: str) -> Iterator[Fit]:
        found: list[Fit] = []
        for template in self._templates:
            # Calls through torch.ops come last, and only stand in for a binding that took nothing.
            if found and template.code.partition("(")[0] != found[0].template.code.partition("(")[0]:
                return
            fit = self._prober.fit(template, dtype, self._sizes(template), self._given(template, dtype))
            # An elementwise operator's overloads with fewer tensors take scalars, which are tried anyway.
            most = max(
                (len(earlier.template.operands) for earlier in found if earlier.elementwise), default=-1
            )
            if fit and (not fit.elementwise or template.converts or len(template.operands) > most):
                found.append(fit)
                yield fit
            if len(found) == _MOST_CALLS:
                return

    def _cases(self, dtype: str, fits: Sequence[Fit], drawn: Sequence[Case]) -> Iterator[Case]:
        """`drawn` holds the samples that are already at hand, perhaps of another dtype."""
        for fit in fits:
            variety = Variety(fit, dtype, self._options.conditions.seed, self._options.brief)
            if self._files:
                yield from variety.around(self._given(fit.template, dtype))
            else:
                yield from variety.of_values() if self._constrained else variety.of_everything()
        samples = drawn if drawn and drawn[0].dtype == dtype else self._samples(dtype, fits)
        if not samples and not fits:  # OpInfo says that the dtype is unsupported; let the targets say so
            samples = [replace(drawn[0], dtype=dtype, inputs=_cast(drawn[0].inputs, dtype))]
        yield from samples
        if not fits:
            yield from self._refilled(samples, dtype)
        if self._options.opinfo or not fits:
            for fit in self._sample_fits(samples, fits, dtype):
                yield from Variety(fit, dtype, self._options.conditions.seed, brief=True).of_a_sample()

    def _wants_samples(self, fits: Sequence[Fit]) -> bool:
        if not self._function or self._constrained or self._options.schema_only:
            return False
        # Samples are for all of an operator's overloads, and take seconds to import.
        is_covered = fits and (all(fit.elementwise for fit in fits) or named_overload(self._function))
        return self._options.opinfo or not is_covered

    def _samples(self, dtype: str, fits: Sequence[Fit]) -> list[Case]:
        if not self._wants_samples(fits):
            return []
        limit = _BRIEF_SAMPLES if self._options.brief else _SAMPLES
        request = {"function": self._function, "dtype": dtype, "seed": self._options.conditions.seed}
        try:
            header, blobs = self._bench.ask_opinfo({"do": "draw", "limit": limit, **request})
        except NoOpInfoError as error:
            self._opinfo_problem = str(error)
            return []
        remaining = iter(blobs)
        return [
            Case(short_call(code), unpack(specs, [next(remaining) for _ in specs]), dtype, "OpInfo sample")
            for code, specs in ((sample["code"], sample["inputs"]) for sample in header["samples"])
        ]

    def _sample_fits(self, samples: Sequence[Case], fits: Sequence[Fit], dtype: str) -> Iterator[Fit]:
        """Samples are too small for vector loops, so their other arguments are tried on our shapes too."""
        if any(kind != "value" for fit in fits for kind in fit.template.operands.values()):
            return
        taken = {_arguments(fit.template.code) for fit in fits}
        calls: dict[object, Case] = {}
        for case in samples:
            if 0 < len(case.inputs) <= 2 and all(array.dtype == dtype for array in case.inputs.values()):
                calls.setdefault(_arguments(case.code), case)
        for case in [case for key, case in calls.items() if key not in taken][:_MOST_CALLS]:
            with suppress(ProbeLostError):  # shapes that OpInfo did not mean for these arguments
                if fit := self._prober.fit(
                    Template(case.code, dict.fromkeys(case.inputs, "value")), dtype, None, {}
                ):
                    yield fit

    def _refilled(self, samples: Sequence[Case], dtype: str) -> Iterator[Case]:
        """Some samples again, with special values in their first operand."""
        suitable = [case for case in samples if "x" in case.inputs and case.inputs["x"].dtype == dtype]
        small = [case for case in suitable if case.size <= _LARGEST_REFILLED]
        largest = sorted(small, key=lambda case: -case.inputs["x"].size)[:_SAMPLES_REFILLED]
        for case in largest or sorted(suitable, key=lambda case: case.size)[:1]:
            for pattern in values.unusual(dtype, elementwise=False) if is_inexact(dtype) else ():
                x = values.generate(pattern, case.inputs["x"].shape, dtype, self._options.conditions.seed)
                inputs, twins = {**case.inputs, "x": x}, case.size <= _LARGEST_REFILLED
                yield replace(case, inputs=inputs, values=pattern.name, ordinary=False, twins=twins)

    def _matching_templates(self) -> list[Template]:
        """Those that take every operand that the user spoke of."""
        named = [*self._files, *(name for name, _ in self._options.shapes if name)]
        in_order = sum(name is None for name, _ in self._options.shapes)

        def takes(template: Template) -> bool:
            variables = {self._variable(template, name) for name in named}
            return variables <= set(template.operands) and len(template.operands) >= in_order

        matching = list(filter(takes, self._templates))
        if self._templates and not matching:
            fullest = max(self._templates, key=lambda template: len(template.operands))
            extra = [name for name in named if self._variable(fullest, name) not in fullest.operands]
            problem = f"has no operand {extra[0]!r}" if extra else f"takes fewer than {in_order} tensor(s)"
            operands = ", ".join(fullest.operands) or "none"
            raise UsageError(
                f"{fullest.code} {problem}; its operands for --input and --shape are: {operands}"
            )
        return matching

    @staticmethod
    def _variable(template: Template, name: str) -> str:
        return name if name in template.operands else template.aliases.get(name, name)

    def _given(self, template: Template, dtype: str) -> dict[str, Array]:
        given = {self._variable(template, name): array for name, array in self._files.items()}
        return _cast(given, dtype) if self._options.dtypes else given

    def _sizes(self, template: Template) -> Shapes | None:
        """An operand with no shape of its own takes the last that was given."""
        if not self._constrained:
            return None
        in_order = [shape for name, shape in self._options.shapes if name is None]
        sizes = {self._variable(template, name): shape for name, shape in self._options.shapes if name}
        sizes |= {self._variable(template, name): array.shape for name, array in self._files.items()}
        rest = [name for name in template.operands if name not in sizes]
        last = (in_order or list(sizes.values()))[-1]
        sizes |= dict(zip(rest, itertools.chain(in_order, itertools.repeat(last)), strict=False))
        return tuple(sizes[name] for name in template.operands)

    def _no_inputs(self) -> NoInputsError:
        refusal = self._prober.refusal
        call = self._templates[0].code if self._templates else short_call(f"{self._function}(x, ...)")
        if refusal is None:
            reason, problem = "arguments cannot be guessed", f"cannot guess the arguments of {self._function}"
        else:
            no_kernel = "Could not run" in refusal.message
            reason = _NO_KERNEL if no_kernel else "refuses the inputs"
            inputs = "the given inputs" if self._constrained else "every input tried"
            problem = f"{call} failed on {inputs}, first with {refusal.message.rstrip('.')}"
        advice = "--shape x=8x16 or --input x=FILE for each operand"
        if self._function:
            advice = f'the call with all its arguments, such as "{call}", and {advice}'
        message = "; ".join(filter(None, (problem, self._opinfo_problem))) + f". Pass {advice}"
        return NoInputsError(message, reason, refusal.message if refusal else None)


def _arguments(code: str) -> str:
    """`code` without its numbers, which rarely choose another kernel as a mode or a flag does."""
    return re.sub(r"-?\b\d[\d.e+-]*", "0", code)


def _cast(inputs: Inputs, dtype: str) -> dict[str, Array]:
    """Indices and masks beside floating-point inputs keep their dtype."""
    has_floats = any(is_inexact(array.dtype) for array in inputs.values())

    def cast(array: Array) -> Array:
        if array.dtype == dtype or (has_floats and not is_inexact(array.dtype)):
            return array
        exact = array.values() if dtype.startswith("complex") else array.values().real
        if dtype in ("float16", "bfloat16"):  # torch narrows by way of float32
            exact = Array.of(exact, "float32").data
        return Array.of(exact, dtype, array.recipe and f"{array.recipe}.to(torch.{dtype})")

    return {name: cast(array) for name, array in inputs.items()}
