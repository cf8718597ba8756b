"""From a name in the compiled Python extension to its binding and its operators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from opfinder.aten.names import PYTHON_PREFIX, OpName, aten_op
from opfinder.aten.schema import parse_schema
from opfinder.indexers.facts import GENERATED_PREFIX, Binding, OperatorEntry
from opfinder.resolve.linking import generated
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.compiled_members import CompiledMembers
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.functions import CallOrigin, FunctionFinder
from opfinder.resolve.linking.generated import GeneratedCode
from opfinder.resolve.linking.overloads import Arguments, fitting_overloads, unusualness
from opfinder.resolve.linking.python_names import EXTENSION, FUNCTIONS, METHODS, OPS, STORAGE, CompiledName
from opfinder.resolve.linking.steps import CallForm, Link, Steps, TrailStep
from opfinder.resolve.values import Surprise

_TABLE_OWNERS = (
    (METHODS, re.compile(r"variable_methods|extra_methods|THPVariable_\w+")),
    (FUNCTIONS, re.compile(r"torch_functions\w*")),
    (STORAGE, re.compile(r"THPStorage\w+")),
    (EXTENSION, re.compile(r"TorchMethods|methods|_THCPModule_methods")),
)


class Bound(NamedTuple):
    """What a compiled name leads to. It exists if it has a binding or an operator."""

    name: str  # of the operator
    overloads: list[TrailStep]
    taken: list[TrailStep]  # the overloads that the arguments fit best
    others: Sequence[
        TrailStep
    ] = ()  # what a call with other arguments takes, out= and named dimensions aside
    binding: TrailStep | None = None  # hand-written
    row: TrailStep | None = None  # the table row that gives a generated binding another name
    inferred: bool = False  # the binding is a guess, by its name alone


def owner_of(binding: Binding) -> str:
    """The namespace of the compiled extension that a row's table fills."""
    if not binding.table:
        return binding.owner or EXTENSION
    module = binding.table.removesuffix("_functions")
    return next((owner for owner, tables in _TABLE_OWNERS if tables.fullmatch(binding.table)), module)


def python_form(compiled: CompiledName) -> CallForm:
    """How a call of a compiled name passes its arguments to the operator."""
    return "method" if compiled.owner == METHODS else "python"


class Bindings:
    """The hand-written and generated Python bindings of an index."""

    def __init__(
        self,
        catalog: Catalog,
        steps: Steps,
        functions: FunctionFinder,
        dispatcher: Dispatcher,
        generated_code: GeneratedCode,
    ) -> None:
        self._catalog = catalog
        self._steps = steps
        self._functions = functions
        self._dispatcher = dispatcher
        self._generated = generated_code
        self._members = CompiledMembers(catalog, steps, functions)

    def bound(self, compiled: CompiledName, arguments: Arguments | None, assigning: bool = False) -> Bound:
        """What calling a compiled name, or assigning to it, leads to."""
        owner, name = compiled
        if owner == OPS:
            return self._registered(name, arguments)
        binding = row = None
        is_property = False
        found = self._table_row(compiled)
        if not found and not self._offered_overloads(name, owner):
            return self._member(compiled, assigning)
        if found:
            path, written = found
            is_property = written.table.endswith("properties")
            function = written.setter if assigning and written.setter else written.function
            binding = self._function(function, path)
            if not binding:
                row = TrailStep("binding", written.name, path, written.line)
                if function.startswith(GENERATED_PREFIX):
                    name = function.removeprefix(GENERATED_PREFIX)
        overloads = [] if is_property else self._offered_overloads(name, owner)
        if binding and all(step.entry and unusualness(step.entry).has_named_dimensions for step in overloads):
            overloads = []  # only the form for named dimensions is an operator
        callable_here = [step for step in overloads if step.name not in self._unbound_overloads] or overloads
        taken = fitting_overloads(callable_here, arguments, is_method=owner == METHODS)
        others = [
            step for step in callable_here if step not in taken and step.entry and _is_plain(step.entry)
        ]
        return Bound(name, overloads, taken, others, binding, row)

    def entry(self, compiled: CompiledName, bound: Bound) -> TrailStep | None:
        """Where a call enters C++. Made for one query, since it leads to the overloads taken."""
        form = python_form(compiled)
        links = [Link(step, form=form) for step in bound.taken]
        links += (Link(step, form=form, surprise=Surprise.UNUSUAL) for step in bound.others)
        if written := bound.binding:
            return TrailStep(
                "binding",
                written.name,
                written.path,
                written.line,
                end_line=written.end_line,
                function=written.function,
                known_links=links + written.known_links,
            )
        if not links:
            return bound.row
        if compiled.owner == OPS or not self.is_generated(bound.name):
            return None
        kind = generated.METHOD_BINDING if compiled.owner == METHODS else generated.FUNCTION_BINDING
        step = self._generated.step(kind, GENERATED_PREFIX + bound.name, links)
        if bound.row:
            bound.row.known_links = [Link(step)]
        return bound.row or step

    def guessed(self, dotted: str) -> TrailStep | None:
        """The method of some compiled class, if its name or that of its receiver says which."""
        rows = self._members.guessed_rows(dotted)
        return self._members.step(*rows[0]) if rows else None

    def is_generated(self, name: str) -> bool:
        """Whether the code generator writes a Python binding for an operator."""
        skipped = self._generated.listed("_SKIP_PYTHON_BINDINGS")
        # Compiling some eighty patterns would take longer than the rest of a query.
        likely = [
            pattern for pattern in skipped if all(word in name for word in re.findall(r"^\w+|\w+$", pattern))
        ]
        return not any(_matches(pattern, name) for pattern in likely)

    def _member(self, compiled: CompiledName, assigning: bool) -> Bound:
        """A name that is neither an operator's nor in one of the main tables."""
        rows = self._members.rows(compiled.name) if compiled.owner not in (METHODS, STORAGE) else []
        if rows:
            return Bound(compiled.name, [], [], binding=self._members.step(*rows[0], assigning))
        guess = self.guessed(compiled.name) if "." in compiled.name else None
        return Bound(compiled.name, [], [], binding=guess, inferred=True)

    def _table_row(self, compiled: CompiledName) -> tuple[str, Binding] | None:
        owners = (FUNCTIONS, EXTENSION) if compiled.owner == FUNCTIONS else (compiled.owner,)
        rows = self._catalog.bindings[compiled.name]
        rows = [pair for pair in rows if pair[1].table]
        return next((pair for owner in owners for pair in rows if owner_of(pair[1]) == owner), None)

    def _function(self, name: str, path: str) -> TrailStep | None:
        found = self._functions.registered(name, CallOrigin(path)) if name else []
        return self._steps.function(*found[0]) if found else None

    def _offered_overloads(self, name: str, owner: str) -> list[TrailStep]:
        overloads = self._dispatcher.overloads(aten_op(name))
        return [step for step in overloads if step.entry and _is_offered(step.entry, owner)]

    @cached_property
    def _unbound_overloads(self) -> set[str]:
        """The overloads that Python never calls: it wraps a number in a tensor instead."""
        signatures = self._generated.listed("SKIP_PYTHON_BINDINGS_SIGNATURES")
        return {str(parse_schema(signature).name) for signature in signatures}

    def _registered(self, dotted: str, arguments: Arguments | None) -> Bound:
        """`aten.div` or `aten.div.Tensor`, below `torch.ops`."""
        op = OpName.parse(PYTHON_PREFIX + dotted)
        overloads = self._dispatcher.all_overloads(op)
        names_overload = dotted.count(".") > 1
        if names_overload:
            return Bound(op.base, overloads, [step for step in overloads if step.name == str(op)])
        return Bound(op.base, overloads, fitting_overloads(overloads, arguments, is_method=False))


def _is_plain(entry: OperatorEntry) -> bool:
    found = unusualness(entry)
    return not found.is_out and not found.has_named_dimensions


def _matches(pattern: str, name: str) -> bool:
    try:
        return bool(re.fullmatch(pattern, name))
    except re.error:
        return False


def _is_offered(entry: OperatorEntry, owner: str) -> bool:
    if owner == METHODS:
        return "method" in entry.variants and not entry.python_module
    return "function" in entry.variants and entry.python_module == owner
