"""Turns the calls in a Python function, or the methods that make a class run, into links."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.aten.python_syntax import special_method
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import ELEMENT_KINDS, TENSOR, UNKNOWN, Kind
from opfinder.indexers.facts import CallSite, Definition, Use, last_name
from opfinder.resolve.linking.bindings import Bindings, Bound
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.cpp_calls import is_symbol_call
from opfinder.resolve.linking.cpp_operators import Resolved
from opfinder.resolve.linking.overloads import Arguments
from opfinder.resolve.linking.plumbing import is_check, is_plumbing_name, operator_tier
from opfinder.resolve.linking.python_names import (
    FUNCTIONS,
    METHODS,
    TENSOR_CLASS,
    CompiledName,
    Meaning,
    PythonNames,
    WrittenName,
    scope_of,
)
from opfinder.resolve.linking.steps import Link, Steps, Tier, TrailStep, link_to

# What using an instance runs: a module or autograd function, an optimizer, a distribution.
_ENTRY_METHODS = ("forward", "step", "rsample", "sample")
_ANY_CLASS = "?"
_BASE_CLASSES = ("torch.nn.modules.module.", "torch.autograd.function.", "torch.optim.optimizer.")
# Methods that lists, dicts and strings have too, so that an unknown receiver is likely none of ours.
_COMMON_METHODS = frozenset(
    {"add", "split", "index", "values", "sort", "count", "copy", "pop", "get", "is_set_to"}
)
_LESS_LIKELY = 3  # the depth of branches that a second choice counts as


class _Callee(NamedTuple):
    """What a call's name can mean, and the arguments as that callee takes them."""

    meanings: list[Meaning]
    args: list[Kind]
    inferred: bool = False


class PythonCalls:
    """Resolves each call of a Python body in turn, since one call's result may be the next one's argument."""

    def __init__(self, catalog: Catalog, steps: Steps, names: PythonNames, bindings: Bindings) -> None:
        self._catalog = catalog
        self._steps = steps
        self._names = names
        self._bindings = bindings

    def links(self, path: str, definition: Definition) -> list[Link]:
        if definition.kind == "class":
            return self._class_links(WrittenName(path, definition))
        links: list[Link] = []
        results: list[Kind] = []
        for call in definition.calls:
            args = [results[value] if isinstance(value, int) else value for value in call.args]
            resolved = self._resolve(call, args, scope_of(definition.name))
            links += resolved.links
            results.append(resolved.result)
        return links

    def _class_links(self, owner: WrittenName) -> list[Link]:
        entries = [step for name in _ENTRY_METHODS for step in self._own_methods(owner, name)]
        if not entries:
            return []
        # `self.layer(x)` cannot be followed, but the layers that the constructor makes are the likely ones.
        layers = [
            Link(self._steps.python(*meaning.target), depth=_LESS_LIKELY, inferred=True)
            for constructor in self._own_methods(owner, "__init__")
            if constructor.definition
            for call in constructor.definition.calls
            for meaning in self._names.lookup(call.name, scope_of(constructor.name))
            if isinstance(meaning.target, WrittenName) and self._own_methods(meaning.target, "forward")
        ]
        return [Link(entries[0], Use.RETURNED), *layers]

    def _own_methods(self, owner: WrittenName, name: str) -> list[TrailStep]:
        return [
            self._steps.python(*meaning.target)
            for meaning in self._names.member(owner, name)
            if isinstance(meaning.target, WrittenName)
            and not meaning.target.definition.name.startswith(_BASE_CLASSES)
        ]

    def _resolve(self, call: CallSite, args: list[Kind], scope: str) -> Resolved:
        if call.name == "[]":
            return Resolved(result=ELEMENT_KINDS.get(args[0], UNKNOWN))
        callee = self._callee(call.name, args, scope)
        arguments = None if call.flags & Use.PASSED else Arguments(callee.args, call.keywords)
        found = [
            self._links_to(meaning.target, call, arguments, callee.inferred) for meaning in callee.meanings
        ]
        links = [
            link._replace(depth=link.depth + position, mode=call.mode)
            for position, resolved in enumerate(found)
            for link in resolved.links
        ]
        return Resolved(links, found[0].result if found else UNKNOWN)

    def _callee(self, name: str, args: list[Kind], scope: str) -> _Callee:
        if is_symbol_call(name):
            if TENSOR not in args:
                return _Callee([], args)
            method, swapped = special_method(name.removeprefix("operator"), len(args), args[0] == TENSOR)
            return _Callee(self._names.tensor_member(method), args[::-1] if swapped else args)
        if name[0] == ".":
            may_be_tensor = args[0] == UNKNOWN and name[1:] not in _COMMON_METHODS
            if args[0] != TENSOR and not may_be_tensor:
                return _Callee([], args)
            return _Callee(self._names.tensor_member(name[1:]), [TENSOR, *args[1:]], may_be_tensor)
        if name.startswith(("self.", "super.")):
            return _Callee(
                self._class_member(scope, name), [TENSOR, *args] if scope == TENSOR_CLASS else args
            )
        # An autograd function is run through `apply`, which leads to its class's `forward`.
        meanings = self._names.lookup(name.removesuffix(".apply"), self._names.module_of(scope))
        if not meanings and name.count(".") > 1:  # a method of an object that a module holds
            return _Callee([Meaning(CompiledName(_ANY_CLASS, last_name(name)))], args, inferred=True)
        return _Callee(meanings, args)

    def _class_member(self, scope: str, written: str) -> list[Meaning]:
        receiver, _, name = written.partition(".")
        for path, owner in self._catalog.definitions[scope]:
            if owner.kind == "class" and receiver == "self":
                return self._names.member(WrittenName(path, owner), name)
            if owner.kind == "class":
                return self._names.inherited(owner, name)
        return []

    def _links_to(
        self, target: WrittenName | CompiledName, call: CallSite, arguments: Arguments | None, inferred: bool
    ) -> Resolved:
        if isinstance(target, WrittenName):
            return self._written_links(target, call, inferred)
        bound = self._bindings.bound(target, arguments)
        if any(step.entry for step in bound.taken):
            return _operator_links(bound, call, arguments, inferred)
        binding = bound.binding
        if not binding and (inferred or "." in target.name):
            binding, inferred = self._bindings.only_one_named(last_name(target.name)), True
        if not binding:
            return Resolved()
        is_minor = is_plumbing_name(target.name) or is_check(target.name) or arguments is None
        link = link_to(binding, call, inferred=inferred, tier=Tier.PLUMBING if is_minor else Tier.MOVEMENT)
        result = TENSOR if target.owner in (METHODS, FUNCTIONS) else UNKNOWN
        return Resolved([link._replace(role="binding")], result)

    def _written_links(self, target: WrittenName, call: CallSite, inferred: bool) -> Resolved:
        definition = target.definition
        if definition.kind == "module" or definition.name.startswith(_BASE_CLASSES):
            return Resolved()
        name = last_name(definition.name)
        is_only_named = definition.kind == "class" and call.flags & Use.PASSED
        tier = Tier.PLUMBING if is_plumbing_name(name) or is_check(name) or is_only_named else Tier.WORK
        return Resolved([link_to(self._steps.python(*target), call, inferred=inferred, tier=tier)])


def _operator_links(bound: Bound, call: CallSite, arguments: Arguments | None, inferred: bool) -> Resolved:
    """The overloads that fit a call. Where its arguments are not known, the others follow as rare."""
    taken = [(step, step.entry) for step in bound.taken if step.entry]
    tie = len(taken) > 1 or (arguments is None and bool(bound.others))
    links = []
    for position, (step, entry) in enumerate(taken):
        link = link_to(step, call, inferred=inferred, tie=tie, tier=operator_tier(entry))
        links.append(link._replace(depth=link.depth + _LESS_LIKELY * position))
    if arguments is None:
        links += [link_to(step, call, tie=True, tier=links[0].tier, flags=Use.RARE) for step in bound.others]
    return Resolved(links, parse_schema(taken[0][1].schema).result)
