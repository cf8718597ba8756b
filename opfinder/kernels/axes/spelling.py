"""Other ways to write the same operation. One that torch refuses is simply not a spelling of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opfinder.kernels.arrays import is_inexact
from opfinder.kernels.axes.base import ComparisonAxis
from opfinder.kernels.cases import Case, Variant
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.division import times_reciprocal
from opfinder.kernels.programs.syntax import Operation
from opfinder.kernels.programs.unfused import unfused

_SCALAR_AS_TENSOR = (
    "torch.full_like({like}, {scalar})",
    "{like}.new_tensor({scalar})",
    "torch.tensor({scalar}, dtype={like}.dtype)",  # stays on the CPU whatever the device
)
_LARGEST_INT8 = 127


class _Spelling(NamedTuple):
    kind: str
    code: str
    shown: str | None = None  # if the code is too long to name it


class SpellingAxis(ComparisonAxis):
    """Compares an operator, its function, its `out=` and in-place forms, and a scalar with a tensor of it."""

    name = "spelling"
    sides_are_code = True
    needs = "it takes one operation that has other forms, or a division"

    def variants(self, case: Case) -> Iterator[Variant]:
        seen = {case.code}
        for kind, code, shown in _spellings(case):
            if code not in seen:
                seen.add(code)
                yield Variant(kind=kind, name=shown or code, original=case.code, code=code)


def _spellings(case: Case) -> Iterator[_Spelling]:
    yield _Spelling("reciprocal", times_reciprocal(case.code))
    if operation := syntax.sole_operation(case.code):
        # Python sends `3 / x` to another method than any of its spellings reaches, so they are one kind.
        is_reflected = operation.form == "operator" and syntax.number(operation.operands[0]) is not None
        for spelling in (*_forms(operation, case), *_tensor_scalars(operation, case)):
            yield spelling._replace(kind="reflected") if is_reflected else spelling
        # A fused operator exists to do better than its parts at the extremes, so those are left out.
        if case.thorough and case.ordinary and (parts := unfused(operation)):
            yield _Spelling("unfused", parts)


def _forms(operation: Operation, case: Case) -> Iterator[_Spelling]:
    if not operation.has_other_forms:
        return
    function = case.code.partition("(")[0] if operation.form == "function" else f"torch.{operation.name}"
    yield _Spelling("function", operation.as_call(function))
    if operator := operation.as_operator():
        yield _Spelling("operator", operator)
    # Filled, so that a kernel which leaves it unwritten differs in the same way every time.
    with_out = operation.as_call(function, f"out=torch.ones_like({case.code})")
    yield _Spelling("out=", with_out, shown=operation.as_call(function, "out=..."))
    if code := operation.in_place(case.inputs, cloned=True):
        yield _Spelling("in place", code)


def _tensor_scalars(operation: Operation, case: Case) -> Iterator[_Spelling]:
    """The operation with a tensor in place of its one scalar."""
    tensors = [
        node.id for node in operation.operands if isinstance(node, ast.Name) and node.id in case.inputs
    ]
    scalars = [node for node in operation.operands if syntax.number(node) is not None]
    if not case.elementwise or not tensors or len(scalars) != 1:
        return
    like, scalar = tensors[-1], ast.unparse(scalars[0])
    if not _can_hold(case.inputs[like].dtype, scalar):
        return
    for formula in _SCALAR_AS_TENSOR:
        tensor = ast.parse(formula.format(like=like, scalar=scalar), mode="eval").body
        operands = tuple(tensor if node is scalars[0] else node for node in operation.operands)
        yield _Spelling("tensor", _in_same_form(replace(operation, operands=operands), case.code))


def _can_hold(dtype: str, scalar: str) -> bool:
    return is_inexact(dtype) or (dtype != "bool" and scalar.isdigit() and int(scalar) <= _LARGEST_INT8)


def _in_same_form(operation: Operation, original: str) -> str:
    """Writes a changed operation in the way in which `original` was written."""
    if operation.form == "operator" and (operator := operation.as_operator()):
        return operator
    return operation.as_call(original.partition("(")[0], without_receiver=operation.form == "method")
