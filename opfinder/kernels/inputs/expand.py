"""Multiplies one working call into cases: values, lengths, and scalars in place of tensors."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opfinder.kernels.arrays import Arrays, is_inexact
from opfinder.kernels.cases import Case
from opfinder.kernels.inputs import shapes, values
from opfinder.kernels.inputs.probe import WorkingCall, fill
from opfinder.kernels.inputs.shapes import OperandShapes
from opfinder.kernels.inputs.values import ValuePattern
from opfinder.kernels.programs import syntax

_SCALARS = ("3", "13", "0.1")  # none has an exact reciprocal
_SHORTCUT_SCALARS = ("2", "0.5", "-1", "0", "-0.0", "inf", "nan")  # kernels have special paths for these
_INTEGER_SCALARS = ("3", "13")
_BRIEF_LENGTH = 512
_LARGEST_VARIED = 2**24  # larger shapes get ordinary values only


@dataclass(frozen=True, kw_only=True)
class CaseGenerator:
    """Makes the cases of one call in one dtype."""

    call: WorkingCall
    dtype: str
    seed: int
    brief: bool  # fewer cases, for a sweep

    def with_inputs(self, given: Arrays) -> Iterator[Case]:
        """The user's inputs, with generated tensors and then with numbers for the other operands."""
        case = self._case(self.call.families[0].small, self._usual)
        case = replace(case, inputs={**case.inputs, **given}, values="given inputs")
        yield case
        if self.call.elementwise:
            yield from (each for each in self._with_scalars(case) if set(given) <= set(each.inputs))

    def at_given_shapes(self) -> Iterator[Case]:
        """Each kind of values, at the user's shapes."""
        sizes = self.call.families[0].small
        usual = self._case(sizes, self._usual)
        yield usual
        if sum(map(math.prod, sizes)) > _LARGEST_VARIED:
            return
        if self.call.elementwise:
            yield from self._with_scalars(usual)
        for pattern in self._unusual(elementwise=False):
            yield self._case(sizes, pattern)

    def at_any_shape(self) -> Iterator[Case]:
        """Each kind of values, at the shapes that the call was seen to take."""
        if not self.call.template.operands:
            yield replace(self._case((), self._usual), values="no inputs")
        elif self.call.elementwise:
            yield from self._elementwise()
        else:
            yield from self._general()

    def for_sample(self) -> Iterator[Case]:
        """A few cases for a call that was taken from OpInfo."""
        family = self.call.families[0]
        if self.call.elementwise:
            usual = self._case(self._vectors(_BRIEF_LENGTH), self._usual)
            yield usual
            yield self._crossed(usual, zero=is_inexact(self.dtype))
        else:
            yield self._case(family.large[0] if family.large else family.small, self._usual)

    def special_in_each_operand(self) -> Iterator[Case]:
        """Special values in one operand at a time, among ordinary ones."""
        usual = self._case(self.call.families[0].small, self._usual)
        if not is_inexact(self.dtype):
            return
        for name, role in self.call.template.operands.items():
            for pattern in values.IN_ONE_OPERAND if role == "value" else ():
                special = values.generate(pattern, usual.inputs[name].shape, self.dtype, self.seed)
                inputs = {**usual.inputs, name: special}
                yield replace(usual, inputs=inputs, values=f"{pattern.name} in {name}", ordinary=False)

    @property
    def _usual(self) -> ValuePattern:
        if self.call.in_unit_interval and is_inexact(self.dtype):
            return values.UNIT
        return values.usual(self.dtype)

    @property
    def _lengths(self) -> tuple[int, ...]:
        return shapes.SHORT_LENGTHS if self.brief else (0, *shapes.SHORT_LENGTHS, *shapes.THREADED_LENGTHS)

    def _unusual(self, elementwise: bool) -> list[ValuePattern]:
        return [pattern for pattern in values.unusual(self.dtype, elementwise) if pattern is not self._usual]

    def _case(self, sizes: OperandShapes, pattern: ValuePattern, with_variants: bool = True) -> Case:
        template = self.call.template
        return Case(
            code=template.code_for(self.dtype),
            inputs=fill(template, sizes, dtype=self.dtype, pattern=pattern, seed=self.seed),
            dtype=self.dtype,
            values=pattern.name,
            ordinary=pattern.ordinary,
            elementwise=self.call.elementwise,
            with_variants=with_variants,
            one_result=self.call.one_result,
        )

    def _vectors(self, length: int) -> OperandShapes:
        return ((length,),) * len(self.call.template.operands)

    def _elementwise(self) -> Iterator[Case]:
        count = len(self.call.template.operands)
        sizes = self._vectors(_BRIEF_LENGTH) if self.brief else shapes.vectors(count).large[0]
        usual = self._case(sizes, self._usual)
        yield usual
        yield from self._with_scalars(usual)
        yield self._case(shapes.rows(count).small, self._usual)
        for pattern in self._unusual(elementwise=True):
            yield self._case(self._vectors(_BRIEF_LENGTH), pattern)
        yield from self._specials(usual)
        for length in (*self._lengths, shapes.LONG_LENGTHS[0]):
            yield self._case(self._vectors(length), self._usual, with_variants=False)

    def _specials(self, usual: Case) -> Iterator[Case]:
        yield self._crossed(usual, zero=True)
        if not is_inexact(self.dtype) and self.dtype != "bool":
            # An integer division refuses a whole tensor that holds one zero.
            yield self._crossed(usual, zero=False)
        for scalar_case in self._with_scalars(usual, special=True):
            yield self._crossed(scalar_case, zero=True)

    def _crossed(self, case: Case, zero: bool) -> Case:
        """The case with every combination of special values in its operands."""
        roles = self.call.template.operands
        names = [name for name in case.inputs if roles[name] == "value"]
        if not names:
            return case
        arrays = values.crossed_specials(len(names), self.dtype, self.seed, zero=zero)
        crossed = dict(zip(names, arrays, strict=True))
        others = self._case(self._vectors(arrays[0].size), self._usual).inputs
        inputs = {name: crossed.get(name, others[name]) for name in case.inputs}
        return replace(case, inputs=inputs, values="special values", ordinary=False)

    def _scalars(self, special: bool) -> tuple[str, ...]:
        if not is_inexact(self.dtype):
            return _INTEGER_SCALARS
        return _SCALARS + _SHORTCUT_SCALARS if special else _SCALARS

    def _with_scalars(self, case: Case, special: bool = False) -> Iterator[Case]:
        """The case with a Python number for its last operand, and with one for its first."""
        operation = syntax.sole_operation(case.code)
        names = [name for name, role in self.call.template.operands.items() if role == "value"]
        if not operation or len(names) < 2 or self.dtype == "bool":
            return
        if not all(isinstance(node, ast.Name | ast.Constant) for node in operation.operands):
            return
        code = case.code
        if operation.function == f"torch.{operation.name}":
            # People write `x / 3`; `torch.div(x, 3)` is then one of its spellings.
            code = operation.as_operator() or code
        scalars = self._scalars(special)
        choices = [{names[-1]: scalar} for scalar in scalars]
        if len(names) > 2:  # clamp takes two scalars or none
            choices += [{**dict.fromkeys(names[1:], "0"), names[-1]: scalar} for scalar in scalars]
        elif operation.form != "method":
            choices.append({names[0]: scalars[0], names[1]: names[0]})  # 3 / x
        for choice in choices:
            written = syntax.substitute(code, choice)
            inputs = {name: case.inputs[name] for name in syntax.variables(written)}
            yield replace(case, code=written, inputs=inputs)

    def _general(self) -> Iterator[Case]:
        families = self.call.families
        for family in families:
            for sizes in (*family.large, family.small):
                yield self._case(sizes, self._usual)
        varied = families[:2]
        for family in varied[-1:] if self.brief else varied:
            for pattern in self._unusual(elementwise=False):
                yield self._case(family.small, pattern)
        if shapes.vectors(len(self.call.template.operands)) in families:
            for length in self._lengths:
                yield self._case(self._vectors(length), self._usual, with_variants=False)
            for length in shapes.LONG_LENGTHS[:1] if self.brief else shapes.LONG_LENGTHS:
                yield self._case(self._vectors(length), self._usual, with_variants=not self.brief)
