"""Decides what the user asked to run: an operator by one of its names, an expression, or a pattern."""

from __future__ import annotations

import ast
import keyword
import re
from dataclasses import dataclass

from opfinder.aten.names import ATEN, PYTHON_PREFIX, OpName
from opfinder.errors import UsageError
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.functions import NAMESPACE_BY_PATH, functions_named, in_full, method
from opfinder.runtime.snippet import Snippet, parse_snippet
from opfinder.support.pasted import plain, unwrapped, within_limit

_NAME = r"[^\W\d]\w*"


@dataclass(frozen=True)
class Subject:
    """What the user asked to run."""

    text: str  # as typed, without a console's prompts
    functions: tuple[str, ...] = ()  # for a name: the functions that it may stand for, likeliest first
    code: str | None = None  # for an expression: its text, ending in the value to compare


def is_pattern(text: str) -> bool:
    """Whether the text asks for a sweep. `*norm` and `linalg.*` do, but `x*y` is a product."""
    if not re.fullmatch(r"[\w.:]*[*?][\w.:*?]*", text):
        return False
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return True
    return False


def parse_subject(typed: str) -> Subject:
    """Reads an operator's name in any of its spellings, or else Python code."""
    text = within_limit(typed).strip()
    if "\n" not in text and re.fullmatch(r"[\w.:]+", name := unwrapped(plain(text))):  # one that is no Python
        text = name
    if not text:
        raise UsageError('nothing to run; name an operator or an expression, such as div or "x / 3"')
    name = text if _is_method_call(text) else text.removesuffix("()")
    if re.fullmatch(rf"{ATEN}::{_NAME}(\.{_NAME})?", name):
        operator = OpName.parse(name)
        if name == operator.packet:
            return Subject(text, tuple(functions_named(operator.base)))
        return Subject(text, (operator.python,))
    if re.fullmatch(rf"(?:{_NAME}::)+{_NAME}", name):
        return Subject(text, _cpp_functions(name))
    if re.fullmatch(rf"\.?{_NAME}(?:\.{_NAME})*", name) and not keyword.iskeyword(name):
        return Subject(text, _python_functions(name))
    try:
        snippet = _snippet(typed)
        if snippet.text.strip() != text:  # it was pasted, and may be a name after all
            return parse_subject(snippet.text)
        return Subject(text, code=_ending_in_value(snippet))
    except (SyntaxError, RecursionError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "the code is nested too deeply"
        raise UsageError(
            f"{text[:60]!r} is neither an operator's name nor Python ({reason}); "
            'try div or "x / 3", with quotes around an expression'
        ) from None


def _is_method_call(text: str) -> bool:
    """`x.sum()` is that one call, while `torch.sum()` and `linalg.norm()` are names."""
    call = re.fullmatch(rf"([a-z]\w*)\.{_NAME}\(\)", text)
    if call is None:
        return False
    return call[1] not in (ATEN, *syntax.PROVIDED) and f"torch.{call[1]}" not in NAMESPACE_BY_PATH


def _cpp_functions(name: str) -> tuple[str, ...]:
    """The Python functions that a name of the C++ API, which mirrors Python's, may stand for."""
    *scopes, last = name.split("::")
    mirrored = method(last) if "Tensor" in scopes else ".".join([*scopes, last])
    return mirrored, *functions_named(last)


def _python_functions(name: str) -> tuple[str, ...]:
    """The functions that a dotted name may stand for, likeliest first."""
    owner, dot, last = in_full(name).rpartition(".")
    if not dot:
        return tuple(functions_named(last))
    if owner.partition(".")[0] == "torch":
        return (f"{owner}.{last}",)
    if f"torch.{owner}" in NAMESPACE_BY_PATH or "." in owner:
        return (f"torch.{name}",)
    return method(last), f"{PYTHON_PREFIX}{ATEN}.{name}"  # x.div, or div.Tensor


def _snippet(typed: str) -> Snippet:
    """Space before the first line is a slip, unless the other lines are indented with it."""
    try:
        return parse_snippet(typed.strip(), "<run>")
    except IndentationError:
        return parse_snippet(typed, "<run>")


def _printed(expression: ast.expr) -> ast.expr:
    """What `print(...)` shows, without its labels. Any other expression stands for itself."""
    if not (isinstance(expression, ast.Call) and ast.unparse(expression.func) == "print"):
        return expression
    parts = [
        part.value if isinstance(part, ast.FormattedValue) else part
        for argument in expression.args
        for part in (argument.values if isinstance(argument, ast.JoinedStr) else [argument])
    ]
    values = [part for part in parts if not isinstance(part, ast.Constant)]
    if not values:
        raise UsageError('the code prints no value to compare; end it with one, as in "y = x / 3; y"')
    return values[0] if len(values) == 1 else ast.Tuple(values, ast.Load())


def _ending_in_value(snippet: Snippet) -> str:
    """The code in normal form, ending in the value to compare: `x[0, 1] = 1` is followed by `x`."""
    code = ast.unparse(ast.Module(list(snippet.statements), []))
    last = snippet.statements[-1] if snippet.statements else None
    if isinstance(last, ast.Expr):
        last = ast.Expr(_printed(last.value))
        return ast.unparse(ast.Module([*snippet.statements[:-1], last], []))
    if isinstance(last, ast.Assign | ast.AugAssign):
        written: ast.expr = last.targets[0] if isinstance(last, ast.Assign) else last.target
        while isinstance(written, ast.Subscript | ast.Attribute):
            written = written.value
        return f"{code}\n{ast.unparse(written)}"
    raise UsageError('the code has no value to compare; end it with an expression, as in "y = x / 3; y"')
