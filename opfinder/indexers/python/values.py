"""Turns the Python expressions of one function into terms."""

import ast
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from opfinder.aten.python_syntax import SYMBOLS, dotted
from opfinder.indexers.facts import last_name
from opfinder.indexers.flow import Flow
from opfinder.indexers.terms import OPAQUE, Op

SELF = "self"
_SIGNS: dict[type[ast.AST], str] = {**SYMBOLS, ast.Is: "==", ast.IsNot: "!=", ast.In: "in"}
_KEEP_THE_VALUE = frozenset({"int", "float", "bool", "str", "list", "tuple"})
# torch.nn's helpers that give one number for each dimension.
_TUPLE_MAKERS = {"_single": 1, "_pair": 2, "_triple": 3, "_quadruple": 4}


class Values:
    """The terms for expressions whose calls were logged, by the variables as they stand in `flow`."""

    def __init__(self, flow: Flow) -> None:
        self.results: dict[ast.AST, int] = {}  # the term for each logged call
        self._flow = flow
        self._terms = flow.terms

    def term(self, node: ast.AST | None) -> int:
        read = _TERM_READERS.get(type(node))
        return read(self, node) if read else OPAQUE

    def argument(self, node: ast.expr) -> int:
        """The term for an argument. Of a starred one, only a function's own `*args` is known."""
        if isinstance(node, ast.Starred):
            return self.spread(node.value)
        term = self._terms.without_name(self.term(node))
        return OPAQUE if self._terms.op(term) == Op.REST else term

    def spread(self, node: ast.expr) -> int:
        """The term for what stands after `*` or `**` in a call."""
        term = self._terms.without_name(self.term(node))
        return term if self._terms.op(term) == Op.REST else OPAQUE

    def declare_parameters(self, args: ast.arguments, skipped: int) -> None:
        """Makes the parameters known. The first `skipped` are not passed by a call, as `self` is not."""
        flow, terms = self._flow, self._terms
        positional = [*args.posonlyargs, *args.args][skipped:]
        defaults = dict(zip(reversed(positional), reversed(args.defaults), strict=False))
        defaults |= {
            arg: value for arg, value in zip(args.kwonlyargs, args.kw_defaults, strict=True) if value
        }
        for position, arg in (*enumerate(positional), *((None, arg) for arg in args.kwonlyargs)):
            default = [self.term(defaults[arg])] if arg in defaults else []
            flow.assign(arg.arg, terms.add(Op.PARAMETER, (position, arg.arg), *default))
        if args.vararg:
            flow.assign(args.vararg.arg, terms.add(Op.REST, len(positional)))
        if args.kwarg:
            flow.assign(args.kwarg.arg, terms.add(Op.REST, None))

    def functions_in(self, term: int, condition: int) -> Iterator[tuple[str, int]]:
        """The global names that a variable may hold, each with the condition under which it does."""
        terms = self._terms
        if terms.op(term) == Op.SYMBOL:
            yield terms[term][1], condition
        elif terms.op(term) == Op.CHOICE:
            _, _, test, if_true, if_false = terms[term]
            yield from self.functions_in(if_true, terms.both(condition, test))
            yield from self.functions_in(if_false, terms.both(condition, terms.negation(test)))

    def _name(self, node: ast.Name) -> int:
        if self._flow.holds(node.id):
            return self._flow.named_value(node.id)
        return self._terms.add(Op.SYMBOL, node.id)

    def _attribute(self, node: ast.Attribute) -> int:
        name = dotted(node)
        first = name.partition(".")[0]
        if name and not self._flow.holds(first):
            return self._terms.add(Op.SYMBOL, name)
        if isinstance(node.value, ast.Name):
            return self._flow.member(first, node.attr)
        return self._terms.add(Op.MEMBER, node.attr, self.term(node.value))

    def _constant(self, node: ast.Constant) -> int:
        return self._terms.constant(node.value)

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set) -> int:
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return OPAQUE
        return self._terms.add(Op.LIST, 0, *map(self.argument, node.elts))

    def _dict(self, node: ast.Dict) -> int:
        pairs = zip(node.keys, node.values, strict=True)
        return self._record({str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)})

    def _record(self, fields: dict[str, ast.expr]) -> int:
        known = {
            name: term
            for name, value in fields.items()
            if name.isidentifier() and (term := self.argument(value))
        }
        return self._terms.add(Op.RECORD, tuple(known), OPAQUE, *known.values()) if known else OPAQUE

    def _subscript(self, node: ast.Subscript) -> int:
        if not isinstance(node.slice, ast.Constant):
            return OPAQUE
        container, key = self._terms.without_name(self.term(node.value)), node.slice.value
        if isinstance(key, str) and key.isidentifier():
            return self._terms.add(Op.MEMBER, key, container)
        return self._terms.add(Op.ITEM, key, container) if isinstance(key, int) and container else OPAQUE

    def _unary(self, node: ast.UnaryOp) -> int:
        operand = node.operand
        if isinstance(node.op, ast.Not):
            return self._terms.negation(self.term(operand))
        if isinstance(node.op, ast.USub) and isinstance(operand, ast.Constant):
            return self._terms.constant(-operand.value) if isinstance(operand.value, int | float) else OPAQUE
        return OPAQUE

    def _binary(self, node: ast.BinOp) -> int:
        return self._terms.binary(SYMBOLS[type(node.op)], self.term(node.left), self.term(node.right))

    def _boolean(self, node: ast.BoolOp) -> int:
        join = self._terms.both if isinstance(node.op, ast.And) else self._terms.either
        return reduce(join, map(self.term, node.values))

    def _compare(self, node: ast.Compare) -> int:
        if len(node.ops) > 1:
            return OPAQUE
        operands = self.term(node.left), self.term(node.comparators[0])
        if isinstance(node.ops[0], ast.NotIn):
            return self._terms.negation(self._terms.binary("in", *operands))
        return self._terms.binary(_SIGNS[type(node.ops[0])], *operands)

    def _conditional(self, node: ast.IfExp) -> int:
        return self._terms.choice(self.term(node.test), self.argument(node.body), self.argument(node.orelse))

    def _call(self, node: ast.Call) -> int:
        name, args, terms = dotted(node.func), node.args, self._terms
        if length := _tuple_length(node.func):
            return terms.add(Op.LIST, 0, *[OPAQUE] * length)
        if name == "dict" and not args:
            return self._record({keyword.arg: keyword.value for keyword in node.keywords if keyword.arg})
        if name == "isinstance" and len(args) == 2:
            types = args[1].elts if isinstance(args[1], ast.Tuple) else [args[1]]
            names = tuple(last_name(dotted(written)) for written in types)
            return terms.add(Op.IS_INSTANCE, names, self.argument(args[0]))
        if len(args) == 1 and name == "len":
            return terms.add(Op.MEMBER, "size", self.argument(args[0]))
        if len(args) == 1 and name in _KEEP_THE_VALUE:
            return self.argument(args[0])
        return self.results.get(node, OPAQUE)


def _tuple_length(function: ast.expr) -> int:
    """The length that `_pair` or `_ntuple(6)` gives; 0 for any other function."""
    if isinstance(function, ast.Call) and dotted(function.func) == "_ntuple" and function.args:
        length = function.args[0]
        return length.value if isinstance(length, ast.Constant) and isinstance(length.value, int) else 0
    return _TUPLE_MAKERS.get(last_name(dotted(function)), 0)


_TERM_READERS: dict[type, Callable[[Values, Any], int]] = {
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), Values._sequence),
    ast.Name: Values._name,
    ast.Attribute: Values._attribute,
    ast.Constant: Values._constant,
    ast.Dict: Values._dict,
    ast.Subscript: Values._subscript,
    ast.UnaryOp: Values._unary,
    ast.BinOp: Values._binary,
    ast.BoolOp: Values._boolean,
    ast.Compare: Values._compare,
    ast.IfExp: Values._conditional,
    ast.Call: Values._call,
}
