"""Reads the statements of a Python function: its calls, and the conditions that they stand under."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opfinder.aten.python_syntax import SYMBOLS, dotted
from opfinder.aten.value_kinds import TENSOR, TENSORS, UNKNOWN
from opfinder.indexers.calls import Body
from opfinder.indexers.facts import Value
from opfinder.indexers.python.expressions import ExpressionReader
from opfinder.indexers.python.parameters import annotated_kind, parameter_kinds
from opfinder.indexers.python.values import SELF
from opfinder.indexers.terms import OPAQUE, Op

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Imports = Callable[[ast.Import | ast.ImportFrom], dict[str, str]]

# The methods by which a module sets an attribute.
_REGISTERING = ("self.register_parameter", "self.register_buffer")


def assigned_targets(node: ast.Assign | ast.AnnAssign) -> Sequence[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target]


def read_body(function: FunctionNode, *, self_is_tensor: bool, imports: Imports) -> Body:
    """The calls and terms of a function. A constructor's result is its object."""
    reader = _StatementReader(imports)
    expressions, flow = reader.expressions, reader.expressions.flow
    expressions.variables = {**parameter_kinds(function.args)}
    is_method = next(iter(expressions.variables), "") == SELF
    if is_method and self_is_tensor:
        expressions.variables[SELF] = TENSOR
    elif is_method:
        del expressions.variables[SELF]
        flow.assign(SELF, flow.terms.add(Op.THIS))
    # An autograd function's context is no more passed by its caller than `self` is.
    has_implicit_first = SELF not in expressions.variables and (
        is_method or next(iter(expressions.variables), "") in ("cls", "ctx")
    )
    expressions.values.declare_parameters(function.args, skipped=int(has_implicit_first))
    reader.block(function.body)
    if function.name == "__init__":
        return expressions.log.body(flow.object_from_parameters(SELF))
    returns_tensor = annotated_kind(function.returns) in (TENSOR, TENSORS)
    return expressions.log.body(OPAQUE if returns_tensor else flow.result())


class _StatementReader:
    def __init__(self, imports: Imports) -> None:
        self.expressions = ExpressionReader()
        self._imports = imports
        self._log = self.expressions.log
        self._flow = self.expressions.flow
        self._values = self.expressions.values

    def block(self, statements: Sequence[ast.stmt]) -> Value:
        for statement in statements:
            if reader := _READERS.get(type(statement)):
                reader(self, statement)
        return UNKNOWN

    def _expression(self, node: ast.Expr) -> None:
        self.expressions.read(call := node.value)
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            return
        if call.func.attr == "__init__" and isinstance(call.func.value, ast.Call):  # of `super()`
            self._flow.assign(SELF, self._values.term(call))
        elif (
            dotted(call.func) in _REGISTERING
            and len(call.args) > 1
            and isinstance(call.args[0], ast.Constant)
        ):
            self._flow.assign_field(SELF, str(call.args[0].value), self._values.term(call.args[1]))

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        since = self._log.mark()
        value = self.expressions.read(node.value)
        if value == UNKNOWN and isinstance(node, ast.AnnAssign):
            value = annotated_kind(node.annotation)
        is_to_be_filled = isinstance(node.value, ast.List) and not node.value.elts
        term = OPAQUE if is_to_be_filled else self._values.term(node.value)
        for target in assigned_targets(node):
            self.expressions.bind(target, value, term, since)

    def _augmented(self, node: ast.AugAssign) -> None:
        operands = [self.expressions.read(node.target), self.expressions.read(node.value)]
        self.expressions.operator(SYMBOLS[type(node.op)] + "=", node.lineno, operands)
        self._flow.forget([dotted(node.target)])

    def _for(self, node: ast.For | ast.AsyncFor) -> None:
        element = TENSOR if self.expressions.read(node.iter) == TENSORS else UNKNOWN
        term = OPAQUE
        if dotted(node.iter) == "self.param_groups":  # each starts as a copy of the optimizer's defaults
            term = self._flow.member(SELF, "defaults")
        self._forget_assigned(node)
        self.expressions.bind(node.target, element, term, self._log.mark())
        self._flow.read_optional(partial(self.block, [*node.body, *node.orelse]))

    def _while(self, node: ast.While) -> None:
        self._forget_assigned(node)
        self.expressions.read_test(node.test)
        self._flow.read_optional(partial(self.block, [*node.body, *node.orelse]))

    def _forget_assigned(self, loop: ast.stmt) -> None:
        """What a loop changes is not known at its start either."""
        self._flow.forget(
            node.id
            for node in ast.walk(loop)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )

    def _if(self, node: ast.If) -> None:
        self._flow.read_if(
            self.expressions.read_test(node.test),
            node.lineno,
            partial(self.block, node.body),
            partial(self.block, node.orelse) if node.orelse else None,
            is_chain=len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If),
        )

    def _try(self, node: ast.Try) -> None:
        self._flow.read_optional(partial(self.block, [*node.body, *node.orelse]))
        for handler in node.handlers:
            seldom = self._flow.terms.add(Op.LIKELY, 0, self._flow.terms.false)
            self._flow.read_if(seldom, None, partial(self.block, handler.body), None)
        self.block(node.finalbody)

    def _match(self, node: ast.Match) -> None:
        self.expressions.read(node.subject)
        for case in node.cases:
            self._flow.read_if(OPAQUE, None, partial(self.block, case.body), None)

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        for item in node.items:
            since, value = self._log.mark(), self.expressions.read(item.context_expr)
            if item.optional_vars:
                self.expressions.bind(item.optional_vars, value, OPAQUE, since)
        self.block(node.body)

    def _return(self, node: ast.Return) -> None:
        since = self._log.mark()
        self.expressions.read(node.value)
        self._log.returned(dotted(node.value) if node.value else "", since)
        self._flow.returns(self._values.term(node.value) if node.value else self._flow.terms.constant(None))

    def _jump(self, _node: ast.Break | ast.Continue) -> None:
        self._flow.leaves()

    def _raise(self, _node: ast.Raise) -> None:
        self._flow.throws()

    def _assert(self, node: ast.Assert) -> None:
        self.expressions.read_test(node.test)

    def _nested(self, node: FunctionNode) -> None:
        self.expressions.variables[node.name] = UNKNOWN
        self._flow.assign(node.name, OPAQUE)
        self.expressions.read_closure(node.args, partial(self.block, node.body))

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        self.expressions.imported |= self._imports(node)


_READERS: dict[type[ast.AST], Callable[[_StatementReader, Any], None]] = {
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _StatementReader._assign),
    **dict.fromkeys((ast.For, ast.AsyncFor), _StatementReader._for),
    **dict.fromkeys((ast.With, ast.AsyncWith), _StatementReader._with),
    **dict.fromkeys((ast.Break, ast.Continue), _StatementReader._jump),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), _StatementReader._nested),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _StatementReader._import),
    ast.Expr: _StatementReader._expression,
    ast.AugAssign: _StatementReader._augmented,
    ast.While: _StatementReader._while,
    ast.If: _StatementReader._if,
    ast.Try: _StatementReader._try,
    ast.Match: _StatementReader._match,
    ast.Return: _StatementReader._return,
    ast.Raise: _StatementReader._raise,
    ast.Assert: _StatementReader._assert,
}
