"""Turns the calls in a C++ body into links: to operators, stubs, other functions or libraries."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import BOOL, ELEMENT_KINDS, FLOAT, INT, TENSOR, TENSORS, TUPLE, UNKNOWN
from opfinder.indexers.facts import GENERATED_PREFIX, CallSite, Function, Mark, OperatorEntry, Use, last_name
from opfinder.resolve.linking.bindings import Arguments, taken
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.functions import FunctionFinder, Located, Viewpoint, usual_and_other
from opfinder.resolve.linking.libraries import library_of
from opfinder.resolve.linking.overloads import MISMATCH, cpp_cost
from opfinder.resolve.linking.plumbing import (
    converts_for_python,
    function_tier,
    is_check,
    operator_tier,
    stub_tier,
)
from opfinder.resolve.linking.steps import Link, Step, Steps, Tier, link_to

_BINARY = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "%": "remainder",
    "&": "bitwise_and",
    "|": "bitwise_or",
    "^": "bitwise_xor",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "==": "eq",
    "!=": "ne",
}
_UNARY = {"-": "neg", "~": "bitwise_not"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ORDERED = ("sub", "div", "remainder")  # with a number on the left, these fill a tensor with it first
_OPERATOR_NAMESPACE = re.compile(r"(?:::)?(?:at|torch)(?:::(?:cpu|cuda|mps|redispatch|symint|composite\w+))?")
_UNBOXED = re.compile(r"(?:at::)?_ops::(\w+)::(?:call|redispatch)")


class Resolved(NamedTuple):
    links: Sequence[Link] = ()
    result: str = UNKNOWN


class CppCalls:
    def __init__(
        self, catalog: Catalog, steps: Steps, functions: FunctionFinder, dispatcher: Dispatcher
    ) -> None:
        self._catalog, self._steps, self._functions, self._dispatcher = catalog, steps, functions, dispatcher

    def links(self, calls: Sequence[CallSite], origin: Viewpoint) -> list[Link]:
        links: list[Link] = []
        results: list[str] = []
        for call in calls:
            args = [results[value] if isinstance(value, int) else value for value in call.args]
            resolved = self._resolve(call, args, origin)
            links += resolved.links
            results.append(resolved.result)
        return links

    def _resolve(self, call: CallSite, args: list[str], origin: Viewpoint) -> Resolved:
        name = call.name
        if name == "[]":
            return Resolved(result=ELEMENT_KINDS.get(args[0], UNKNOWN))
        if name[0] == ".":
            return self._method(call, args, origin)
        if name.startswith("operator") and not name[8:9].isidentifier():
            return self._symbol(call, args)
        if call.flags & Use.PASSED:
            return self._passed(call, origin)
        namespace, _, last = name.rpartition("::")
        if _OPERATOR_NAMESPACE.fullmatch(namespace) and (found := self._operator(call, last, args)):
            return found
        if unboxed := _UNBOXED.fullmatch(name):
            return self._unboxed(call, unboxed[1])
        functions = self._functions.called(name, args, origin)
        is_own = bool(functions) and functions[0][0] == origin.path and functions[0][1] is not origin.function
        if not is_own and (found := self._stub(call, origin)):
            return found
        # `abs(x)` on a number must not be taken for the tensor function of that name.
        is_math = TENSOR not in args and TENSORS not in args and bool(self._catalog.entries[f"aten::{last}"])
        if is_math and not namespace:
            functions = [pair for pair in functions if TENSOR not in pair[1].params]
        if functions:
            return self._function_links(call, functions, origin)
        if name.startswith(GENERATED_PREFIX):
            return self._generated_binding(call)
        if not namespace and not is_math and (found := self._operator(call, last, args, strict=True)):
            return found
        return self._library(call, origin) if not is_math else Resolved()

    def _stub(self, call: CallSite, origin: Viewpoint) -> Resolved | None:
        stub = self._dispatcher.stub(call.name, origin.function.scope if origin.function else "")
        if not stub:
            return None
        name = last_name(stub.name)
        return Resolved([link_to(stub, call, tier=stub_tier(name), flags=Use.CHECK * is_check(name))])

    def _generated_binding(self, call: CallSite) -> Resolved:
        """Its Python arguments pick the overload, and the caller only hands them on."""
        overloads = self._dispatcher.overloads(f"aten::{call.name.removeprefix(GENERATED_PREFIX)}")
        tie = (
            sum(isinstance(step.fact, OperatorEntry) and "method" in step.fact.variants for step in overloads)
            > 1
        )
        steps = taken(overloads, None, is_method=True)
        return Resolved([link_to(step, call, tie=tie, tier=_tier(step)) for step in steps])

    def _library(self, call: CallSite, origin: Viewpoint) -> Resolved:
        if not (library := library_of(call.name)):
            return Resolved()
        name = call.name.removeprefix("objc::").removeprefix("::")
        step = Step("library", name, origin.path, call.line, note=library.name, device=library.device)
        return Resolved([link_to(self._steps.once(step), call)])

    def _passed(self, call: CallSite, origin: Viewpoint) -> Resolved:
        """A bare name may be any variable, so it counts only for what is near, qualified or unmistakable."""
        namespace, _, last = call.name.rpartition("::")
        if found := self._stub(call, origin):
            return found
        functions = [
            (path, function)
            for path, function in self._functions.called(call.name, None, origin)
            if function is not origin.function
            and (
                namespace
                or function.marks & (Mark.CLASS | Mark.JITERATOR | Mark.GLOBAL)
                or ((path == origin.path or call.template) and not self._catalog.entries[f"aten::{last}"])
            )
        ]
        if _OPERATOR_NAMESPACE.fullmatch(namespace) and not functions:
            name, _, form = last.rpartition("_") if last.endswith(("_out", "_outf")) else (last, "", "")
            overloads = self._dispatcher.overloads(f"aten::{name}")
            steps = taken(overloads, Arguments([UNKNOWN], ["out"]) if form else None, is_method=False)[:1]
            guessed = len(overloads) > 1 + bool(form)
            return Resolved([link_to(step, call, tie=guessed, tier=_tier(step)) for step in steps])
        if not functions:
            return (
                self._library(call, origin)
                if call.name[:2] in ("cu", "vm", "vs") or namespace
                else Resolved()
            )
        return Resolved(self._function_links(call, functions, origin).links)

    def _method(self, call: CallSite, args: list[str], origin: Viewpoint) -> Resolved:
        name, receiver = call.name[1:], args[0]
        guessed = receiver == UNKNOWN and _handles_tensors(call, origin)
        if (receiver == TENSOR or guessed) and (
            found := self._operator(call, name, [TENSOR, *args[1:]], "method", guessed)
        ):
            return Resolved(
                [link._replace(inferred=True, tie=False) if guessed else link for link in found.links],
                found.result,
            )
        methods, inferred = self._functions.methods(name, receiver, args[1:], origin)
        if methods:
            return self._function_links(call, methods, origin, inferred)
        return Resolved(result=TENSOR if name in ("tensor", "input", "output") else UNKNOWN)

    def _symbol(self, call: CallSite, args: list[str]) -> Resolved:
        symbol = call.name.removeprefix("operator")
        if TENSOR not in args:
            numeric = FLOAT if FLOAT in args else INT if set(args) == {INT} else UNKNOWN
            return Resolved(result=BOOL if _BINARY.get(symbol) in (*_MIRRORED, "eq", "ne") else numeric)
        name = _UNARY.get(symbol) if len(args) == 1 else _BINARY.get(symbol)
        if not name and args[0] == TENSOR and symbol[:-1] in _BINARY:
            name = _BINARY[symbol[:-1]] + "_"
        elif name and args[0] != TENSOR:
            args = [TENSOR, TENSOR if name in _ORDERED else args[0]]
            name = _MIRRORED.get(name, name)
        return (self._operator(call, name, args, "method") if name else None) or Resolved()

    def _unboxed(self, call: CallSite, written: str) -> Resolved:
        """`at::_ops::add_Tensor::call` joins name and overload with an underscore."""
        cuts = [match.start() for match in re.finditer("_", written)]
        for op in (written, *(f"{written[:cut]}.{written[cut + 1 :]}" for cut in cuts)):
            if step := self._dispatcher.operator(f"aten::{op}"):
                return Resolved([link_to(step, call, tier=_tier(step))], TENSOR)
        return Resolved()

    def _operator(
        self, call: CallSite, name: str, args: list[str], form: str = "function", strict: bool = False
    ) -> Resolved | None:
        """With `strict`, arguments that fit no overload mean that the name is something else."""
        name = name.removesuffix("_symint").replace("_symint_out", "_out")
        if (
            form == "function"
            and not self._catalog.entries[f"aten::{name}"]
            and (out := re.fullmatch(r"(\w+)_(outf?)", name))
        ):
            name, form = out[1], out[2]
        costs = [
            (cpp_cost(entry, args, form), path, entry)
            for path, entry in self._catalog.entries[f"aten::{name}"]
            if bool(parse_schema(entry.schema).outs) == form.startswith("out")
            and (form != "method" or "method" in entry.variants)
        ]
        if not costs or (strict and min(cost for cost, _, _ in costs) >= MISMATCH):
            return None
        least = min(cost for cost, _, _ in costs)
        best = [(path, entry) for cost, path, entry in costs if cost == least]
        links = [
            link_to(
                self._steps.operator(path, entry),
                call,
                tie=len(best) > 1,
                tier=operator_tier(entry),
                flags=Use.CHECK * is_check(name),
            )
            for path, entry in best
        ]
        return Resolved(links, parse_schema(best[0][1].schema).result)

    def _function_links(
        self, call: CallSite, found: list[Located], origin: Viewpoint, inferred: bool = False
    ) -> Resolved:
        usual, others = usual_and_other(found, call.template, origin.function)
        result = usual[0][1].returns
        if len(usual) > 1 and converts_for_python(usual[0][0]):
            return Resolved(result=result)  # it has an overload for every type, so a guess would be wrong
        links = [
            link_to(
                self._steps.function(path, function),
                call,
                inferred=inferred or len({path for path, _ in usual}) > 1,
                tie=len(usual) > 1,
                tier=self._function_tier(path, function),
                flags=flags | _implied_flags(function),
            )
            for flags, group in ((0, usual), (Use.RARE, others))
            for path, function in group
            if not function.marks & Mark.PLACEHOLDER
        ]
        return Resolved([self._as_kernel(link) for link in links], result)

    def _as_kernel(self, link: Link) -> Link:
        """A stub's kernel is still that when it is called directly."""
        step = link.step
        may_be_one = step.device and "kernel" in step.name.lower()  # spares a look at every file's facts
        if may_be_one and (device := self._dispatcher.registered_device(step.path or "", step.name)):
            return link._replace(role="kernel", device=device, tier=stub_tier(step.name))
        return link

    def _function_tier(self, path: str, function: Function) -> int:
        """Calling an operator's function directly is as minor as calling the operator."""
        entries = self._catalog.entries[f"aten::{last_name(function.name).removesuffix('_symint')}"]
        as_operator = operator_tier(entries[0][1]) if entries and function.returns == TENSOR else Tier.WORK
        return max(function_tier(path, function), as_operator)


def _implied_flags(function: Function) -> int:
    other_build = Use.OTHER_BUILD if function.marks & Mark.OTHER_BUILD else 0
    return other_build | (Use.CHECK if is_check(function.name) else 0)


def _tier(step: Step) -> int:
    return operator_tier(step.fact) if isinstance(step.fact, OperatorEntry) else Tier.WORK


def _handles_tensors(call: CallSite, origin: Viewpoint) -> bool:
    """Whether a receiver of unknown type is likely a tensor, and not a vector of elements."""
    caller = origin.function
    if call.flags & Use.ELEMENT or (caller and caller.marks & Mark.GLOBAL) or "/cpu/" in origin.path:
        return False
    return caller is None or not {TENSOR, TENSORS, TUPLE}.isdisjoint((caller.returns, *caller.params))
