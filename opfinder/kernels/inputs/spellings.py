"""Other ways to write the same operation. One that torch refuses is simply not a spelling of it."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from opfinder.kernels.arrays import is_inexact
from opfinder.kernels.inputs.cases import Case, Twin
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.syntax import Operation

_SCALAR_AS_TENSOR = (
    "torch.full_like({like}, {scalar})",
    "{like}.new_tensor({scalar})",
    "torch.tensor({scalar}, dtype={like}.dtype)",  # stays on the CPU whatever the device
)


def spellings(case: Case) -> Iterator[Twin]:
    found = {times_reciprocal(case.code): "reciprocal"}
    if operation := syntax.operation(syntax.expression(case.code)):
        is_reflected = operation.form == "operator" and syntax.number(operation.operands[0]) is not None
        for kind, code in (*_forms(operation, case), *_tensor_scalars(operation, case)):
            found.setdefault(code, "reflected" if is_reflected else kind)
    for code, kind in found.items():
        if code != case.code:
            yield Twin(
                "spelling",
                kind,
                case.code,
                code.replace(f"out=torch.ones_like({case.code})", "out=..."),
                code,
            )


def times_reciprocal(code: str, *, of_tensors: bool = False) -> str:
    """`code` with each division by a number, or with every division, written `a * (1 / b)`."""

    def changed(node: ast.AST) -> str | None:
        if not (found := syntax.division(node)) or syntax.number(found.dividend) == 1:
            return None
        divisor = syntax.number(found.divisor)
        if not of_tensors if divisor is None else not 0 < abs(divisor) < math.inf:
            return None
        return found.as_product(f"1 / ({ast.unparse(found.divisor)})")

    return syntax.rewrite(code, changed)


def _forms(operation: Operation, case: Case) -> Iterator[tuple[str, str]]:
    name = operation.name
    if not name.isidentifier() or name.endswith("_") or not operation.operands:
        return
    function = f"torch.{name}" if operation.form != "function" else case.code.partition("(")[0]
    yield "function", operation.as_call(function)
    if operator := operation.as_operator():
        yield "operator", operator
    # Filled, so that a kernel which leaves it unwritten differs in the same way every time.
    yield "out=", operation.as_call(function, f"out=torch.ones_like({case.code})")
    if code := in_place(case):
        yield "in place", code


def in_place(case: Case, cloned: bool = True) -> str | None:
    operation = syntax.operation(syntax.expression(case.code))
    if not operation or not operation.name.isidentifier() or operation.name.endswith("_"):
        return None
    receiver = next(iter(operation.operands), None)
    if not isinstance(receiver, ast.Name) or receiver.id not in case.inputs:
        return None
    return operation.as_call(f"{receiver.id}{'.clone()' * cloned}.{operation.name}_", skip=1)


def _tensor_scalars(operation: Operation, case: Case) -> Iterator[tuple[str, str]]:
    tensors = [
        node.id for node in operation.operands if isinstance(node, ast.Name) and node.id in case.inputs
    ]
    scalars = [node for node in operation.operands if syntax.number(node) is not None]
    if not case.elementwise or not tensors or len(scalars) != 1:
        return
    like, scalar = tensors[-1], ast.unparse(scalars[0])
    dtype = case.inputs[like].dtype
    if not is_inexact(dtype) and (dtype == "bool" or not scalar.isdigit() or int(scalar) > 127):
        return  # the tensor could not hold the number
    for formula in _SCALAR_AS_TENSOR:
        tensor = ast.parse(formula.format(like=like, scalar=scalar), mode="eval").body
        operands = tuple(tensor if node is scalars[0] else node for node in operation.operands)
        changed = Operation(operation.form, operation.function, operands, operation.keywords)
        written = changed.as_call(case.code.partition("(")[0], skip=operation.form == "method")
        yield "tensor", (operation.form == "operator" and changed.as_operator()) or written
