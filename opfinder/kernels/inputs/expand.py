"""Multiplies one working call into cases: values, lengths, and scalars in place of tensors."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opfinder.kernels.arrays import is_inexact
from opfinder.kernels.inputs import shapes, values
from opfinder.kernels.inputs.cases import Case
from opfinder.kernels.inputs.probe import Fit, fill
from opfinder.kernels.inputs.shapes import Shapes
from opfinder.kernels.inputs.values import Pattern
from opfinder.kernels.programs import syntax
from opfinder.runtime.pool import Inputs

_SCALARS = ("3", "13", "0.1")  # none has an exact reciprocal
_SHORTCUT_SCALARS = ("2", "0.5", "-1", "0", "-0.0", "inf", "nan")  # kernels have special paths for these
_INTEGER_SCALARS = ("3", "13")
_BRIEF_LENGTH = 512
_LARGEST_VARIED = 2**24  # larger shapes get ordinary values only


@dataclass(frozen=True)
class Variety:
    fit: Fit
    dtype: str
    seed: int
    brief: bool

    def around(self, given: Inputs) -> Iterator[Case]:
        """The user's inputs, with generated tensors and then with numbers for the other operands."""
        case = self._case(self.fit.families[0].small, self._usual)
        case = replace(case, inputs={**case.inputs, **given}, values="given inputs")
        yield case
        if self.fit.elementwise:
            yield from (each for each in self._with_scalars(case) if set(given) <= set(each.inputs))

    def of_values(self) -> Iterator[Case]:
        """Cases at the user's shapes."""
        sizes = self.fit.families[0].small
        is_huge = sum(map(math.prod, sizes)) > _LARGEST_VARIED
        for pattern in (self._usual, *(() if is_huge else self._unusual(elementwise=False))):
            case = self._case(sizes, pattern)
            yield case
            if pattern is self._usual and self.fit.elementwise and not is_huge:
                yield from self._with_scalars(case)

    def of_everything(self) -> Iterator[Case]:
        if not self.fit.template.operands:
            yield replace(self._case((), self._usual), values="no inputs")
        elif self.fit.elementwise:
            yield from self._elementwise()
        else:
            yield from self._general()

    def of_a_sample(self) -> Iterator[Case]:
        """A few cases for a call that was taken from OpInfo."""
        family = self.fit.families[0]
        if self.fit.elementwise:
            usual = self._case(self._vectors(_BRIEF_LENGTH), self._usual)
            yield from (usual, self._crossed(usual, zero=is_inexact(self.dtype)))
        else:
            yield self._case((*family.large, family.small)[0], self._usual)

    @property
    def _usual(self) -> Pattern:
        return (
            values.UNIT if self.fit.in_unit_interval and is_inexact(self.dtype) else values.usual(self.dtype)
        )

    @property
    def _lengths(self) -> tuple[int, ...]:
        return shapes.SHORT_LENGTHS if self.brief else (0, *shapes.SHORT_LENGTHS, *shapes.THREADED_LENGTHS)

    def _unusual(self, elementwise: bool) -> list[Pattern]:
        return [pattern for pattern in values.unusual(self.dtype, elementwise) if pattern is not self._usual]

    def _case(self, sizes: Shapes, pattern: Pattern, twins: bool = True) -> Case:
        template = self.fit.template
        inputs = fill(template, sizes, self.dtype, pattern, self.seed)
        code = template.code_for(self.dtype)
        return Case(
            code,
            inputs,
            self.dtype,
            pattern.name,
            pattern.ordinary,
            self.fit.elementwise,
            twins,
            self.fit.one_result,
        )

    def _vectors(self, length: int) -> Shapes:
        return ((length,),) * len(self.fit.template.operands)

    def _elementwise(self) -> Iterator[Case]:
        count = len(self.fit.template.operands)
        usual = self._case(
            self._vectors(_BRIEF_LENGTH) if self.brief else shapes.vectors(count).large[0], self._usual
        )
        yield usual
        yield from self._with_scalars(usual)
        yield self._case(shapes.rows(count).small, self._usual)
        for pattern in self._unusual(elementwise=True):
            yield self._case(self._vectors(_BRIEF_LENGTH), pattern)
        yield from self._specials(usual)
        for length in (*self._lengths, shapes.LONG_LENGTHS[0]):
            yield self._case(self._vectors(length), self._usual, twins=False)

    def _specials(self, usual: Case) -> Iterator[Case]:
        # An integer division refuses a whole tensor that holds one zero.
        for zero in (True,) if is_inexact(self.dtype) or self.dtype == "bool" else (True, False):
            case = self._crossed(usual, zero)
            yield case
        for scalar_case in self._with_scalars(usual, special=True):
            yield self._crossed(scalar_case, zero=True)

    def _crossed(self, case: Case, zero: bool) -> Case:
        kinds = self.fit.template.operands
        names = [name for name in case.inputs if kinds[name] == "value"]
        if not names:
            return case
        crossed = dict(
            zip(names, values.crossed_specials(len(names), self.dtype, self.seed, zero=zero), strict=True)
        )
        others = self._case(self._vectors(crossed[names[0]].size), self._usual).inputs
        inputs = {name: crossed.get(name, others[name]) for name in case.inputs}
        return replace(case, inputs=inputs, values="special values", ordinary=False)

    def _with_scalars(self, case: Case, special: bool = False) -> Iterator[Case]:
        """The case with a Python number for its last operand, and with one for its first."""
        operation = syntax.operation(syntax.expression(case.code))
        names = [name for name, kind in self.fit.template.operands.items() if kind == "value"]
        if not operation or len(names) < 2 or self.dtype == "bool":
            return
        if not all(isinstance(node, ast.Name | ast.Constant) for node in operation.operands):
            return
        # People write `x / 3`; `torch.div(x, 3)` is then one of its spellings.
        is_plain = operation.function == f"torch.{operation.name}"
        code = (is_plain and operation.as_operator()) or case.code
        scalars = (*_SCALARS, *_SHORTCUT_SCALARS * special) if is_inexact(self.dtype) else _INTEGER_SCALARS
        choices = [{names[-1]: scalar} for scalar in scalars]
        if len(names) > 2:  # clamp takes two scalars or none
            choices += [{**dict.fromkeys(names[1:], "0"), names[-1]: scalar} for scalar in scalars]
        elif operation.form != "method":
            choices.append({names[0]: scalars[0], names[1]: names[0]})  # 3 / x
        for choice in choices:
            written = syntax.substitute(code, choice)
            yield replace(
                case, code=written, inputs={name: case.inputs[name] for name in syntax.variables(written)}
            )

    def _general(self) -> Iterator[Case]:
        families = self.fit.families
        for family in families:
            for sizes in (*family.large, family.small):
                yield self._case(sizes, self._usual)
        for family in families[:2][-1 if self.brief else 0 :]:
            for pattern in self._unusual(elementwise=False):
                yield self._case(family.small, pattern)
        if shapes.vectors(len(self.fit.template.operands)) in families:
            for length in self._lengths:
                yield self._case(self._vectors(length), self._usual, twins=False)
            for length in shapes.LONG_LENGTHS[: 1 if self.brief else None]:
                yield self._case(self._vectors(length), self._usual, twins=not self.brief)
