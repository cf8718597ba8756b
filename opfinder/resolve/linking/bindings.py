"""From a name in the compiled Python extension to its binding and its operators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from opfinder.indexers.facts import GENERATED_PREFIX, Binding, OperatorEntry, Use
from opfinder.resolve.linking import generated
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.functions import FunctionFinder, Viewpoint
from opfinder.resolve.linking.generated import Generated
from opfinder.resolve.linking.overloads import ordinariness, python_cost
from opfinder.resolve.linking.python_names import EXTENSION, FUNCTIONS, METHODS, OPS, STORAGE, Compiled
from opfinder.resolve.linking.steps import Link, Step, Steps

_TABLE_OWNERS = (
    (METHODS, re.compile(r"variable_methods|extra_methods|THPVariable_\w+")),
    (FUNCTIONS, re.compile(r"torch_functions\w*")),
    (STORAGE, re.compile(r"THPStorage\w+")),
    (EXTENSION, re.compile(r"TorchMethods|py_module|methods|_THCPModule_methods")),
)


class Arguments(NamedTuple):
    """The kinds of a call's arguments: a method's receiver first, the values of `keywords` last."""

    kinds: Sequence[str]
    keywords: Sequence[str] = ()


class Bound(NamedTuple):
    """What a compiled name leads to. It exists if it has a binding or an operator."""

    binding: Step | None  # hand-written
    taken: list[Step]  # the overloads that the arguments fit best
    overloads: list[Step]
    name: str  # of the operator
    row: Step | None = None  # the table row that gives a generated binding another name
    others: Sequence[Step] = ()  # what a call with other arguments takes, out= and named dimensions aside


def owner_of(binding: Binding) -> str:
    module = binding.table.removesuffix("_functions")
    return next((owner for owner, tables in _TABLE_OWNERS if tables.fullmatch(binding.table)), module)


class Bindings:
    def __init__(
        self,
        catalog: Catalog,
        steps: Steps,
        functions: FunctionFinder,
        dispatcher: Dispatcher,
        generator: Generated,
    ) -> None:
        self._catalog, self._steps, self._functions = catalog, steps, functions
        self._dispatcher, self._generator = dispatcher, generator

    def bound(self, compiled: Compiled, arguments: Arguments | None, assigning: bool = False) -> Bound:
        owner, name = compiled
        if owner == OPS:
            return self._registered(name, arguments)
        binding, row, is_property = None, None, False
        owners = (owner, EXTENSION) if owner == FUNCTIONS else (owner,)
        rows = [
            pair for wanted in owners for pair in self._catalog.bindings[name] if owner_of(pair[1]) == wanted
        ]
        for path, written in rows[:1]:
            is_property = written.table.endswith("properties")
            function = written.setter if assigning and written.setter else written.function
            if found := self._functions.registered(function, Viewpoint(path)) if function else []:
                binding = self._steps.function(*found[0])
            else:
                row = Step("binding", written.name, path, written.line)
                if function.startswith(GENERATED_PREFIX):
                    name = function.removeprefix(GENERATED_PREFIX)
        overloads = [
            step
            for step in self._dispatcher.overloads(f"aten::{name}")
            if isinstance(step.fact, OperatorEntry) and _offered(step.fact, owner) and not is_property
        ]
        callable_here = [step for step in overloads if step.name not in self._unbound_overloads] or overloads
        if binding and all(
            isinstance(step.fact, OperatorEntry) and ordinariness(step.fact).has_named_dimensions
            for step in overloads
        ):
            overloads = callable_here = []  # only the form for named dimensions is an operator
        chosen = taken(callable_here, arguments, owner == METHODS)
        others = [
            step
            for step in callable_here
            if step not in chosen and isinstance(step.fact, OperatorEntry) and _is_plain(step.fact)
        ]
        return Bound(binding, chosen, overloads, name, row, others)

    def entry(self, compiled: Compiled, bound: Bound) -> Step | None:
        """Where a call enters C++. Made for one query, since it leads to the overloads taken."""
        links = [Link(step) for step in bound.taken] + [Link(step, Use.RARE) for step in bound.others]
        if written := bound.binding:
            return Step("binding", written.name, written.path, written.line, written.fact, fixed=links)
        if not links:
            return bound.row
        if compiled.owner == OPS or not self.is_generated(bound.name):
            return None
        product = generated.METHOD_BINDING if compiled.owner == METHODS else generated.FUNCTION_BINDING
        step = self._generator.step(product, GENERATED_PREFIX + bound.name, links)
        if bound.row:
            bound.row.fixed = [Link(step)]
        return bound.row or step

    def only_one_named(self, name: str) -> Step | None:
        """The method of some other compiled class, if its name alone says which."""
        rows = self._catalog.bindings[name]
        if len(rows) != 1 or "_" not in name.strip("_"):
            return None
        found = self._functions.registered(rows[0][1].function, Viewpoint(rows[0][0]))
        return self._steps.function(*found[0]) if found else None

    def is_generated(self, name: str) -> bool:
        skipped = self._generator.listed("_SKIP_PYTHON_BINDINGS")
        # Compiling some eighty patterns would take longer than the rest of a query.
        likely = [
            pattern for pattern in skipped if all(word in name for word in re.findall(r"^\w+|\w+$", pattern))
        ]
        return not any(_matches(pattern, name) for pattern in likely)

    @cached_property
    def _unbound_overloads(self) -> set[str]:
        """Python wraps a number in a tensor instead of calling these."""
        signatures = self._generator.listed("SKIP_PYTHON_BINDINGS_SIGNATURES")
        return {f"aten::{signature.partition('(')[0]}" for signature in signatures}

    def _registered(self, dotted: str, arguments: Arguments | None) -> Bound:
        """`torch.ops.aten.div` or `torch.ops.aten.div.Tensor`."""
        namespace, name, *overload = [*dotted.split("."), ""][: max(dotted.count(".") + 1, 2)]
        op = f"{namespace}::{name}"
        overloads = self._dispatcher.overloads(op) + self._dispatcher.generated_overloads(op)
        if not overload:
            return Bound(None, taken(overloads, arguments, False), overloads, name)
        wanted = op if overload == ["default"] else ".".join([op, *overload])
        return Bound(None, [step for step in overloads if step.name == wanted], overloads, name)


def _is_plain(entry: OperatorEntry) -> bool:
    found = ordinariness(entry)
    return not found.is_out and not found.has_named_dimensions


def _matches(pattern: str, name: str) -> bool:
    try:
        return bool(re.fullmatch(pattern, name))
    except re.error:
        return False


def _offered(entry: OperatorEntry, owner: str) -> bool:
    if owner == METHODS:
        return "method" in entry.variants and not entry.python_module
    return "function" in entry.variants and entry.python_module == owner


def taken(overloads: list[Step], arguments: Arguments | None, is_method: bool) -> list[Step]:
    """With no arguments to go by, the most ordinary overload; else those that fit them best."""
    entries = [(step, step.fact) for step in overloads if isinstance(step.fact, OperatorEntry)]
    entries.sort(key=lambda pair: ordinariness(pair[1]))
    if arguments is None or not entries:
        return [step for step, _ in entries[:1]] or overloads[:1]
    costs = [python_cost(entry, arguments.kinds, arguments.keywords, is_method) for _, entry in entries]
    best = [pair for pair, cost in zip(entries, costs, strict=True) if cost == min(costs)]
    best.sort(
        key=lambda pair: ordinariness(pair[1]).required != len(arguments.kinds)
    )  # every argument is needed
    return [step for step, _ in best]
