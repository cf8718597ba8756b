"""Decides what the user asked to run: an operator by one of its names, an expression, or a pattern."""

from __future__ import annotations

import ast
import keyword
import re
from dataclasses import dataclass

from opfinder.errors import UsageError
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.namespaces import NAMESPACES, OPS_PREFIX, TENSOR_PREFIX, homes

_NAME = r"[^\W\d]\w*"


@dataclass(frozen=True)
class Subject:
    text: str  # as typed
    functions: tuple[str, ...] = ()  # for a name: the functions that it may stand for, likeliest first
    code: str | None = None  # for an expression: its text, ending in the value to compare


def is_pattern(text: str) -> bool:
    """`*norm` and `linalg.*` are patterns; `x*y` is a product."""
    if not re.fullmatch(r"[\w.:]*[*?][\w.:*?]*", text):
        return False
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return True
    return False


def parse_subject(text: str) -> Subject:
    text = text.strip()
    if not text:
        raise UsageError('nothing to run; name an operator or an expression, such as div or "x / 3"')
    name = text.removesuffix("()")
    call = re.fullmatch(rf"([a-z]\w*)\.{_NAME}\(\)", text)
    if call and call[1] not in ("aten", *syntax.PROVIDED) and f"torch.{call[1]}" not in NAMESPACES:
        name = text  # `x.sum()` is that one call, and `torch.sum()` a name
    if match := re.fullmatch(rf"aten::({_NAME})(\.{_NAME})?", name):
        return Subject(text, (OPS_PREFIX + match[1] + match[2],) if match[2] else tuple(homes(match[1])))
    if re.fullmatch(rf"(?:{_NAME}::)+{_NAME}", name):  # the C++ API mirrors Python's
        scopes = name.split("::")
        owner = TENSOR_PREFIX if "Tensor" in scopes else ".".join(scopes[:-1]) + "."
        return Subject(text, (owner + scopes[-1], *homes(scopes[-1])))
    if re.fullmatch(rf"\.?{_NAME}(?:\.{_NAME})*", name) and not keyword.iskeyword(name):
        return Subject(text, _functions(name))
    return Subject(text, code=_ending_in_value(text))


def _functions(name: str) -> tuple[str, ...]:
    owner, dot, last = syntax.in_full(name).rpartition(".")
    if not dot:
        return tuple(homes(last))
    if owner.partition(".")[0] == "torch":
        return (f"{owner}.{last}",)
    if owner.partition(".")[0] == "aten":
        return (f"torch.ops.{name}",)
    if f"torch.{owner}" in NAMESPACES or "." in owner:
        return (f"torch.{name}",)
    return TENSOR_PREFIX + last, OPS_PREFIX + name  # x.div, or div.Tensor


def _ending_in_value(text: str) -> str:
    """`x[0, 1] = 1` is followed by `x`."""
    try:
        module = ast.parse(text)
        compile(module, "<run>", "exec", dont_inherit=True)  # finds what parsing lets through, such as `*x`
        code = ast.unparse(module)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "too deeply nested, or not text"
        raise UsageError(
            f"{text[:60]!r} is neither an operator's name nor Python ({reason}); "
            'try div or "x / 3", with quotes around an expression'
        ) from None
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        return code
    if isinstance(last, ast.Assign | ast.AugAssign):
        written: ast.expr = last.targets[0] if isinstance(last, ast.Assign) else last.target
        while isinstance(written, ast.Subscript | ast.Attribute):
            written = written.value
        return f"{code}\n{ast.unparse(written)}"
    raise UsageError('the code has no value to compare; end it with an expression, as in "y = x / 3; y"')
