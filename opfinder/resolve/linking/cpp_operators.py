"""Links the C++ calls that go to the dispatcher: `at::add(a, b)`, `a.add(b)`, `a + b`, `_ops::add::call`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from opfinder.aten.names import OpName, aten_op
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import BOOL, FLOAT, INT, TENSOR, UNKNOWN, Kind
from opfinder.indexers.facts import GENERATED_PREFIX, CallSite, Use
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.overloads import MISMATCH, Arguments, cpp_cost, fitting_overloads
from opfinder.resolve.linking.plumbing import is_check, operator_tier
from opfinder.resolve.linking.steps import CallForm, Link, Tier, TrailStep, link_to

_ARITHMETIC = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "%": "remainder",
    "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor",
}  # fmt: skip
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_BINARY = _ARITHMETIC | _COMPARISONS
_UNARY = {"-": "neg", "~": "bitwise_not"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ORDERED = ("sub", "div", "remainder")  # with a number on the left, these fill a tensor with it first
_OUT_FORMS: tuple[CallForm, ...] = ("out", "outf")


class Resolved(NamedTuple):
    """What one call leads to, and the kind of its result."""

    links: Sequence[Link] = ()
    result: Kind = UNKNOWN


def split_out_form(name: str) -> tuple[str, CallForm]:
    """`add_out` gives `add` and `out`; any other name is that of a function."""
    for form in _OUT_FORMS:
        if name.endswith(f"_{form}"):
            return name.removesuffix(f"_{form}"), form
    return name, "function"


class CppOperatorCalls:
    """Picks the overload that a C++ call of an operator takes."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def named(
        self, call: CallSite, name: str, args: list[Kind], form: CallForm = "function", strict: bool = False
    ) -> Resolved | None:
        """A call by name. With `strict`, arguments that fit no overload mean that it is something else."""
        name = name.removesuffix("_symint").replace("_symint_out", "_out")
        if form == "function" and not self._dispatcher.overloads(aten_op(name)):
            name, form = split_out_form(name)
        costs = {
            step: cpp_cost(step.entry, args, form)
            for step in self._dispatcher.overloads(aten_op(name))
            if step.entry
            and bool(parse_schema(step.entry.schema).outs) == (form in _OUT_FORMS)
            and (form != "method" or "method" in step.entry.variants)
        }
        least = min(costs.values(), default=None)
        if least is None or (strict and least >= MISMATCH):
            return None
        best = [step for step, cost in costs.items() if cost == least]
        flags = Use.CHECK if is_check(name) else 0
        links = [
            link_to(step, call, tie=len(best) > 1, tier=_tier(step), flags=flags, form=form) for step in best
        ]
        return Resolved(links, parse_schema(best[0].entry.schema).result if best[0].entry else UNKNOWN)

    def symbol(self, call: CallSite, args: list[Kind]) -> Resolved:
        """One of C++'s own operators, which is a PyTorch operator if an operand is a tensor."""
        symbol = call.name.removeprefix("operator")
        if TENSOR not in args:
            return Resolved(result=_numeric_result(symbol, args))
        name = _UNARY.get(symbol) if len(args) == 1 else _BINARY.get(symbol)
        if not name and args[0] == TENSOR and symbol[:-1] in _BINARY:
            name = _BINARY[symbol[:-1]] + "_"
        elif name and args[0] != TENSOR:
            args = [TENSOR, TENSOR if name in _ORDERED else args[0]]
            name = _MIRRORED.get(name, name)
        if not name:
            return Resolved()
        return self.named(call, name, args, "method") or Resolved()

    def unboxed(self, call: CallSite, identifier: str) -> Resolved:
        """`at::_ops::add_Tensor::call`, which joins name and overload with an underscore."""
        cuts = [match.start() for match in re.finditer("_", identifier)]
        for op in (aten_op(identifier), *(aten_op(identifier[:cut], identifier[cut + 1 :]) for cut in cuts)):
            if step := self._dispatcher.operator(op):
                return Resolved([link_to(step, call, tier=_tier(step))], TENSOR)
        return Resolved()

    def by_schema(self, call: CallSite, name: str) -> Resolved:
        """`findSchemaOrThrow("c10d::allreduce_", "")`, whose result is called later."""
        step = self._dispatcher.operator(OpName.parse(name))
        return Resolved([link_to(step, call, tier=_tier(step))] if step else ())

    def passed(self, call: CallSite, name: str) -> Resolved:
        """An operator's function that is handed on as a pointer, so that no arguments pick its overload."""
        name, form = split_out_form(name)
        overloads = self._dispatcher.overloads(aten_op(name))
        if form == "function":
            steps, tie = fitting_overloads(overloads, None, is_method=False), len(overloads) > 1
        else:
            steps = fitting_overloads(overloads, Arguments([UNKNOWN], ["out"]), is_method=False)
            tie = len(overloads) > 2  # the functional overload is no rival
        return Resolved([link_to(step, call, tie=tie, tier=_tier(step)) for step in steps[:1]])

    def generated_binding(self, call: CallSite) -> Resolved:
        """A generated Python binding, to which a hand-written one only passes its arguments."""
        overloads = self._dispatcher.overloads(aten_op(call.name.removeprefix(GENERATED_PREFIX)))
        methods = [step for step in overloads if step.entry and "method" in step.entry.variants]
        steps = fitting_overloads(overloads, None, is_method=True)
        return Resolved([link_to(step, call, tie=len(methods) > 1, tier=_tier(step)) for step in steps])


def _numeric_result(symbol: str, args: list[Kind]) -> Kind:
    if symbol in _COMPARISONS:
        return BOOL
    if FLOAT in args:
        return FLOAT
    return INT if set(args) == {INT} else UNKNOWN


def _tier(step: TrailStep) -> int:
    return operator_tier(step.entry) if step.entry else Tier.WORK
