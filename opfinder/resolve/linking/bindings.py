"""Resolves a name of `torch._C`, such as `Tensor.add`, to its C++ binding and the operators that it calls.

PyTorch has three kinds of binding:
- Generated ones, one for each operator name, with no source in a checkout: `torch.add`.
- Hand-written rows of a method table. A row names a written function (`Tensor.item`), or gives a generated
  binding another name (`Tensor.__truediv__` for `div`).
- Members that pybind11 binds, which `compiled_members.py` finds.
"""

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

# For each namespace of `torch._C`, the names of the C++ method tables that fill it.
_TABLE_OWNERS = (
    (METHODS, re.compile(r"variable_methods|extra_methods|THPVariable_\w+")),
    (FUNCTIONS, re.compile(r"torch_functions\w*")),
    (STORAGE, re.compile(r"THPStorage\w+")),
    (EXTENSION, re.compile(r"TorchMethods|methods|_THCPModule_methods")),
)


class Bound(NamedTuple):
    """What a compiled name leads to. It exists if it has a binding or an operator."""

    name: str  # the operator's, which a row may have renamed: `div` for `__truediv__`
    overloads: list[TrailStep]  # all that this namespace offers
    taken: list[TrailStep]  # the overloads that the arguments fit best
    # The overloads for other arguments, without those for out= and for named dimensions.
    others: Sequence[TrailStep] = ()
    binding: TrailStep | None = None  # the hand-written function, if there is one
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
        if row := self._table_row(compiled):
            bound = self._from_row(*row, owner, assigning)
        elif overloads := self._offered_overloads(name, owner):
            bound = Bound(name, overloads, [])
        else:
            return self._member(compiled, assigning)
        in_python = [step for step in bound.overloads if step.name not in self._unbound_overloads]
        in_python = in_python or bound.overloads
        taken = fitting_overloads(in_python, arguments, is_method=owner == METHODS)
        others = [step for step in in_python if step not in taken and step.entry and _is_plain(step.entry)]
        return bound._replace(taken=taken, others=others)

    def entry(self, compiled: CompiledName, bound: Bound) -> TrailStep | None:
        """The step at which a call enters C++; None if it goes straight to an operator, as `torch.ops` does.

        The step is made anew for each query, since its links depend on the call's arguments.
        """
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
        """The binding for `receiver.method`, if the receiver's class is unknown and one class fits."""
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

    def _from_row(self, path: str, row: Binding, owner: str, assigning: bool) -> Bound:
        """What a row of a method table names, before any overload is picked."""
        function = row.setter if assigning and row.setter else row.function
        binding = self._function(function, path)
        renames_generated = not binding and function.startswith(GENERATED_PREFIX)
        name = function.removeprefix(GENERATED_PREFIX) if renames_generated else row.name
        overloads = [] if row.table.endswith("properties") else self._offered_overloads(name, owner)
        if not binding:
            return Bound(name, overloads, [], row=TrailStep("binding", row.name, path, row.line))
        # `x.size()` calls no operator: only the rare `x.size("N")`, for a named dimension, is one.
        if all(step.entry and unusualness(step.entry).has_named_dimensions for step in overloads):
            overloads = []
        return Bound(name, overloads, [], binding=binding)

    def _member(self, compiled: CompiledName, assigning: bool) -> Bound:
        """Resolves a name that pybind11 binds, such as `_distributed_c10d.ProcessGroup.allreduce`."""
        rows = self._members.rows(compiled.name) if compiled.owner not in (METHODS, STORAGE) else []
        if rows:
            return Bound(compiled.name, [], [], binding=self._members.step(*rows[0], assigning))
        guess = self.guessed(compiled.name) if "." in compiled.name else None
        return Bound(compiled.name, [], [], binding=guess, inferred=True)

    def _table_row(self, compiled: CompiledName) -> tuple[str, Binding] | None:
        """The hand-written row for a name, with its file. `torch.foo` may be in `torch._C`'s table."""
        owners = (FUNCTIONS, EXTENSION) if compiled.owner == FUNCTIONS else (compiled.owner,)
        rows = self._catalog.bindings[compiled.name]
        rows = [pair for pair in rows if pair[1].table]
        return next((pair for owner in owners for pair in rows if owner_of(pair[1]) == owner), None)

    def _function(self, name: str, path: str) -> TrailStep | None:
        found = self._functions.registered(name, CallOrigin(path)) if name else []
        return self._steps.function(*found[0]) if found else None

    def _offered_overloads(self, name: str, owner: str) -> list[TrailStep]:
        """The overloads that the yaml's `variants` and `python_module` put into a namespace."""
        overloads = self._dispatcher.overloads(aten_op(name))
        return [step for step in overloads if step.entry and _is_offered(step.entry, owner)]

    @cached_property
    def _unbound_overloads(self) -> set[str]:
        """The overloads that Python never calls: it wraps a number in a tensor instead."""
        signatures = self._generated.listed("SKIP_PYTHON_BINDINGS_SIGNATURES")
        return {str(parse_schema(signature).name) for signature in signatures}

    def _registered(self, dotted: str, arguments: Arguments | None) -> Bound:
        """Resolves a name below `torch.ops`: `aten.div` by the arguments, and `aten.div.Tensor` exactly."""
        op = OpName.parse(PYTHON_PREFIX + dotted)
        overloads = self._dispatcher.all_overloads(op)
        names_overload = dotted.count(".") > 1
        if names_overload:
            return Bound(op.base, overloads, [step for step in overloads if step.name == str(op)])
        return Bound(op.base, overloads, fitting_overloads(overloads, arguments, is_method=False))


def _is_plain(entry: OperatorEntry) -> bool:
    """Whether an overload takes neither `out=` nor named dimensions."""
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
