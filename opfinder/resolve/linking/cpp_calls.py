"""Turns the calls in a C++ body into links: to operators, stubs, other functions or libraries."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opfinder.aten.names import aten_op
from opfinder.aten.value_kinds import ELEMENT_KINDS, TENSOR, TENSORS, TUPLE, UNKNOWN, Kind
from opfinder.indexers.facts import (
    BY_SCHEMA,
    CALLBACK,
    FIELD,
    GENERATED_PREFIX,
    CallSite,
    Function,
    Mark,
    Use,
    last_name,
)
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.cpp_operators import CppOperatorCalls, Resolved
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.functions import CallOrigin, FunctionFinder, Located, by_element_type
from opfinder.resolve.linking.libraries import library_of
from opfinder.resolve.linking.plumbing import (
    converts_for_python,
    function_tier,
    is_check,
    operator_tier,
    stub_tier,
)
from opfinder.resolve.linking.steps import Link, Steps, TrailStep, link_to
from opfinder.resolve.linking.stubs import Stubs
from opfinder.resolve.values import Surprise

_OPERATOR_NAMESPACE = re.compile(r"(?:::)?(?:at|torch)(?:::(?:cpu|cuda|mps|redispatch|symint|composite\w+))?")
_UNBOXED = re.compile(r"(?:at::)?_ops::(\w+)::(?:call|redispatch)")
_TENSOR_GETTERS = ("tensor", "input", "output")  # of TensorIterator and the like
_MOST_OVERRIDES = 10
_LIBRARY_PREFIXES = ("cu", "vm", "vs")  # of the library functions that are passed as pointers


def is_symbol_call(name: str) -> bool:
    """Whether a call's name is that of a language's own operator, such as `operator*`."""
    rest = name.removeprefix("operator")
    return rest != name and not rest[:1].isidentifier() and not rest.startswith(".")


class CppCalls:
    """Resolves each call of a C++ body in turn, since one call's result may be the next one's argument."""

    def __init__(
        self, catalog: Catalog, steps: Steps, functions: FunctionFinder, dispatcher: Dispatcher, stubs: Stubs
    ) -> None:
        self._catalog = catalog
        self._steps = steps
        self._functions = functions
        self._stubs = stubs
        self._operators = CppOperatorCalls(dispatcher)

    def links(self, calls: Sequence[CallSite], origin: CallOrigin) -> list[Link]:
        links: list[Link] = []
        results: list[Kind] = []
        for call in calls:
            args = [results[value] if isinstance(value, int) else value for value in call.args]
            resolved = self._resolve(call, args, origin)
            links += resolved.links
            results.append(resolved.result)
        return links

    def _resolve(self, call: CallSite, args: list[Kind], origin: CallOrigin) -> Resolved:
        name = call.name
        if name == CALLBACK:
            return Resolved()
        if name == "[]":
            return Resolved(result=ELEMENT_KINDS.get(args[0], UNKNOWN))
        if name[0] == ".":
            return self._method(call, args, origin)
        if is_symbol_call(name):
            return self._operators.symbol(call, args)
        if name.startswith(BY_SCHEMA):
            return self._operators.by_schema(call, name.removeprefix(BY_SCHEMA))
        if call.flags & Use.PASSED:
            return self._passed(call, origin)
        if unboxed := _UNBOXED.fullmatch(name):
            return self._operators.unboxed(call, unboxed[1])
        return self._function(call, args, origin)

    def _function(self, call: CallSite, args: list[Kind], origin: CallOrigin) -> Resolved:
        """A call by name: of an operator, a stub, a function or a library, in that order."""
        namespace, _, last = call.name.rpartition("::")
        if _OPERATOR_NAMESPACE.fullmatch(namespace) and (found := self._operators.named(call, last, args)):
            return found
        functions = self._functions.called(call.name, args, origin)
        is_local = (
            bool(functions) and functions[0][0] == origin.path and functions[0][1] is not origin.function
        )
        if not is_local and (found := self._stub(call, origin)):
            return found
        # `abs(x)` on a number must not be taken for the tensor function of that name.
        is_math = TENSOR not in args and TENSORS not in args and self._is_operator(last)
        if is_math and not namespace:
            functions = [pair for pair in functions if TENSOR not in pair[1].params]
        if functions:
            return self._function_links(call, functions, origin)
        if call.name.startswith(GENERATED_PREFIX):
            return self._operators.generated_binding(call)
        if is_math:
            return Resolved()
        if not namespace and (found := self._operators.named(call, last, args, strict=True)):
            return found
        return self._library(call, origin)

    def _stub(self, call: CallSite, origin: CallOrigin) -> Resolved | None:
        stub = self._stubs.find(call.name, origin.function.scope if origin.function else "")
        if not stub:
            return None
        name = last_name(stub.name)
        return Resolved([link_to(stub, call, tier=stub_tier(name), flags=Use.CHECK if is_check(name) else 0)])

    def _library(self, call: CallSite, origin: CallOrigin) -> Resolved:
        if not (library := library_of(call.name)):
            return Resolved()
        name = call.name.removeprefix("objc::").removeprefix("::")
        step = TrailStep("library", name, origin.path, call.line, note=library.name, device=library.device)
        return Resolved([link_to(self._steps.once(step), call)])

    def _passed(self, call: CallSite, origin: CallOrigin) -> Resolved:
        """A name that is not called. As it may be any variable, it must be near or unmistakable."""
        if found := self._stub(call, origin):
            return found
        namespace, _, last = call.name.rpartition("::")
        functions = [
            (path, function)
            for path, function in self._functions.called(call.name, None, origin)
            if function is not origin.function
            and (
                namespace
                or function.marks & (Mark.CLASS | Mark.JITERATOR | Mark.GLOBAL)
                or ((path == origin.path or call.template) and not self._is_operator(last))
            )
        ]
        if functions:
            return Resolved(self._function_links(call, functions, origin).links)
        if _OPERATOR_NAMESPACE.fullmatch(namespace):
            return self._operators.passed(call, last)
        if namespace or call.name.startswith(_LIBRARY_PREFIXES):
            return self._library(call, origin)
        return Resolved()

    def _method(self, call: CallSite, args: list[Kind], origin: CallOrigin) -> Resolved:
        name, receiver = call.name[1:], args[0]
        if receiver.startswith(FIELD):
            owner = last_name(origin.function.scope) if origin.function else ""
            receiver = self._functions.classes.field_kind(owner, receiver.removeprefix(FIELD))
        receiver = receiver.removesuffix("Ptr") or receiver  # the usual name for a smart pointer to a class
        if receiver == TENSOR:
            if found := self._operators.named(call, name, args, "method"):
                return found
        elif receiver == UNKNOWN and _handles_tensors(call, origin):
            found = self._operators.named(call, name, [TENSOR, *args[1:]], "method", strict=True)
            if found:
                return found._replace(links=[link._replace(inferred=True, tie=False) for link in found.links])
        methods, inferred = self._functions.methods(name, receiver, args[1:], origin)
        scope = origin.function.scope if origin.function else None
        overrides = self._functions.overrides(name, receiver, scope)[:_MOST_OVERRIDES]
        resolved = Resolved(result=TENSOR if name in _TENSOR_GETTERS else UNKNOWN)
        if methods and not (inferred and overrides):
            resolved = self._function_links(call, methods, origin, inferred)
        links = [*resolved.links]
        for override in overrides:
            found = self._function_links(call, [override], origin)
            links += (link._replace(depth=1, is_override=True) for link in found.links)
        return Resolved([link._replace(form="member") for link in links], resolved.result)

    def _function_links(
        self, call: CallSite, found: list[Located], origin: CallOrigin, inferred: bool = False
    ) -> Resolved:
        usual, others = by_element_type(found, call.template, origin.function)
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
                flags=_implied_flags(function),
            )._replace(surprise=surprise, is_for_other_dtype=bool(surprise))
            for surprise, group in ((Surprise.NONE, usual), (Surprise.UNUSUAL, others))
            for path, function in group
            if not function.marks & Mark.PLACEHOLDER
        ]
        return Resolved([self._as_kernel(link) for link in links], result)

    def _as_kernel(self, link: Link) -> Link:
        """Marks a stub's kernel as one where it is called directly."""
        step = link.step
        may_be_one = step.device and "kernel" in step.name.lower()  # spares a look at every file's facts
        if may_be_one and (device := self._stubs.registered_device(step.path or "", step.name)):
            return link._replace(role="kernel", device=device, tier=stub_tier(step.name))
        return link

    def _function_tier(self, path: str, function: Function) -> int:
        """Calling an operator's function directly is as minor as calling the operator."""
        tier = function_tier(path, function)
        entries = self._catalog.entries[aten_op(last_name(function.name).removesuffix("_symint")).packet]
        if entries and function.returns == TENSOR:
            return max(tier, operator_tier(entries[0][1]))
        return tier

    def _is_operator(self, name: str) -> bool:
        return bool(self._catalog.entries[aten_op(name).packet])


def _implied_flags(function: Function) -> int:
    other_build = Use.OTHER_BUILD if function.marks & Mark.OTHER_BUILD else 0
    return other_build | (Use.CHECK if is_check(function.name) else 0)


def _handles_tensors(call: CallSite, origin: CallOrigin) -> bool:
    """Whether a receiver of unknown type is likely a tensor, and not a vector of elements."""
    caller = origin.function
    if call.flags & Use.ELEMENT or (caller and caller.marks & Mark.GLOBAL) or "/cpu/" in origin.path:
        return False
    return caller is None or not {TENSOR, TENSORS, TUPLE}.isdisjoint((caller.returns, *caller.params))
