"""Turns what a user typed, pasted or saved into top-level statements."""

import ast
import importlib.util
import re
import textwrap
import warnings
from dataclasses import dataclass

from opfinder.errors import UsageError

_FIRST_PROMPT = re.compile(r"\s*(>>>|In \[\d*\]:)(\s|$)")
_PROMPT = re.compile(r"\s*(?:>>>|In \[\d*\]:|\.\.\.:?)(?:[ \xa0]|$)(.*)")


@dataclass(frozen=True)
class Snippet:
    filename: str
    text: str  # without prompts and common indentation; lines keep their numbers
    statements: tuple[ast.stmt, ...]

    def code(self, index: int) -> str:
        statement = self.statements[index]
        decorators = [f"@{ast.unparse(item)}\n" for item in getattr(statement, "decorator_list", ())]
        return "".join(decorators) + (ast.get_source_segment(self.text, statement) or ast.unparse(statement))

    def line(self, number: int) -> str:
        return "".join(self.text.split("\n")[number - 1 : number]).strip()


def decode(data: bytes, name: str) -> str:
    """Decodes a script as Python does: UTF-8, unless a coding line says otherwise."""
    try:
        text = importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError, LookupError):
        text = None
    if text is None or "\0" in text:
        raise UsageError(f"{name} is not UTF-8 text, so Python cannot read it; save it as UTF-8")
    return text


def parse_snippet(text: str, filename: str) -> Snippet:
    """Raises SyntaxError for anything that Python would refuse before running it."""
    text = _strip_prompts(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
    try:
        return _parse(text, filename)
    except IndentationError:
        # Only now, because dedenting also changes the blank lines inside string literals.
        return _parse(textwrap.dedent(text), filename)


def _parse(text: str, filename: str) -> Snippet:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the worker compiles it again, and its warnings are shown
            tree = ast.parse(text, filename)
            compile(tree, filename, "exec", dont_inherit=True)
    except (ValueError, RecursionError, MemoryError) as error:  # a null byte, a surrogate, deep nesting
        raise SyntaxError(str(error) or "the code is nested too deeply") from None
    return Snippet(filename, text, tuple(tree.body))


def _strip_prompts(text: str) -> str:
    """In a pasted console log, the lines without a prompt are its output and become blank."""
    if not _FIRST_PROMPT.match(text):
        return text
    return "\n".join(match[1] if (match := _PROMPT.match(line)) else "" for line in text.split("\n"))


def outermost_operation(statement: ast.stmt) -> ast.expr | ast.AugAssign | None:
    """The call, operator, subscript or attribute that a simple statement ends with."""
    match statement:
        case ast.AugAssign():
            return statement
        case ast.Assign(targets=[ast.Subscript() as target]):
            return target
        case ast.Assign(targets=[ast.Attribute(attr="data" | "grad" | "requires_grad")]):
            return None  # a setter: the entry of the value on the right would mislead
        case ast.Assign(value=value) | ast.Expr(value=value) | ast.AnnAssign(value=ast.expr() as value):
            operations = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Attribute)
            return value if isinstance(value, operations) else None
    return None
