"""Turns the calls in a Python function, or the methods that make a class run, into links."""

from __future__ import annotations

from opfinder.aten.python_syntax import special_method
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import ELEMENT_KINDS, TENSOR, UNKNOWN
from opfinder.indexers.facts import CallSite, Definition, OperatorEntry, Use
from opfinder.resolve.linking.bindings import Arguments, Bindings
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.cpp_calls import Resolved
from opfinder.resolve.linking.plumbing import is_check, is_plumbing_name, operator_tier
from opfinder.resolve.linking.python_names import (
    METHODS,
    TENSOR_CLASS,
    Compiled,
    Meaning,
    PythonNames,
    Written,
)
from opfinder.resolve.linking.steps import Link, Step, Steps, Tier, link_to

# What using an instance runs: a module or autograd function, an optimizer, a distribution.
_ENTRY_METHODS = ("forward", "step", "rsample", "sample")
_ANY_CLASS = "?"
_BASE_CLASSES = ("torch.nn.modules.module.", "torch.autograd.function.", "torch.optim.optimizer.")
# Methods that lists, dicts and strings have too, so that an unknown receiver is likely none of ours.
_COMMON_METHODS = frozenset(
    {"add", "split", "index", "values", "sort", "count", "copy", "pop", "get", "is_set_to"}
)


class PythonCalls:
    def __init__(self, catalog: Catalog, steps: Steps, names: PythonNames, bindings: Bindings) -> None:
        self._catalog, self._steps, self._names, self._bindings = catalog, steps, names, bindings

    def links(self, path: str, definition: Definition) -> list[Link]:
        if definition.kind == "class":
            return self._class_links(Written(path, definition))
        links: list[Link] = []
        results: list[str] = []
        for call in definition.calls:
            args = [results[value] if isinstance(value, int) else value for value in call.args]
            resolved = self._resolve(call, args, definition.name.rpartition(".")[0])
            links += resolved.links
            results.append(resolved.result)
        return links

    def tensor_member(self, name: str) -> list[Meaning]:
        classes = [pair for pair in self._catalog.definitions[TENSOR_CLASS] if pair[1].kind == "class"]
        found = self._names.member(Written(*classes[0]), name) if classes else []
        return found or [Meaning(Compiled(METHODS, name))]

    def _class_links(self, owner: Written) -> list[Link]:
        entries = [step for name in _ENTRY_METHODS for step in self._own_methods(owner, name)][:1]
        if not entries:
            return []
        # `self.layer(x)` cannot be followed, but the layers that the constructor makes are the likely ones.
        layers = [
            Link(self._steps.python(*meaning.target), depth=3, inferred=True)
            for constructor in self._own_methods(owner, "__init__")
            if isinstance(constructor.fact, Definition)
            for call in constructor.fact.calls
            for meaning in self._names.lookup(call.name, constructor.name.rpartition(".")[0])
            if isinstance(meaning.target, Written) and self._own_methods(meaning.target, "forward")
        ]
        return [Link(entries[0], Use.RETURNED), *layers]

    def _own_methods(self, owner: Written, name: str) -> list[Step]:
        return [
            self._steps.python(*meaning.target)
            for meaning in self._names.member(owner, name)
            if isinstance(meaning.target, Written)
            and not meaning.target.definition.name.startswith(_BASE_CLASSES)
        ]

    def _resolve(self, call: CallSite, args: list[str], scope: str) -> Resolved:
        name, inferred = call.name, False
        if name == "[]":
            return Resolved(result=ELEMENT_KINDS.get(args[0], UNKNOWN))
        if name.startswith("operator") and not name[8:9].isidentifier() and name[8:9] != ".":
            if TENSOR not in args:
                return Resolved()
            method, swapped = special_method(name.removeprefix("operator"), len(args), args[0] == TENSOR)
            meanings, args = self.tensor_member(method), args[::-1] if swapped else args
        elif name[0] == ".":
            inferred = args[0] == UNKNOWN
            if args[0] != TENSOR and (not inferred or name[1:] in _COMMON_METHODS):
                return Resolved()
            meanings, args = self.tensor_member(name[1:]), [TENSOR, *args[1:]]
        elif name.startswith(("self.", "super.")):
            meanings = self._class_member(scope, name)
            args = [TENSOR, *args] if scope == TENSOR_CLASS else args
        else:
            # An autograd function is run through `apply`, which leads to its class's `forward`.
            meanings = self._names.lookup(name.removesuffix(".apply"), self._names.module_of(scope))
            if not meanings and name.count(".") > 1:  # a method of an object that a module holds
                meanings, inferred = [Meaning(Compiled(_ANY_CLASS, name.rpartition(".")[2]))], True
        arguments = None if call.flags & Use.PASSED else Arguments(args, call.keywords)
        found = [self._links_to(meaning.target, call, arguments, inferred) for meaning in meanings]
        links = [
            link._replace(depth=link.depth + turn, mode=call.mode)
            for turn, one in enumerate(found)
            for link in one.links
        ]
        return Resolved(links, found[0].result if found else UNKNOWN)

    def _class_member(self, scope: str, written: str) -> list[Meaning]:
        receiver, _, name = written.partition(".")
        for path, owner in self._catalog.definitions[scope]:
            if owner.kind == "class":
                return (
                    self._names.member(Written(path, owner), name)
                    if receiver == "self"
                    else self._names.inherited(owner, name)
                )
        return []

    def _links_to(
        self, target: Written | Compiled, call: CallSite, arguments: Arguments | None, inferred: bool
    ) -> Resolved:
        if isinstance(target, Written):
            definition = target.definition
            if definition.kind == "module" or definition.name.startswith(_BASE_CLASSES):
                return Resolved()
            name = definition.name.rpartition(".")[2]
            is_minor = is_plumbing_name(name) or is_check(name)
            tier = (
                Tier.PLUMBING
                if is_minor or (definition.kind == "class" and call.flags & Use.PASSED)
                else Tier.WORK
            )
            return Resolved([link_to(self._steps.python(*target), call, inferred=inferred, tier=tier)])
        bound = self._bindings.bound(target, arguments)
        entries = [(step, step.fact) for step in bound.taken if isinstance(step.fact, OperatorEntry)]
        if entries:
            tie = len(entries) > 1 or (arguments is None and bool(bound.others))
            links = [
                link_to(
                    step,
                    call._replace(depth=call.depth + 3 * turn),
                    inferred=inferred,
                    tie=tie,
                    tier=operator_tier(entry),
                )
                for turn, (step, entry) in enumerate(entries)
            ]
            if arguments is None:
                links += (
                    link_to(step, call, tie=True, tier=links[0].tier, flags=Use.RARE) for step in bound.others
                )
            return Resolved(links, parse_schema(entries[0][1].schema).result)
        if not bound.binding and (inferred or "." in target.name):
            bound, inferred = (
                bound._replace(binding=self._bindings.only_one_named(target.name.rpartition(".")[2])),
                True,
            )
        if bound.binding:
            tier = (
                Tier.PLUMBING
                if is_plumbing_name(target.name) or is_check(target.name) or arguments is None
                else Tier.MOVEMENT
            )
            link = link_to(bound.binding, call, inferred=inferred, tier=tier)._replace(role="binding")
            return Resolved([link], TENSOR if target.owner in (METHODS, "") else UNKNOWN)
        return Resolved()
