"""The meta functions, decompositions and lowerings that a module registers.

Most are registered through factories and loops, so the module's top level is run on stand-ins: operators,
functions, strings and lists of them. Every other value is unknown, and both sides of an unknown test run.
"""

from __future__ import annotations

import ast
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.aten.python_syntax import dotted
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import RULES, Rule, RuleTable, last_name

_REGISTRARS = {
    "register_meta": RuleTable.META,
    "register_op_impl": RuleTable.FAKE,
    "register_decomposition": RuleTable.DECOMPOSITION,
    "register_lowering": RuleTable.LOWERING,
    "_register_lowering": RuleTable.LOWERING,
    "_register_foreach_lowering": RuleTable.LOWERING,
    "make_fallback": RuleTable.FALLBACK,
}
_FILES = re.compile(r"torch/(?:_meta_registrations|_decomp/|_refs/|_inductor/|_subclasses/fake_impls)")
_NOT_THE_DEFAULT_TABLES = re.compile(r"_for_(?:jvp|rng)\.py|/fx_passes/")
_NAMESPACES = ("aten", "prims")  # which modules also import from one another
_NAMED_OPERATOR = re.compile(r"(?:torch\.(?:_?ops\.)*)?(aten|prims|torch)\.([a-z_]\w*)(?:\.\w+)?")
_NO_OPERATOR = re.compile(r"_check\w*|sym_\w+|is_\w+|[fi]info|ops|_C|_\w+_common|_?jit|nn|fx|utils")
_REFERENCE_FACTORY = re.compile(r"_make_elementwise_\w+_reference")
_OTHER_BUILD = re.compile(r"torch\.(?!cuda|cpu)\w+\._is_compiled")
_BY_NAME = object()  # stands for the operator that a reference is named after
_MOST_OPERATORS = 12
_DEEPEST_CALL = 8

Scope = ChainMap[str, object]


class _Unknown:
    """A value of which only the identity is known."""


class _Path(NamedTuple):
    """An attribute of `torch.ops`: a namespace, an operator or an overload."""

    parts: tuple[str, ...]


class _Function(NamedTuple):
    node: ast.FunctionDef
    scope: Scope
    is_nested: bool


@dataclass(frozen=True)
class _Registrar:
    """What `register_meta(operators)` returns, or with `wrapped`, what `functools.wraps` does."""

    table: str = ""
    operators: object = None
    wrapped: object = None


def index_rule_tables(path: str, text: str, module: ast.Module, found: Extraction) -> None:
    if not _FILES.match(path) or _NOT_THE_DEFAULT_TABLES.search(path):
        return
    reader = _TableReader(path, text, module, found)
    if any(f"{name}(" in text for name in _REGISTRARS):
        reader.run(module.body, reader.globals)
    if path in ("torch/_decomp/__init__.py", "torch/_inductor/decomposition.py"):
        reader.read_selections(module)


class _TableReader:
    def __init__(self, path: str, text: str, module: ast.Module, found: Extraction) -> None:
        self.globals: Scope = ChainMap({name: _Path((name,)) for name in _NAMESPACES})
        self._path = path
        self._found = found
        self._functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        self._factories = _factories(text, module)
        self._depth = 0
        self._line = 0  # of the top-level statement that is running

    def read_selections(self, module: ast.Module) -> None:
        """The lists that say which decompositions Inductor takes."""
        for call in (node for node in ast.walk(module) if isinstance(node, ast.Call) and node.args):
            name = last_name(dotted(call.func))
            if name in ("get_decompositions", "remove_decompositions"):
                self._line = call.lineno
                table = RuleTable.SELECTED if name.startswith("get") else RuleTable.EXCLUDED
                self._register(table, self._value(call.args[-1], self.globals), None)

    def run(self, statements: Sequence[ast.stmt], scope: Scope) -> object:
        """Runs statements, and returns what the first `return` that has a known value gives."""
        for statement in statements:
            if not self._depth:
                self._line = statement.lineno
            result = self._statement(statement, scope)
            if result is not None and not isinstance(result, _Unknown):
                return result
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> object:
        match node:
            case ast.FunctionDef():
                function: object = _Function(node, scope, is_nested=bool(self._depth))
                for decorator in reversed(node.decorator_list):
                    function = self._apply(self._value(decorator, scope), [function], {})
                scope[node.name] = function
            case (
                ast.Assign(targets=[target, *_], value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
            ):
                _bind(target, self._value(value, scope), scope)
            case ast.Expr(value=value):
                self._value(value, scope)
            case ast.Return(value=ast.expr() as value):
                return self._value(value, scope)
            case ast.If(test=test, body=body, orelse=orelse):
                truth = self._truth(test, scope)
                return self.run([*body, *orelse] if truth is None else body if truth else orelse, scope)
            case ast.For(target=target, iter=iterable, body=body):
                items = self._value(iterable, scope)
                for item in items if isinstance(items, list) else ():
                    _bind(target, item, scope)
                    self.run(body, scope)
            case ast.With(body=body) | ast.Try(body=body):
                return self.run(body, scope)
        return None

    def _truth(self, node: ast.expr, scope: Scope) -> bool | None:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                truth = self._truth(operand, scope)
                return None if truth is None else not truth
            case ast.BoolOp(ast.And(), values):
                truths = [self._truth(value, scope) for value in values]
                return False if False in truths else None if None in truths else True
            case ast.Call(function) if _OTHER_BUILD.fullmatch(dotted(function)):
                return False
            case ast.Compare(left, [ast.Is() | ast.IsNot() as operator], [right]):
                first, second = self._value(left, scope), self._value(right, scope)
                if isinstance(first, _Unknown) and first is not second:
                    return None
                return (first is second) == isinstance(operator, ast.Is)
        value = self._value(node, scope)
        return None if isinstance(value, _Unknown) else bool(value)

    def _value(self, node: ast.expr, scope: Scope) -> object:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return scope.get(name, _Unknown())
            case ast.Attribute(value=owner, attr=attribute):
                is_root = dotted(node) in ("torch.ops", "torch._ops.ops")
                return _Path(()) if is_root else _attribute(self._value(owner, scope), attribute)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return [self._value(item, scope) for item in items]
            case ast.JoinedStr(values=parts):
                texts = [
                    self._value(p.value if isinstance(p, ast.FormattedValue) else p, scope) for p in parts
                ]
                return (
                    "".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else _Unknown()
                )
            case ast.BinOp(left, ast.Add(), right):
                first, second = self._value(left, scope), self._value(right, scope)
                return first + second if isinstance(first, str) and isinstance(second, str) else _Unknown()
            case ast.BoolOp(ast.Or(), [left, right]):
                return self._value(left, scope) or self._value(right, scope)
            case ast.Call():
                return self._call(node, scope)
        return _Unknown()

    def _call(self, node: ast.Call, scope: Scope) -> object:
        name = last_name(dotted(node.func))
        args = [self._value(argument, scope) for argument in node.args]
        keywords = {
            keyword.arg: self._value(keyword.value, scope) for keyword in node.keywords if keyword.arg
        }
        if name in _REGISTRARS:
            operators = args[0] if args else keywords.get("aten_op")
            if name.startswith("register"):
                return _Registrar(_REGISTRARS[name], operators)
            function = args[1] if len(args) > 1 and name != "make_fallback" else None
            self._register(_REGISTRARS[name], operators, function)
            return function or _Unknown()
        match name, args:
            case "wraps", [wrapped]:
                return _Registrar(wrapped=wrapped)
            case "getattr", [owner, str(attribute), *_]:
                return _attribute(owner, attribute)
            case "get_aten_op", [_, str(own_name)]:
                return self._operator_of_reference(own_name)
            # The other modules of references import these two factories from the main one.
            case "_make_inplace", [_Function() as function] if name not in self._functions:
                self._register(RuleTable.DECOMPOSITION, _Path(("aten", f"{function.node.name}_")), function)
            case _, _ if _REFERENCE_FACTORY.fullmatch(name) and name not in self._functions:
                return _Registrar(RuleTable.DECOMPOSITION, keywords.get("aten_op", _BY_NAME))
        return self._apply(self._value(node.func, scope), args, keywords)

    def _operator_of_reference(self, name: str) -> _Path:
        """`torch._refs.special.erfcx` stands for `aten.special_erfcx`."""
        module = self._path.removeprefix("torch/_refs/").removesuffix("__init__.py").removesuffix(".py")
        return _Path(("aten", "_".join(filter(None, [*module.split("/"), name]))))

    def _apply(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        if isinstance(callee, _Registrar) and args:
            if callee.table:
                self._register(callee.table, callee.operators, args[0])
            return callee.wrapped if isinstance(callee.wrapped, _Function) else args[0]
        is_followed = isinstance(callee, _Function) and (
            callee.is_nested or callee.node.name in self._factories
        )
        if isinstance(callee, _Function) and is_followed and self._depth < _DEEPEST_CALL:
            self._depth += 1
            result = self.run(callee.node.body, self._parameters(callee, args, keywords))
            self._depth -= 1
            return result or _Unknown()
        # Any other call on a function, or on an operator, is taken for a decorator.
        return args[0] if len(args) == 1 and isinstance(args[0], _Function | _Path) else _Unknown()

    def _parameters(self, function: _Function, args: list[object], keywords: dict[str, object]) -> Scope:
        declared = function.node.args
        defaults = [
            *zip(reversed(declared.args), reversed(declared.defaults), strict=False),
            *zip(declared.kwonlyargs, declared.kw_defaults, strict=True),
        ]
        values = {name.arg: self._value(default, function.scope) for name, default in defaults if default}
        values.update(zip((name.arg for name in declared.args), args, strict=False))
        return function.scope.new_child({**values, **keywords})

    def _register(self, table: str, operators: object, function: object) -> None:
        if table == RuleTable.DECOMPOSITION and self._path.startswith("torch/_inductor/"):
            table = RuleTable.INDUCTOR_DECOMPOSITION
        rule = Rule("", table, self._line)
        if isinstance(function, _Function):
            node = function.node
            operators = self._operator_of_reference(node.name) if operators is _BY_NAME else operators
            rule = rule._replace(functions=[node.name], function_line=node.lineno)
            if "decomposition" in table:
                named = dict.fromkeys(_operators_named_in(node, self._functions))
                rule = rule._replace(operators=list(named)[:_MOST_OPERATORS])
        for parts in _operator_paths(operators):
            op = OpName.parse(f"{parts[0]}::{'.'.join(parts[1:])}")
            self._found.add(RULES, op.packet, rule._replace(target=str(op), is_packet=len(parts) == 2))


def _factories(text: str, module: ast.Module) -> set[str]:
    """The module's functions that call a registrar, directly or through one another."""
    lines = text.split("\n")
    called = {
        node.name: set(re.findall(r"(\w+)\(", "\n".join(lines[node.body[0].lineno - 2 : node.end_lineno])))
        for node in module.body
        if isinstance(node, ast.FunctionDef)
    }
    factories = set(_REGISTRARS)
    while more := {name for name, names in called.items() if name not in factories and names & factories}:
        factories |= more
    return factories


def _bind(target: ast.expr, value: object, scope: Scope) -> None:
    if isinstance(target, ast.Name):
        scope[target.id] = value
    elif isinstance(target, ast.Tuple):
        is_known = isinstance(value, list) and len(value) == len(target.elts)
        for position, part in enumerate(target.elts):
            _bind(part, value[position] if isinstance(value, list) and is_known else _Unknown(), scope)


def _attribute(owner: object, name: str) -> object:
    if name == "__name__" and isinstance(owner, _Function):
        return owner.node.name
    if name == "__name__" and isinstance(owner, _Path) and owner.parts:
        return owner.parts[-1]
    return _Path((*owner.parts, name)) if isinstance(owner, _Path) else _Unknown()


def _operator_paths(value: object) -> Iterator[tuple[str, ...]]:
    if isinstance(value, _Path) and len(value.parts) in (2, 3):
        yield value.parts
    elif isinstance(value, list):
        for item in value:
            yield from _operator_paths(item)


def _operators_named_in(
    function: ast.FunctionDef, helpers: Mapping[str, ast.FunctionDef], depth: int = 2
) -> Iterator[str]:
    """The operators that a function and its private helpers call by name. Python's symbols are not seen."""
    for call in (node for part in function.body for node in ast.walk(part) if isinstance(node, ast.Call)):
        name = dotted(call.func)
        if (match := _NAMED_OPERATOR.fullmatch(name)) and not _NO_OPERATOR.fullmatch(match[2]):
            yield f"prims.{match[2]}" if match[1] == "prims" else match[2]
        elif name in helpers and helpers[name].decorator_list and not name.startswith("_"):
            yield name  # another operator's decomposition
        elif name in helpers and depth:
            yield from _operators_named_in(helpers[name], helpers, depth - 1)
