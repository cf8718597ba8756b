"""Turns what a user typed, pasted or saved into top-level statements."""

import ast
import importlib.util
import os
import re
import warnings
from dataclasses import dataclass
from functools import cached_property

from opfinder.errors import UsageError
from opfinder.support.pasted import pasted_code

LARGEST_SCRIPT = 2**20  # bytes
_CODING_LINE = re.compile(rb"(?:.*\n)??(?:\xef\xbb\xbf)?[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")


@dataclass(frozen=True)
class Snippet:
    """Code that Python can compile."""

    filename: str
    text: str  # without prompts and common indentation; lines keep their numbers
    statements: tuple[ast.stmt, ...]

    def code(self, index: int) -> str:
        """The text of one statement, with its decorators."""
        statement = self.statements[index]
        decorators = [f"@{ast.unparse(item)}\n" for item in getattr(statement, "decorator_list", ())]
        return "".join(decorators) + self._segment(statement)

    def line(self, number: int) -> str:
        """One line, counted from 1, without its indentation."""
        return "".join(self._lines[number - 1 : number]).strip()

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def _segment(self, statement: ast.stmt) -> str:
        """As `ast.get_source_segment`, which splits the whole text again for each statement."""
        lines = [line.encode() for line in self._lines[statement.lineno - 1 : statement.end_lineno]]
        lines[-1] = lines[-1][: statement.end_col_offset]
        lines[0] = lines[0][statement.col_offset :]
        return b"\n".join(lines).decode()


def read_script(path: str | os.PathLike[str]) -> str:
    """The text of a script. Raises UsageError."""
    try:
        with open(path, "rb") as file:
            return decode(file.read(LARGEST_SCRIPT + 1), os.fspath(path))
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def decode(data: bytes, name: str) -> str:
    """Decodes a script as Python does: UTF-8, unless a coding line says otherwise."""
    if len(data) > LARGEST_SCRIPT:
        raise UsageError(
            f"{name} is over the limit of {LARGEST_SCRIPT >> 20} MiB for a script; check its name"
        )
    try:
        text = importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        if declared := _CODING_LINE.match(data):
            raise UsageError(
                f"{name} cannot be read as its coding line says, {declared[1].decode()} ({error}); "
                "correct that line, or remove it and save the file as UTF-8"
            ) from None
        text = None
    if text is None or "\0" in text:
        raise UsageError(f"{name} is not UTF-8 text, so Python cannot read it; save it as UTF-8")
    return text


def parse_snippet(text: str, filename: str) -> Snippet:
    """Parses code, also as it is pasted. Raises SyntaxError if Python would refuse to run it."""
    text = pasted_code(text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the worker compiles it again, and its warnings are shown
            tree = ast.parse(text, filename)
            compile(tree, filename, "exec", dont_inherit=True)
    except (ValueError, RecursionError, MemoryError) as error:  # a null byte, a surrogate, deep nesting
        raise SyntaxError(str(error) or "the code is nested too deeply") from None
    return Snippet(filename, text, tuple(tree.body))


def is_torch_namespace(node: ast.expr) -> bool:
    """Whether an expression is a module of torch, such as `F` or `torch.linalg`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name) and node.id in ("torch", "F", "nn")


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
