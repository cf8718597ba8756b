"""Finds the `raise`, `assert`, check and warning statements of Python code, and the text that they use."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opfinder.aten.python_syntax import dotted
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import last_name
from opfinder.indexers.messages import (
    MessageKind,
    Part,
    PartKind,
    WrittenMessage,
    formatted,
    is_prose,
    literal,
    named_value,
    optional,
    store_messages,
    stored,
    value,
)

_WARNS = re.compile(r"_?warn(?:ing)?(?:_once)?|_?deprecated")
_LOGS_PROBLEM = re.compile(r"(?:\w+\.)*_?(?:\w*log|\w*logger|logging)\.(?:warning|error|exception|critical)")
_EXCEPTION_CONSTRUCTOR = re.compile(r"(?:Error|Exception|Failed)\.__init__$")
_CHECKS = {
    "_assert": "AssertionError",
    "_check": "",
    "_check_index": "IndexError",
    "_check_value": "ValueError",
    "_check_type": "TypeError",
    "_check_not_implemented": "NotImplementedError",
}
# Their strings are help, generated code or progress reports.
_NO_MESSAGE = re.compile(r"debug|info|add_argument|write(?:lines?)?|splice|\w*docstr\w*|compile")
_COLLECTS = ("append", "insert")
_KEEPS_TEXT = ("dedent", "strip", "lstrip", "rstrip", "join", "str")
_MAKES_TEXT = (ast.Constant, ast.JoinedStr, ast.BinOp, ast.Call, ast.IfExp, ast.Lambda)
# An ordering has no opposite, because of NaN.
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}  # fmt: skip
_DEEPEST = 40  # terms of a sum


class _Block(NamedTuple):
    """Where a statement stands."""

    branches: tuple[int, ...] = ()  # the first line of each block around it
    guard: ast.expr | None = None  # the test of the `if` whose own branch this is


@dataclass
class _Write:
    """Text that is put into a variable."""

    statement: ast.stmt
    parts: list[Part]
    block: _Block
    is_used: bool = False


@dataclass
class _Scope:
    name: str  # without the module's
    is_function: bool
    writes: dict[str, list[_Write]] = field(default_factory=dict)


def index_messages(module: ast.Module, found: Extraction) -> None:
    store_messages(map(stored, read_messages(module)), found)


def read_messages(module: ast.Module, with_code: bool = False) -> list[WrittenMessage]:
    """The messages of a module. `with_code` also spells out their values and conditions, which is slow."""
    reader = _MessageReader(with_code)
    reader.read_scope(module.body, _Scope("", is_function=False))
    return reader.messages


class _MessageReader:
    def __init__(self, with_code: bool) -> None:
        self.messages: list[WrittenMessage] = []
        self._with_code = with_code
        self._scope = _Scope("", is_function=False)
        self._block = _Block()

    def read_scope(self, body: Sequence[ast.stmt], scope: _Scope) -> None:
        outer, self._scope = self._scope, scope
        self._read_block(body, _Block())
        for variable, writes in scope.writes.items():
            for write in writes:
                if not write.is_used:
                    self._add_text(write.statement, write.parts, "" if scope.is_function else variable)
        self._scope = outer

    def _read_block(self, body: Sequence[ast.stmt], block: _Block) -> None:
        for node in body:
            self._block = block
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
                self._assignment(node)
            elif isinstance(node, ast.Expr):
                if isinstance(node.value, ast.Call):
                    self._call(node.value, node)
            elif isinstance(node, ast.Return):
                self._loose(node.value, node)
            elif isinstance(node, ast.Raise):
                self._raise(node)
            elif isinstance(node, ast.Assert):
                if node.msg:
                    self._add(node, MessageKind.ERROR, node.msg, "AssertionError", self._code(node.test))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._definition(node)
            else:
                for inner, guard in _inner_blocks(node):
                    self._read_block(inner, _Block((*block.branches, inner[0].lineno), guard))

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        name = f"{self._scope.name}.{node.name}".lstrip(".")
        for decorator in node.decorator_list:
            if isinstance(decorator, ast.Call) and decorator.args and _WARNS.fullmatch(_callee(decorator)):
                self._add(decorator, MessageKind.WARNING, decorator.args[0], owner=name)
        self.read_scope(node.body, _Scope(name, is_function=not isinstance(node, ast.ClassDef)))

    def _raise(self, node: ast.Raise) -> None:
        if not isinstance(node.exc, ast.Call):
            return
        name = _callee(node.exc)
        given = [*node.exc.args, *(keyword.value for keyword in node.exc.keywords)]
        if not name.lstrip("_")[:1].isupper() or not given:  # a helper or a class makes the text
            self._add(node, MessageKind.ERROR, node.exc)
        else:
            message = given[0] if len(given) == 1 else ast.Tuple(given)
            self._add(node, MessageKind.ERROR, message, "" if name == "RuntimeError" else name)

    def _call(self, call: ast.Call, statement: ast.stmt) -> None:
        name, args = _callee(call), call.args
        if name in _CHECKS and len(args) == 2:
            self._add(call, MessageKind.ERROR, args[1], _CHECKS[name], self._code(args[0]))
        elif args and _LOGS_PROBLEM.fullmatch(dotted(call.func)):
            self._add(call, MessageKind.WARNING, ast.BinOp(args[0], ast.Mod(), ast.Tuple(args[1:])))
        elif args and name == "unimplemented":  # a graph break of Dynamo
            self._add(call, MessageKind.ERROR, args[0], "Unsupported")
        elif args and _WARNS.fullmatch(name):
            self._add(call, MessageKind.WARNING, args[0])
        elif len(args) == 1 and name == "__init__" and _EXCEPTION_CONSTRUCTOR.search(self._scope.name):
            self._add(call, MessageKind.TEXT, args[0])
        elif args and name in _COLLECTS and isinstance(call.func, ast.Attribute):
            self._write(call.func.value, args[-1], statement)
        else:
            self._loose(call, statement)

    def _assignment(self, node: ast.Assign | ast.AugAssign | ast.AnnAssign) -> None:
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if node.value and not (isinstance(target, ast.Attribute) and target.attr == "__doc__"):
            self._write(target, node.value, node)

    def _write(self, target: ast.expr, text: ast.expr, statement: ast.stmt) -> None:
        if not isinstance(text, _MAKES_TEXT):
            return
        if not isinstance(target, ast.Name) or not _has_words(parts := self._parts(text)):
            self._loose(text, statement)
            return
        writes = self._scope.writes.setdefault(target.id, [])
        if isinstance(statement, ast.Assign):  # it replaces what this block and those inside it wrote
            depth = len(self._block.branches)
            for write in [write for write in writes if write.block.branches[:depth] == self._block.branches]:
                writes.remove(write)
                if not write.is_used:
                    self._add_text(write.statement, write.parts)
        writes.append(_Write(statement, parts, self._block))

    def _loose(self, node: ast.expr | None, statement: ast.stmt) -> None:
        """Keeps a sentence that is returned, stored or passed to some function."""
        if isinstance(node, ast.Call) and _callee(node) not in ("format", *_KEEPS_TEXT):
            if not _NO_MESSAGE.fullmatch(_callee(node)):
                for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
                    self._loose(argument, statement)
        elif isinstance(node, _MAKES_TEXT):
            self._add_text(statement, self._parts(node))

    def _add_text(self, node: ast.stmt, parts: list[Part], owner: str = "") -> None:
        if any(part.kind is PartKind.LITERAL and is_prose(part.text) for part in parts):
            filled = [value(), *formatted(parts, []), value()]
            end_line = node.end_lineno or node.lineno
            self.messages.append(
                WrittenMessage(
                    node.lineno, end_line, MessageKind.TEXT, filled, owner=owner or self._scope.name
                )
            )

    def _add(
        self,
        node: ast.stmt | ast.expr,
        kind: MessageKind,
        message: ast.expr,
        exception: str = "",
        condition: str = "",
        owner: str = "",
    ) -> None:
        if self._with_code and not condition and self._block.guard:
            condition = _negated(self._block.guard)
        parts = self._parts(message, is_whole=True, is_message=True)
        end_line = node.end_lineno or node.lineno
        self.messages.append(
            WrittenMessage(
                node.lineno, end_line, kind, parts, exception, condition, owner or self._scope.name
            )
        )

    def _code(self, node: ast.expr) -> str:
        return ast.unparse(node) if self._with_code else ""

    def _parts(
        self, node: ast.expr, is_whole: bool = False, is_message: bool = False, depth: int = 0
    ) -> list[Part]:
        """The words and values of an expression. Only a message takes in the variables that it uses."""

        def inner(child: ast.expr, is_whole: bool = False) -> list[Part]:
            return self._parts(child, is_whole, is_message, depth + 1) if depth < _DEEPEST else [value()]

        match node:
            case ast.Constant(value=str(text)):
                return [literal(text)]
            case ast.JoinedStr(values=pieces):
                return [part for piece in pieces for part in inner(piece)]
            case ast.FormattedValue(value=child) | ast.Lambda(body=child):
                return inner(child, is_whole)
            case ast.BinOp(op=ast.Add()) if _has_text(parts := inner(node.left) + inner(node.right)):
                return parts
            case ast.BinOp(op=ast.Mod()) if _has_text(parts := inner(node.left, is_whole)):
                values = node.right.elts if isinstance(node.right, ast.Tuple) else [node.right]
                return formatted(parts, [inner(child) for child in values])
            case ast.IfExp() if _has_text(parts := [*inner(node.body), value(), *inner(node.orelse)]):
                return [value(), *optional(parts), value()]
            case ast.Tuple(elts=items) if is_whole:
                return [part for item in items for part in (value(), *inner(item))]
            case ast.Call(func=ast.Attribute(attr="format", value=template)):
                named = {keyword.arg or "": inner(keyword.value) for keyword in node.keywords}
                return formatted(inner(template, is_whole), [inner(arg) for arg in node.args], named)
            case ast.Call() if (text_node := _kept_text(node)) and _has_text(parts := inner(text_node)):
                return parts
            case ast.Name(id=name) if is_message and (parts := self._variable(name)):
                return parts
        return self._named(node, is_whole, is_message)

    def _named(self, node: ast.expr, is_whole: bool, is_message: bool) -> list[Part]:
        """A constant, a helper's result, or any other value."""
        name = _callee(node) if isinstance(node, ast.Call) else last_name(dotted(node))
        parts = [named_value(name, self._code(node), is_whole) if name else value(self._code(node))]
        if isinstance(node, ast.Call) and is_whole:
            for argument in node.args:
                parts += (*self._parts(argument, is_message=is_message), value())
        return parts

    def _variable(self, name: str) -> list[Part]:
        """All that the function has written to a variable so far."""
        parts: list[Part] = []
        for write in self._scope.writes.get(name, ()) if self._scope.is_function else ():
            write.is_used = True
            is_certain = self._block.branches[: len(write.block.branches)] == write.block.branches
            pieces = [piece for part in write.parts for piece in self._filled(part, name)]
            parts += pieces if is_certain else [value(), *optional(pieces), value()]
        return parts

    def _filled(self, part: Part, variable: str) -> list[Part]:
        """A part of a variable's text, which may itself be the name of another variable."""
        if part.kind is not PartKind.REFERENCE or part.text == variable:
            return [part]
        writes = self._scope.writes.get(part.text, ())
        for write in writes:
            write.is_used = True
        return [value(), *optional(piece for write in writes for piece in write.parts)] if writes else [part]


def _inner_blocks(node: ast.stmt) -> Iterator[tuple[list[ast.stmt], ast.expr | None]]:
    """The blocks of a compound statement, each with the test that leads to it."""
    if body := getattr(node, "body", None):
        yield body, node.test if isinstance(node, ast.If) else None
    clauses = getattr(node, "handlers", None) or getattr(node, "cases", ())
    others = [
        *(clause.body for clause in clauses),
        getattr(node, "orelse", []),
        getattr(node, "finalbody", []),
    ]
    yield from ((block, None) for block in others if block)


def _callee(call: ast.Call) -> str:
    function = call.func
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _kept_text(call: ast.Call) -> ast.expr | None:
    """The text that `dedent(text)`, `text.strip()` or `sep.join(texts)` passes on."""
    if _callee(call) not in _KEEPS_TEXT:
        return None
    if _callee(call).endswith("strip") and isinstance(call.func, ast.Attribute):
        return call.func.value
    return call.args[0] if call.args else None


def _has_words(parts: Sequence[Part]) -> bool:
    return any(part.kind is PartKind.LITERAL and " " in part.text for part in parts)


def _has_text(parts: Sequence[Part]) -> bool:
    return any(part.kind is not PartKind.VALUE for part in parts)


def _negated(test: ast.expr) -> str:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return ast.unparse(test.operand)
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in _OPPOSITES:
        return ast.unparse(ast.Compare(test.left, [_OPPOSITES[type(test.ops[0])]()], test.comparators))
    return f"not ({ast.unparse(test)})"
