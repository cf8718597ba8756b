"""Reads the calls out of a Python function."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

from opfinder.aten.python_syntax import LITERAL_KINDS, SYMBOLS, dotted
from opfinder.aten.value_kinds import (
    BOOL,
    DTYPE,
    ELEMENT_KINDS,
    FLOAT,
    INT,
    INTS,
    NONE,
    STRING,
    TENSOR,
    TENSORS,
    UNKNOWN,
)
from opfinder.indexers.calls import ACCESSOR_KINDS, BranchContext, CallLog, may_hold_tensor, sequence_kind
from opfinder.indexers.facts import Use, Value
from opfinder.indexers.python.parameters import parameter_kinds, string_defaults

_OTHER_MODE_DEPTH = 5  # `if mode == "cubic"` is less likely than the branch for the default mode
_CONVERSIONS = {"len": INT, "int": INT, "float": FLOAT, "bool": BOOL, "str": STRING}
_BUILTINS = frozenset(
    """isinstance range list tuple dict set zip enumerate getattr hasattr setattr type min max
    sum any all abs round sorted reversed map print repr iter next id cast callable
    handle_torch_function""".split()
)


def assigned_targets(node: ast.Assign | ast.AnnAssign) -> Sequence[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target]


class FunctionReader:
    """Logs a function's calls by their written names. `self.foo` and `super.foo` are left to the resolver."""

    def __init__(
        self,
        function: ast.FunctionDef,
        *,
        self_is_tensor: bool,
        imports: Callable[[ast.Import | ast.ImportFrom], dict[str, str]],
    ) -> None:
        self.log = CallLog()
        self._imports_of = imports
        self._imported: dict[str, str] = {}  # by the imports inside the function
        self._mode = ""
        self._defaults = string_defaults(function.args)
        self._variables: dict[str, Value] = {**parameter_kinds(function.args)}
        self._variables.pop("self", None)
        if self_is_tensor:
            self._variables["self"] = TENSOR
        self._block(function.body)

    def _block(self, statements: Sequence[ast.AST], context: BranchContext | None = None) -> Value:
        """Reads nodes in `context` or the current one, and returns the value of the last."""
        outer = self.log.context
        self.log.context = context or outer
        values = [self._read(statement) for statement in statements]
        self.log.context = outer
        return values[-1] if values else UNKNOWN

    def _read(self, node: ast.AST | None) -> Value:
        if node is None or isinstance(node, ast.Raise | ast.JoinedStr | ast.expr_context):
            return UNKNOWN
        if reader := _READERS.get(type(node)):
            return reader(self, node)
        for child in ast.iter_child_nodes(node):
            self._read(child)
        return UNKNOWN

    def _global(self, name: str) -> str:
        """The name with any import inside the function applied; empty if it starts at a variable."""
        first, dot, rest = name.partition(".")
        if first in self._variables or (first == "self" and "." in rest):
            return ""
        return self._imported.get(first, first) + dot + rest

    def _name(self, node: ast.Name | ast.Attribute) -> Value:
        if isinstance(node, ast.Name) and node.id in self._variables:
            return self._variables[node.id]
        name = self._global(dotted(node))
        if name and name not in _BUILTINS and name not in _CONVERSIONS and not name.startswith("self"):
            self.log.add(name, node.lineno, flags=Use.PASSED)
        if isinstance(node, ast.Name):
            return UNKNOWN
        owner = UNKNOWN if name else self._read(node.value)
        if node.attr in ("T", "mT", "mH", "data", "grad", "real", "imag"):
            return owner
        return DTYPE if node.attr == "dtype" else ACCESSOR_KINDS.get(node.attr, UNKNOWN)

    def _call(self, node: ast.Call) -> Value:
        function, name = node.func, self._global(dotted(node.func))
        if name in _BUILTINS or name in _CONVERSIONS:
            self._block([arg for arg in node.args if not dotted(arg)])
            return _CONVERSIONS.get(name, UNKNOWN)
        args: list[Value] = []
        if not name and isinstance(function, ast.Attribute):
            if isinstance(function.value, ast.Call) and dotted(function.value.func) == "super":
                name = f"super.{function.attr}"
            else:
                name, args = f".{function.attr}", [self._read(function.value)]
        args += [self._read(arg) for arg in (*node.args, *(keyword.value for keyword in node.keywords))]
        if not name:
            return UNKNOWN
        if name == ".size" and len(args) == 1:
            return INTS
        if name.startswith(".") and name[1:] in ACCESSOR_KINDS and name != ".type":  # `.type(t)` converts
            return ACCESSOR_KINDS[name[1:]]
        keywords = [keyword.arg or "*" for keyword in node.keywords]
        # With `*args` or `**kwargs`, the arguments say as little as those of a function that is passed.
        is_starred = "*" in keywords or any(isinstance(arg, ast.Starred) for arg in node.args)
        flags = Use.PASSED if is_starred else 0
        line = function.end_lineno or node.lineno
        return self.log.add(name, line, args, flags=flags, keywords=keywords, mode=self._mode)

    def _operator(self, symbol: str | None, line: int, operands: list[Value]) -> Value:
        if symbol and may_hold_tensor(operands):
            return self.log.add("operator" + symbol, line, operands)
        return operands[0] if len(set(operands)) == 1 else UNKNOWN

    def _binary(self, node: ast.BinOp) -> Value:
        return self._operator(
            SYMBOLS.get(type(node.op)), node.lineno, [self._read(node.left), self._read(node.right)]
        )

    def _unary(self, node: ast.UnaryOp) -> Value:
        return self._operator(SYMBOLS.get(type(node.op)), node.lineno, [self._read(node.operand)])

    def _compare(self, node: ast.Compare) -> Value:
        operands = [self._read(node.left), self._read(node.comparators[0])]
        return self._operator(SYMBOLS.get(type(node.ops[0])), node.lineno, operands)

    def _augmented(self, node: ast.AugAssign) -> Value:
        operands = [self._read(node.target), self._read(node.value)]
        return self._operator(SYMBOLS[type(node.op)] + "=", node.lineno, operands)

    def _constant(self, node: ast.Constant) -> Value:
        return LITERAL_KINDS.get(type(node.value), UNKNOWN)

    def _sequence(self, node: ast.List | ast.Tuple) -> Value:
        return sequence_kind([self._read(item) for item in node.elts])

    def _subscript(self, node: ast.Subscript) -> Value:
        container = self._read(node.value)
        self._read(node.slice)
        if isinstance(container, int):
            return self.log.add("[]", node.lineno, [container])
        return ELEMENT_KINDS.get(container, UNKNOWN)

    def _bind(self, target: ast.AST, value: Value, since: int) -> None:
        nodes = ast.walk(target) if isinstance(target, ast.Tuple | ast.List) else [target]
        for node in nodes:
            if isinstance(node, ast.Name) and node.id != "self":
                if self._variables.get(node.id) != TENSOR:
                    self._variables[node.id] = value if node is target else UNKNOWN
                self.log.assigned(node.id, since)

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> Value:
        since = self.log.mark()
        value = self._read(node.value)
        for target in assigned_targets(node):
            self._bind(target, value, since)
        return UNKNOWN

    def _loop(self, node: ast.For | ast.comprehension) -> Value:
        self._bind(node.target, TENSOR if self._read(node.iter) == TENSORS else UNKNOWN, self.log.mark())
        return self._block(node.body if isinstance(node, ast.For) else node.ifs)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        return TENSORS if self._block([*node.generators, node.elt]) == TENSOR else UNKNOWN

    def _return(self, node: ast.Return) -> Value:
        since = self.log.mark()
        self._read(node.value)
        self.log.returned(dotted(node.value) if node.value else "", since)
        return UNKNOWN

    def _assert(self, node: ast.Assert) -> Value:
        return self._block([node.test], self.log.context.flagged(Use.CHECK))

    def _if(self, node: ast.If | ast.IfExp) -> Value:
        outer = self.log.context
        self._block([node.test], outer.flagged(Use.CHECK))
        condition = ast.unparse(node.test)
        taken, skipped = outer.split(condition, node.lineno if isinstance(node, ast.If) else 0)
        if isinstance(node, ast.IfExp):
            first = self._block([node.body], taken)
            second = self._block([node.orelse], skipped)
            return second if first in (UNKNOWN, NONE) else first
        outer_mode = self._mode
        for name, mode in re.findall(r"(\w+) == '([\w-]+)'", condition):
            if name in self._defaults:
                self._mode = mode
                if mode != self._defaults[name]:
                    taken = taken._replace(depth=taken.depth + _OTHER_MODE_DEPTH)
        self._block(node.body, taken)
        self._mode = outer_mode
        chained = len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If)
        self._block(node.orelse, skipped._replace(depth=outer.depth) if chained else skipped)
        if isinstance(node.body[-1], ast.Return):  # the rest of the block is the `else`
            self.log.context = outer.flagged(skipped.flags)
        return UNKNOWN

    def _nested(self, node: ast.FunctionDef | ast.Lambda) -> Value:
        self._variables |= parameter_kinds(node.args)
        if isinstance(node, ast.Lambda):
            return self._read(node.body)
        self._variables[node.name] = UNKNOWN
        return self._block(node.body)

    def _import(self, node: ast.Import | ast.ImportFrom) -> Value:
        self._imported |= self._imports_of(node)
        return UNKNOWN


_READERS: dict[type[ast.AST], Callable[[FunctionReader, Any], Value]] = {
    **dict.fromkeys((ast.Name, ast.Attribute), FunctionReader._name),
    **dict.fromkeys((ast.List, ast.Tuple), FunctionReader._sequence),
    **dict.fromkeys((ast.Assign, ast.AnnAssign), FunctionReader._assign),
    **dict.fromkeys((ast.For, ast.comprehension), FunctionReader._loop),
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp), FunctionReader._comprehension),
    **dict.fromkeys((ast.If, ast.IfExp), FunctionReader._if),
    **dict.fromkeys((ast.FunctionDef, ast.Lambda), FunctionReader._nested),
    **dict.fromkeys((ast.Import, ast.ImportFrom), FunctionReader._import),
    ast.Call: FunctionReader._call,
    ast.BinOp: FunctionReader._binary,
    ast.UnaryOp: FunctionReader._unary,
    ast.Compare: FunctionReader._compare,
    ast.AugAssign: FunctionReader._augmented,
    ast.Constant: FunctionReader._constant,
    ast.Subscript: FunctionReader._subscript,
    ast.Return: FunctionReader._return,
    ast.Assert: FunctionReader._assert,
}
