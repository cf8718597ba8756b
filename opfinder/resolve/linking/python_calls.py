"""Turns the calls in a Python function, or the methods that make a class run, into links."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opfinder.aten.names import PYTHON_PREFIX, OpName
from opfinder.aten.python_syntax import special_method
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import ELEMENT_KINDS, TENSOR, UNKNOWN, Kind, is_class
from opfinder.indexers.facts import FIELD, CallSite, Definition, Use, last_name
from opfinder.resolve.linking.bindings import Bindings, Bound, python_form
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.cpp_calls import is_symbol_call
from opfinder.resolve.linking.overloads import Arguments
from opfinder.resolve.linking.plumbing import is_check, is_plumbing_file, is_plumbing_name, operator_tier
from opfinder.resolve.linking.python_names import (
    FUNCTIONS,
    METHODS,
    OPS,
    TENSOR_CLASS,
    CompiledName,
    Meaning,
    PythonNames,
    Target,
    WrittenName,
    is_written,
    scope_of,
)
from opfinder.resolve.linking.steps import CallForm, Link, Steps, Tier, TrailStep, link_to
from opfinder.resolve.values import Surprise

CONSTRUCTOR = "__init__"
# What using an instance runs: a module or autograd function, an optimizer, a distribution, a context
# manager, an iterable or a callable.
ENTRY_METHODS = ("forward", "step", "rsample", "sample", "__enter__", "__next__", "__iter__", "__call__")
# What every module, autograd function or optimizer inherits is no part of any one's work.
_BASE_CLASSES = ("torch.nn.modules.module.", "torch.autograd.function.", "torch.optim.optimizer.")
# Methods that lists, dicts and strings have too, so that an unknown receiver is likely none of ours.
_COMMON_METHODS = frozenset({"add", "split", "index", "values", "sort", "count", "copy", "pop", "get"})
_MOST_OVERRIDES = 4
_LESS_LIKELY = 3  # the depth of branches that a second choice counts as

# A value's kind, or else the class or function that made it.
_Made = Kind | Target


class _Callee(NamedTuple):
    """What a call's name means, and the arguments as that callee takes them."""

    meaning: Meaning | None
    args: list[Kind]
    inferred: bool = False
    form: CallForm = "function"


class _Resolved(NamedTuple):
    links: Sequence[Link] = ()
    result: _Made = UNKNOWN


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
        results: list[_Made] = []
        for call in definition.calls:
            args = [results[value] if isinstance(value, int) else value for value in call.args]
            resolved = self._resolve(call, args, scope_of(definition.name))
            links += resolved.links
            results.append(resolved.result)
        return links

    def _class_links(self, owner: WrittenName) -> list[Link]:
        """What using an instance runs, and then what makes one."""
        entry = next(filter(None, (self._own_method(owner, name) for name in ENTRY_METHODS)), None)
        constructor = self._own_method(owner, CONSTRUCTOR) or self._own_method(owner, "__new__")
        if not entry:
            return [Link(constructor, Use.RETURNED)] if constructor else self._compiled_base(owner)
        links = [Link(entry, Use.RETURNED)]
        if backward := self._own_method(owner, "backward"):  # of an autograd function; it runs only later
            links.append(Link(backward, surprise=Surprise.UNUSUAL))
        if constructor and constructor.definition:
            # The layers that a container holds cannot be followed, but those that the constructor makes are
            # the likely ones.
            made = (
                self._names.lookup(call.name, scope_of(constructor.name))
                for call in constructor.definition.calls
            )
            links += (
                Link(self._steps.python(*meaning.target), depth=_LESS_LIKELY, inferred=True)
                for meaning in made
                if meaning
                and isinstance(meaning.target, WrittenName)
                and self._own_method(meaning.target, "forward")
            )
            is_part_of_use = last_name(entry.name).startswith("__")
            links.append(Link(constructor, surprise=Surprise.NONE if is_part_of_use else Surprise.UNUSUAL))
        return links

    def _compiled_base(self, owner: WrittenName) -> list[Link]:
        bases = [base for base in self._names.bases(owner.definition) if isinstance(base, CompiledName)]
        found = (self._bindings.bound(base, None).binding for base in bases if base.name)
        return [Link(binding, role="binding") for binding in found if binding]

    def _own_method(self, owner: WrittenName, name: str) -> TrailStep | None:
        meaning = self._names.member(owner, name) if owner.definition.kind == "class" else None
        if (
            not meaning
            or not isinstance(target := meaning.target, WrittenName)
            or target.definition.is_abstract
        ):
            return None
        is_common = (
            target.definition.name.startswith((*_BASE_CLASSES, TENSOR_CLASS)) and target.path != owner.path
        )
        return None if is_common or target.definition.kind != "function" else self._steps.python(*target)

    def _resolve(self, call: CallSite, args: list[_Made], scope: str) -> _Resolved:
        kinds = [arg if isinstance(arg, str) and not is_class(arg) else UNKNOWN for arg in args]
        if call.name == "[]":
            return _Resolved(result=ELEMENT_KINDS.get(kinds[0], UNKNOWN))
        if call.name[0] == ".":
            callee = self._method(call.name[1:], args[0], kinds, scope)
        else:
            callee = self._callee(call.name, kinds, scope)
        if not callee.meaning:
            return _Resolved()
        target = callee.meaning.target
        if isinstance(target, WrittenName):
            return self._written_links(target, call, callee, scope)
        return self._compiled_links(target, call, callee, scope)

    def _callee(self, name: str, args: list[Kind], scope: str) -> _Callee:
        if is_symbol_call(name):
            if TENSOR not in args:
                return _Callee(None, args)
            args = [TENSOR, *args[1:]] if args[0] == UNKNOWN else args  # a number mostly shows as one
            method, swapped = special_method(name.removeprefix("operator"), len(args), args[0] == TENSOR)
            return _Callee(self._names.tensor_member(method), args[::-1] if swapped else args)
        if name.startswith(("self.", "super.")):
            if scope == TENSOR_CLASS:
                return _Callee(self._class_member(scope, name), [TENSOR, *args], form="method")
            return _Callee(self._class_member(scope, name), args, form="member")
        module = self._names.module_of(scope)
        # An autograd function is run through `apply`, which leads to its class's `forward`.
        if name.endswith(".apply") and is_written(
            meaning := self._names.lookup(scope_of(name), module), "class"
        ):
            return _Callee(meaning, args, form="instance")
        meaning = self._names.lookup(name, module)
        # A method of an object that a module holds, or a function of a package's own extension.
        if not meaning and name.count(".") > (1 if module.partition(".")[0] == "torch" else 0):
            return _Callee(Meaning(CompiledName(METHODS, name)), args, inferred=True)
        return _Callee(meaning, args)

    def _method(self, name: str, receiver: _Made, args: list[Kind], scope: str) -> _Callee:
        owner = self._class_of(receiver, scope)
        if owner and (meaning := self._names.member(owner, name)):
            return _Callee(meaning, args[1:], form="member")
        if (
            args[0] == UNKNOWN and "_" in name and scope != TENSOR_CLASS
        ):  # another object of the caller's class
            own = self._class_member(scope, f"self.{name}")
            if (
                is_written(own, "function")
                and not self._bindings.bound(CompiledName(METHODS, name), None).taken
            ):
                return _Callee(own, args[1:], inferred=True, form="member")
        if isinstance(receiver, str) and receiver.startswith(f"{FIELD}_"):
            # A private field often holds the compiled object that its class wraps: `self._c.save()`.
            compiled = CompiledName(METHODS, f"{last_name(scope)}.{name}")
            if (
                self._bindings.guessed(compiled.name)
                and not self._bindings.bound(CompiledName(METHODS, name), None).taken
            ):
                return _Callee(Meaning(compiled), args[1:], inferred=True)
        may_be_tensor = args[0] == UNKNOWN and name not in _COMMON_METHODS
        if args[0] != TENSOR and not may_be_tensor:
            return _Callee(None, args)
        return _Callee(self._names.tensor_member(name), [TENSOR, *args[1:]], may_be_tensor)

    def _class_of(self, receiver: _Made, scope: str) -> Target | None:
        """What has the methods of a receiver that is no tensor."""
        if not isinstance(receiver, str):
            return receiver
        if receiver.startswith(FIELD):
            meaning = self._class_member(scope, "self." + receiver.removeprefix(FIELD))
        else:
            meaning = (
                self._names.lookup(receiver, self._names.module_of(scope)) if is_class(receiver) else None
            )
        owner = meaning and meaning.target
        if isinstance(owner, WrittenName) and owner.definition.kind != "class":
            owner = self._names.class_of(owner.definition)
        return None if not owner or self._is_tensor_type(owner) else owner

    def _is_tensor_type(self, target: Target) -> bool:
        if isinstance(target, CompiledName):
            return target.owner == METHODS or (target.owner == FUNCTIONS and target.name[:1].islower())
        return any(map(self._is_tensor_type, self._names.bases(target.definition)))

    def _class_member(self, scope: str, written: str) -> Meaning | None:
        receiver, _, name = written.partition(".")
        if not (owner := self._names.written(scope, "class")):
            return None
        return (
            self._names.member(owner, name)
            if receiver == "self"
            else self._names.inherited(owner.definition, name)
        )

    def _overrides(self, abstract: Definition) -> list[TrailStep]:
        """The methods that subclasses in the same module put in place of an abstract one."""
        owner, _, name = abstract.name.rpartition(".")
        namesakes = self._catalog.definitions.names(f"{self._names.module_of(owner)}.")
        return [
            self._steps.python(*method)
            for dotted in namesakes
            if dotted.endswith(f".{name}") and owner in self._names.lineage(scope_of(dotted))[1:]
            if (method := self._names.written(dotted, "function"))
        ][:_MOST_OVERRIDES]

    def _compiled_links(self, target: CompiledName, call: CallSite, callee: _Callee, scope: str) -> _Resolved:
        arguments = None if call.flags & Use.PASSED else Arguments(callee.args, call.keywords)
        bound = self._bindings.bound(target, arguments)
        if any(step.entry for step in bound.taken):
            return _operator_links(bound, call, arguments, callee._replace(form=python_form(target)))
        if target.owner == OPS and not bound.taken and not scope.startswith("torch.") and "." in target.name:
            name = str(OpName.parse(PYTHON_PREFIX + target.name))
            step = TrailStep(
                "op", name, note="defined in compiled code; add its source with --extra", undefined=True
            )
            return _Resolved([link_to(self._steps.once(step), call)])
        binding, inferred = bound.binding, callee.inferred or bound.inferred
        if not binding and callee.inferred:
            binding = self._bindings.guessed(target.name)
        if not binding or (not call.args and call.flags & Use.PASSED and not binding.function):
            return _Resolved()
        name = last_name(target.name)
        is_minor = is_plumbing_name(name) or is_check(name) or (arguments is None and not call.args)
        tier = Tier.MOVEMENT if target.owner in (METHODS, FUNCTIONS) and not bound.inferred else Tier.WORK
        link = link_to(binding, call, inferred=inferred, tier=Tier.PLUMBING if is_minor else tier)
        is_class_name = name.lstrip("_")[:1].isupper()
        result = TENSOR if target.owner in (METHODS, FUNCTIONS) else UNKNOWN
        return _Resolved([link._replace(role="binding")], target if is_class_name else result)

    def _written_links(self, target: WrittenName, call: CallSite, callee: _Callee, scope: str) -> _Resolved:
        definition, form = target.definition, callee.form
        is_only_named = bool(call.flags & Use.PASSED) and not call.args
        if definition.kind == "value" and not is_only_named:  # an object that is called, as a layer is
            made = self._names.class_of(definition)
            if not isinstance(made, WrittenName):
                return _Resolved()
            target, definition, form = made, made.definition, "instance"
        if definition.kind not in ("function", "class"):
            return _Resolved()
        name = last_name(definition.name)
        is_common = definition.name.startswith(_BASE_CLASSES) and not scope.startswith(_BASE_CLASSES)
        is_minor = is_plumbing_name(name) or is_check(name) or (definition.kind == "class" and is_only_named)
        tier = Tier.PLUMBING if is_common or is_minor or is_plumbing_file(target.path) else Tier.WORK
        link = link_to(self._steps.python(*target), call, inferred=callee.inferred, tier=tier, form=form)
        if form == "instance":
            return _Resolved([link])
        overrides = self._overrides(definition) if definition.is_abstract and form == "member" else []
        return _Resolved(
            [link._replace(step=step, depth=1, is_override=True) for step in overrides] or [link],
            target if definition.kind == "class" or is_class(definition.returns) else definition.returns,
        )


def _operator_links(bound: Bound, call: CallSite, arguments: Arguments | None, callee: _Callee) -> _Resolved:
    """The overloads that fit a call. Where its arguments are not known, the others follow as unusual."""
    taken = [(step, step.entry) for step in bound.taken if step.entry]
    tie = len(taken) > 1 or (arguments is None and bool(bound.others))
    links = []
    for position, (step, entry) in enumerate(taken):
        link = link_to(
            step, call, inferred=callee.inferred, tie=tie, tier=operator_tier(entry), form=callee.form
        )
        links.append(link._replace(depth=_LESS_LIKELY * position))
    if arguments is None:
        links += [links[0]._replace(step=step, surprise=Surprise.UNUSUAL) for step in bound.others]
    return _Resolved(links, parse_schema(taken[0][1].schema).result)
