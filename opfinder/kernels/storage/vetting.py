"""Decides whether a saved program may run. A file from someone else must not be able to run its own code."""

from __future__ import annotations

import ast
import shlex
from collections.abc import Callable, Collection, Sequence

from opfinder.aten.python_syntax import dotted
from opfinder.errors import UsageError
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.calls import LAST_DIMENSION
from opfinder.kernels.programs.functions import method
from opfinder.kernels.programs.subject import Subject
from opfinder.kernels.storage.saved import SavedRun
from opfinder.runtime.options import OPERAND_DTYPES

_TORCH_CONSTANTS = {
    f"torch.{name}"
    for name in (
        *OPERAND_DTYPES,
        "strided",
        "contiguous_format",
        "preserve_format",
        "channels_last",
        "channels_last_3d",
    )
}


def vet(
    saved: SavedRun,
    typed: Subject | None,
    stored: Subject,
    operators: Callable[[Sequence[str]], Collection[str]],
) -> None:
    """Passes the expression that the user typed again, and plain calls of operators on literal arguments.

    `operators` picks from some functions those that are operators of the installed torch.
    """
    if stored.code and not (typed and typed.code == stored.code):
        raise UsageError(
            f"{saved.path} holds an expression, which is run only if you type it. Read it, and if you "
            f"trust it: opfinder run {shlex.quote(stored.text)} --against {shlex.quote(str(saved.path))}"
        )
    if typed and not stored.code and not set(typed.functions) & set(stored.functions):
        raise UsageError(f"{saved.path} is a run of {stored.text}, not of {typed.text}; leave the name out")
    # A run of `torch.add(x, y, alpha=1 / 3)` also holds that call with a number for `y`.
    trusted = {
        ast.unparse(node) for node in ast.walk(ast.parse(stored.code or "")) if isinstance(node, ast.expr)
    }
    needed = {code: _functions(code, trusted) for code in saved.codes if code != stored.code}
    known = operators(sorted({function for functions in needed.values() for function in functions or ()}))
    for code, functions in needed.items():
        if functions is None or not set(functions) <= set(known):
            raise UsageError(
                f"{saved.path} holds {code[:80]!r}, which is not a plain call of an operator of this torch, "
                "so nothing was run; save the run again from an expression, and pass that with --against"
            )


def _functions(code: str, trusted: Collection[str]) -> list[str] | None:
    """What a plain call calls; None if `code` is anything else."""
    try:
        node = syntax.expression(code)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            return None if node.value.id in syntax.PROVIDED else [method(node.attr)]
        operation = syntax.operation(node)
        if operation is None:
            return None
        arguments = (*operation.operands, *(keyword.value for keyword in operation.keywords))
        receiver = operation.operands[0] if operation.form == "method" else None
        if receiver and not (isinstance(receiver, ast.Name) and _is_variable(receiver.id)):
            return None
        is_plain = all(_is_literal(argument) or ast.unparse(argument) in trusted for argument in arguments)
        return [operation.function] if is_plain else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_variable(name: str) -> bool:
    return syntax.variables(name) == [name] and name != "input" and not name.startswith("_")


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Name):
        return node.id in ("inf", "nan", "device") or _is_variable(node.id)
    if isinstance(node, ast.Tuple | ast.List):
        return all(map(_is_literal, node.elts))
    if isinstance(node, ast.Call):
        return (
            dotted(node.func) in ("slice", "complex")
            and not node.keywords
            and all(map(_is_literal, node.args))
        )
    if isinstance(node, ast.Constant) or syntax.number(node) is not None:
        return True
    return ast.unparse(node) in (*_TORCH_CONSTANTS, LAST_DIMENSION)
