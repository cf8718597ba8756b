"""Logs the calls in the expressions of a Python function."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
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
from opfinder.indexers.calls import (
    ACCESSOR_KINDS,
    MUTATORS,
    CallLog,
    known_values,
    may_hold_tensor,
    sequence_kind,
)
from opfinder.indexers.facts import FIELD, Use, Value
from opfinder.indexers.python.parameters import parameter_kinds
from opfinder.indexers.python.values import SELF, Values
from opfinder.indexers.terms import OPAQUE, Op

_CONVERSIONS = {"len": INT, "int": INT, "float": FLOAT, "bool": BOOL, "str": STRING}
_BUILTINS = frozenset(
    """isinstance range list tuple dict set zip enumerate getattr hasattr setattr type min max
    sum any all abs round sorted reversed map print repr iter next id cast callable
    handle_torch_function""".split()
)


class ExpressionReader:
    """Logs calls by their written names. `self.foo` and `super.foo` are left to the resolver."""

    def __init__(self) -> None:
        self.log = CallLog()
        self.flow = self.log.flow
        self.values = Values(self.flow)
        self.variables: dict[str, Value] = {}
        self.imported: dict[str, str] = {}  # by the imports inside the function

    def read(self, node: ast.AST | None) -> Value:
        """Logs the calls under a node, and returns what is known of its value."""
        if node is None or isinstance(node, ast.JoinedStr | ast.expr_context):
            return UNKNOWN
        if reader := _READERS.get(type(node)):
            return reader(self, node)
        for child in ast.iter_child_nodes(node):
            self.read(child)
        return UNKNOWN

    def read_test(self, test: ast.expr) -> int:
        """Reads a condition, and returns its term."""
        self.flow.read_in(self.flow.context.flagged(Use.CHECK), partial(self.read, test))
        return self.values.term(test)

    def bind(self, target: ast.AST, value: Value, term: int, since: int) -> None:
        """Assigns to a variable, to its attribute, or to several variables."""
        flow = self.flow
        if isinstance(target, ast.Tuple | ast.List):
            for position, item in enumerate(target.elts):
                self.bind(item, UNKNOWN, flow.terms.add(Op.ITEM, position, term) if term else OPAQUE, since)
        elif isinstance(target, ast.Starred):
            self.bind(target.value, UNKNOWN, OPAQUE, since)
        elif isinstance(target, ast.Name) and target.id != SELF:
            if self.variables.get(target.id) != TENSOR:
                self.variables[target.id] = value
            self.log.assigned(target.id, since)
            flow.assign(target.id, term)
        elif isinstance(target, ast.Attribute) and flow.holds(owner := dotted(target.value)):
            flow.assign_field(owner, target.attr, term)
        elif isinstance(target, ast.Subscript):
            flow.forget([dotted(target.value)])

    def operator(self, symbol: str | None, line: int, operands: list[Value]) -> Value:
        if symbol and may_hold_tensor(operands):
            return self.log.add("operator" + symbol, line, operands)
        return operands[0] if len(set(operands)) == 1 else UNKNOWN

    def _global(self, name: str) -> str:
        """The name with any import inside the function applied; empty if it starts at a variable."""
        first, dot, rest = name.partition(".")
        if first in self.variables or (first == SELF and "." in rest):
            return ""
        return self.imported.get(first, first) + dot + rest

    def _name(self, node: ast.Name | ast.Attribute) -> Value:
        if isinstance(node, ast.Name) and node.id in self.variables:
            return self.variables[node.id]
        name = self._global(dotted(node))
        if name and name not in _BUILTINS and name not in _CONVERSIONS and not name.startswith(SELF):
            self.log.add(name, node.lineno, flags=Use.PASSED)
        if isinstance(node, ast.Name):
            return UNKNOWN
        owner = UNKNOWN if name else self.read(node.value)
        if node.attr in ("T", "mT", "mH", "data", "grad", "real", "imag"):
            return owner
        return DTYPE if node.attr == "dtype" else ACCESSOR_KINDS.get(node.attr, UNKNOWN)

    def _call(self, node: ast.Call) -> Value:
        function, name = node.func, self._global(dotted(node.func))
        if name in _BUILTINS or name in _CONVERSIONS:
            for arg in node.args:
                if not dotted(arg):
                    self.read(arg)
            return _CONVERSIONS.get(name, UNKNOWN)
        receivers: list[ast.expr] = []
        if not name and isinstance(function, ast.Attribute):
            if isinstance(function.value, ast.Call) and dotted(function.value.func) == "super":
                name = f"super.{function.attr}"
            else:
                name, receivers = f".{function.attr}", [function.value]
        args = [self._receiver(receiver) for receiver in receivers]
        args += [self.read(arg) for arg in (*node.args, *(keyword.value for keyword in node.keywords))]
        if not name:
            return self._call_of_variable(node, args)
        if receivers and name[1:] in MUTATORS:
            self.flow.forget([dotted(receivers[0])])
        if receivers and name[1:] in ACCESSOR_KINDS and name != ".type":  # `.type(t)` converts
            self.values.results[node] = self.flow.terms.add(Op.MEMBER, name[1:], OPAQUE)
            return INTS if name == ".size" and len(args) == 1 else ACCESSOR_KINDS[name[1:]]
        position = self._log_call(name, node, args, receivers)
        self.values.results[node] = self.flow.terms.add(Op.RESULT, position)
        return position

    def _receiver(self, node: ast.expr) -> Value:
        """The kind of an attribute of `self` is for the resolver to find, in the class."""
        kind = self.read(node)
        if kind == UNKNOWN and isinstance(node, ast.Attribute) and dotted(node.value) == SELF:
            return FIELD + node.attr
        return kind

    def _call_of_variable(self, node: ast.Call, args: list[Value]) -> Value:
        """`func(...)` after `func = f if flag else g` calls each under its condition."""
        flow = self.flow
        if not isinstance(node.func, ast.Name):
            self.read(node.func)
            return UNKNOWN
        for name, condition in self.values.functions_in(flow.value(node.func.id), flow.terms.true):
            if function := self._global(name):
                flow.read_in(flow.within(Op.BRANCH, condition), partial(self._log_call, function, node, args))
        return UNKNOWN

    def _log_call(
        self, name: str, node: ast.Call, args: list[Value], receivers: Sequence[ast.expr] = ()
    ) -> int:
        keywords = [keyword.arg or "*" for keyword in node.keywords]
        values = [self.values.argument(arg) for arg in (*receivers, *node.args)]
        for keyword in node.keywords:
            values.append(
                self.values.argument(keyword.value) if keyword.arg else self.values.spread(keyword.value)
            )
        # With `*args` or `**kwargs`, the arguments say as little as those of a function that is passed.
        is_starred = "*" in keywords or any(isinstance(arg, ast.Starred) for arg in node.args)
        return self.log.add(
            name,
            node.func.end_lineno or node.lineno,
            args,
            flags=Use.PASSED if is_starred else 0,
            values=known_values(values),
            keywords=keywords,
        )

    def _binary(self, node: ast.BinOp) -> Value:
        operands = [self.read(node.left), self.read(node.right)]
        return self.operator(SYMBOLS.get(type(node.op)), node.lineno, operands)

    def _unary(self, node: ast.UnaryOp) -> Value:
        return self.operator(SYMBOLS.get(type(node.op)), node.lineno, [self.read(node.operand)])

    def _compare(self, node: ast.Compare) -> Value:
        operands = [self.read(node.left), self.read(node.comparators[0])]
        return self.operator(SYMBOLS.get(type(node.ops[0])), node.lineno, operands)

    def _constant(self, node: ast.Constant) -> Value:
        return LITERAL_KINDS.get(type(node.value), UNKNOWN)

    def _sequence(self, node: ast.List | ast.Tuple) -> Value:
        return sequence_kind([self.read(item) for item in node.elts])

    def _subscript(self, node: ast.Subscript) -> Value:
        container = self.read(node.value)
        self.read(node.slice)
        if isinstance(container, int):
            return self.log.add("[]", node.lineno, [container])
        return ELEMENT_KINDS.get(container, UNKNOWN)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Value:
        for loop in node.generators:
            self.bind(
                loop.target, TENSOR if self.read(loop.iter) == TENSORS else UNKNOWN, OPAQUE, self.log.mark()
            )
            for test in loop.ifs:
                self.read(test)
        return TENSORS if self.read(node.elt) == TENSOR else UNKNOWN

    def _conditional(self, node: ast.IfExp) -> Value:
        readings = partial(self.read, node.body), partial(self.read, node.orelse)
        first, second = self.flow.read_if(self.read_test(node.test), None, *readings)
        return second if first in (UNKNOWN, NONE) else first

    def _either(self, node: ast.BoolOp) -> Value:
        """`given or default()` is of the kind of whichever is known."""
        kinds = [self.read(value) for value in node.values]
        known = (kind for kind in kinds if kind not in (UNKNOWN, NONE))
        return next(known, UNKNOWN) if isinstance(node.op, ast.Or) else UNKNOWN

    def _named(self, node: ast.NamedExpr) -> Value:
        since, value = self.log.mark(), self.read(node.value)
        self.bind(node.target, value, self.values.term(node.value), since)
        return value

    def read_closure(self, args: ast.arguments, read_body: Callable[[], Value]) -> Value:
        """Reads a lambda or a function inside this one. Its calls count as this function's."""

        def read_inside() -> Value:
            for name, kind in parameter_kinds(args).items():
                self.variables[name] = kind
                self.flow.declare(name, OPAQUE)
            return read_body()

        self.flow.read_closure(self.flow.context, read_inside)
        return UNKNOWN

    def _lambda(self, node: ast.Lambda) -> Value:
        return self.read_closure(node.args, partial(self.read, node.body))


_READERS: dict[type[ast.AST], Callable[[ExpressionReader, Any], Value]] = {
    **dict.fromkeys((ast.Name, ast.Attribute), ExpressionReader._name),
    **dict.fromkeys((ast.List, ast.Tuple), ExpressionReader._sequence),
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp, ast.SetComp), ExpressionReader._comprehension),
    ast.Call: ExpressionReader._call,
    ast.BinOp: ExpressionReader._binary,
    ast.UnaryOp: ExpressionReader._unary,
    ast.BoolOp: ExpressionReader._either,
    ast.Compare: ExpressionReader._compare,
    ast.Constant: ExpressionReader._constant,
    ast.Subscript: ExpressionReader._subscript,
    ast.IfExp: ExpressionReader._conditional,
    ast.NamedExpr: ExpressionReader._named,
    ast.Lambda: ExpressionReader._lambda,
}
