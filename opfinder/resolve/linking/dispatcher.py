"""Follows the dispatcher from an operator to its function for a device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opfinder.aten.dispatch_keys import IMPLICIT, DispatchKey, backend
from opfinder.aten.names import OpName, base_name
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import TENSORS
from opfinder.indexers.facts import Mark, OperatorEntry, last_name
from opfinder.resolve.linking import generated
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.devices import device_of_path, key_order
from opfinder.resolve.linking.functions import FunctionFinder, Located
from opfinder.resolve.linking.generated import GeneratedCode
from opfinder.resolve.linking.overloads import fit_cost
from opfinder.resolve.linking.registrations import NO_DEFINITION, registered_links
from opfinder.resolve.linking.steps import Link, Steps, TrailStep
from opfinder.resolve.linking.stubs import Stubs

if TYPE_CHECKING:
    from opfinder.resolve.linking.compiled_code import CompiledCode

_NO_OPERATOR_FUNCTION = Mark.META | Mark.CLASS | Mark.METHOD | Mark.GLOBAL | Mark.LOCAL


def _has_structured_kernels(key: str) -> bool:
    """Only dense backends have them; a sparse or nested kernel is a plain function."""
    functionality, key_backend = DispatchKey.parse(key)
    return not functionality and key_backend not in ("", "meta")


class Dispatcher:
    """The operators of an index, and their dispatch tables."""

    def __init__(
        self,
        catalog: Catalog,
        steps: Steps,
        functions: FunctionFinder,
        stubs: Stubs,
        generated_code: GeneratedCode,
        compiled: CompiledCode | None,
    ) -> None:
        self._catalog = catalog
        self._steps = steps
        self._functions = functions
        self._stubs = stubs
        self._generated = generated_code
        self._compiled = compiled
        self._keys: dict[str, list[str]] = {}

    def overloads(self, name: OpName) -> list[TrailStep]:
        """The written overloads that share a name, in the order of the source."""
        return [self._steps.operator(path, entry) for path, entry in self._catalog.entries[name.packet]]

    def generated_overloads(self, name: OpName) -> list[TrailStep]:
        """The overloads that an `autogen:` line asks for. They have neither an entry nor source."""
        return [
            self._generated_overload(op, path, origin)
            for path, origin in self._catalog.autogen[name.packet]
            for op in map(OpName.parse, origin.autogen)
            if op.base == name.base
        ]

    def all_overloads(self, name: OpName) -> list[TrailStep]:
        """The written overloads, then the generated ones."""
        return self.overloads(name) + self.generated_overloads(name)

    def operator(self, op: OpName) -> TrailStep | None:
        """Exactly this overload."""
        spelled = str(op)
        written = next((step for step in self.overloads(op) if step.name == spelled), None)
        return written or next((step for step in self.generated_overloads(op) if step.name == spelled), None)

    def keys(self, entry: OperatorEntry) -> list[str]:
        """Every dispatch key that has a kernel, in lower case."""
        if entry.op not in self._keys:
            registered = [registration.key.lower() for _, registration in self._catalog.op_kernels[entry.op]]
            self._keys[entry.op] = list(
                dict.fromkeys([*_dispatch_table(entry), *self._inherited_keys(entry), *registered])
            )
        return self._keys[entry.op]

    def key_for(self, entry: OperatorEntry, device: str, unwrapped: bool = False) -> str | None:
        """The dispatch key whose kernel serves a device."""
        keys = self.keys(entry)
        for key in key_order(device, unwrapped):
            if key in keys:
                return key
        return None

    def is_implicit(self, entry: OperatorEntry, device: str) -> bool:
        """Whether the operator is only a way of calling others, which autograd never sees."""
        return (self.key_for(entry, device) or "").startswith(IMPLICIT)

    def is_pointwise(self, entry: OperatorEntry) -> bool:
        """Goes by the tag or, since older versions have none, by the use of TensorIterator."""
        if "pointwise" in entry.tags:
            return True
        delegate = self._delegate(entry)
        out = delegate.entry if delegate else entry
        takes_indices = any(parameter.kind == TENSORS for parameter in parse_schema(entry.schema).inputs)
        return out is not None and out.iterates and not takes_indices

    def operator_links(self, entry: OperatorEntry, device: str, unwrapped: bool) -> list[Link]:
        """The operator's function for a device, after its meta function; or the overload it delegates to."""
        key = self.key_for(entry, device, unwrapped)
        if not key:
            return []
        kernels = self._kernel_links(entry, key)
        if not kernels and (delegate := self._delegate(entry)):
            return [Link(delegate)]
        if entry.structured and _has_structured_kernels(key):
            return [*self._meta_links(entry), *kernels]
        return kernels

    def _generated_overload(self, op: OpName, path: str, origin: OperatorEntry) -> TrailStep:
        kind = generated.OUT_FORM if "out" in op.overload else generated.FUNCTIONAL_FORM
        kernel = self._generated.step(kind, op.identifier, [Link(self._steps.operator(path, origin))])
        note = f"made from {origin.op}"
        return self._steps.once(
            TrailStep("op", str(op), path, origin.line, generated=True, note=note, known_links=[Link(kernel)])
        )

    def _inherited_keys(self, entry: OperatorEntry) -> list[str]:
        delegate = self._delegate(entry)
        out = delegate.entry if delegate else None
        if not out or out.delegate:
            return []
        return [key for key in self.keys(out) if _has_structured_kernels(key)]

    def _kernel_links(self, entry: OperatorEntry, key: str) -> list[Link]:
        device = "" if DispatchKey.parse(key).is_composite else key
        if name := _dispatch_table(entry).get(key):
            return [Link(self._implementation(entry, key, name), role="impl", device=device)]
        return [
            link
            for path, registration in self._catalog.op_kernels[entry.op]
            if registration.key.lower() == key
            for link in registered_links(self._functions, self._steps, path, registration, "impl", device)
        ]

    def _delegate(self, entry: OperatorEntry) -> TrailStep | None:
        return self.operator(OpName.parse(entry.delegate)) if entry.delegate else None

    def _meta_links(self, out: OperatorEntry) -> list[Link]:
        """The meta function, which is named after the functional overload."""
        out_name = OpName.parse(out.op)
        for _, entry in self._catalog.entries[out_name.packet]:
            if entry.delegate == out_name.local:
                for path, function in self._catalog.functions[OpName.parse(entry.op).identifier]:
                    if function.marks & Mark.META:
                        return [Link(self._steps.function(path, function))]
        return []

    def _implementation(self, entry: OperatorEntry, key: str, name: str) -> TrailStep:
        """The function that an entry's dispatch table names, whether it is written or generated."""
        compiled = self._compiled
        # A wheel's operator may have gained a parameter. One that is new has no function of that release's.
        earlier = compiled.earlier_entry(entry) if compiled else entry
        for known in (earlier, entry) if earlier else ():
            if written := self._written_implementation(
                known._replace(structured=entry.structured), key, name
            ):
                return self._steps.function(*written)
        op = OpName.parse(entry.op)
        if name.startswith("ufunc_") and (stub := self._stubs.find(f"{op.base}_stub")):
            return self._steps.once(self._generated.step(generated.UFUNC_IMPL[key], name, [Link(stub)], key))
        if "view_copy" in entry.tags:
            overload = "" if op.overload == "out" else op.overload
            if view := self.operator(op._replace(base=op.base.replace("_copy", "", 1), overload=overload)):
                return self._steps.once(self._generated.step(generated.VIEW_COPY, name, [Link(view)]))
        if compiled:
            marks = Mark.IMPL if entry.structured and _has_structured_kernels(key) else 0
            unread = compiled.function(last_name(name), "impl", key, marks)
            written = None if unread else self._written_implementation(entry, key, name)
            return unread or (
                self._steps.function(*written) if written else compiled.named_only(name, "impl")
            )
        return self._steps.once(TrailStep("impl", name, note=NO_DEFINITION, undefined=True))

    def _written_implementation(self, entry: OperatorEntry, key: str, name: str) -> Located | None:
        wants_impl = entry.structured and _has_structured_kernels(key)
        schema = parse_schema(entry.schema)
        kinds = [parameter.kind for parameter in (*schema.inputs, *schema.outs)]

        def rank(located: Located) -> tuple[int, ...]:
            path, function = located
            return (
                bool(function.marks & Mark.IMPL) != wants_impl,
                function.marks & Mark.PLACEHOLDER and function.marks & Mark.OTHER_BUILD,
                abs(len(function.params) - len(kinds)),
                function.scope != "at::native",
                fit_cost(kinds, function.params),
                function.marks & (Mark.PLACEHOLDER | Mark.OTHER_BUILD),
                device_of_path(path) not in ("", backend(key)),
            )

        candidates = [
            (path, function)
            for path, function in self._catalog.functions[last_name(name)]
            if not function.marks & _NO_OPERATOR_FUNCTION
            and (function.scope in ("", "at") or function.scope.endswith("native"))
            and (function.marks & Mark.IMPL or len(function.params) == len(kinds))
        ]
        return min(candidates, key=rank, default=None)


def _dispatch_table(entry: OperatorEntry) -> dict[str, str]:
    """The function for each dispatch key that the entry itself names or implies."""
    table = {key.lower(): kernel for key, kernel in entry.dispatch}
    if entry.ufuncs:
        for device in generated.UFUNC_IMPL:
            table.setdefault(device, f"ufunc_{base_name(entry.op)}_{device.upper()}")
    is_registered_otherwise = entry.delegate or entry.structured or entry.manual_registration
    if not table and not is_registered_otherwise and entry.variants:
        table[IMPLICIT] = base_name(entry.op) + ("_out" if parse_schema(entry.schema).outs else "")
    return table
