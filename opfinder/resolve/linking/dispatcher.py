"""Follows the dispatcher: from an operator to its function for a device, and from a stub to its kernel."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.aten.dispatch_keys import IMPLICIT, backend, is_device
from opfinder.aten.names import base_name
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import TENSORS
from opfinder.indexers.facts import Mark, OperatorEntry, Registration, Use, last_name
from opfinder.model import Role
from opfinder.resolve.linking import generated
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.devices import key_order
from opfinder.resolve.linking.functions import FunctionFinder, Located, Viewpoint, usual_and_other
from opfinder.resolve.linking.generated import Generated
from opfinder.resolve.linking.overloads import fit_cost
from opfinder.resolve.linking.steps import Link, Step, Steps, device_of_path

_NO_DEFINITION = "no definition found in the indexed source"
_NATIVE = "native"


def _is_backend(key: str) -> bool:
    """Only these keys have structured kernels; a sparse or nested kernel is a plain function."""
    return key == backend(key) and is_device(key) and key != "meta"


class Dispatcher:
    def __init__(
        self, catalog: Catalog, steps: Steps, functions: FunctionFinder, generator: Generated
    ) -> None:
        self._catalog, self._steps, self._functions, self._generator = catalog, steps, functions, generator
        self._stub_kernels: dict[str, dict[str, str]] = {}
        self._keys: dict[str, list[str]] = {}

    def overloads(self, name: str) -> list[Step]:
        """The written overloads of `aten::add`, in the order of the source."""
        return [self._steps.operator(path, entry) for path, entry in self._catalog.entries[name]]

    def generated_overloads(self, name: str) -> list[Step]:
        """Those that an `autogen:` line asks for. They have neither an entry nor source."""
        found = []
        for path, origin in self._catalog.autogen[name]:
            for op in (f"aten::{other}" for other in origin.autogen):
                if op.partition(".")[0] == name:
                    is_out = "out" in op.partition(".")[2]
                    product = generated.OUT_FORM if is_out else generated.FUNCTIONAL_FORM
                    kernel = self._generator.step(
                        product, last_name(op.replace(".", "_")), [Link(self._steps.operator(path, origin))]
                    )
                    note = f"made from {origin.op}"
                    step = Step("op", op, path, origin.line, generated=True, note=note, fixed=[Link(kernel)])
                    found.append(self._steps.once(step))
        return found

    def operator(self, op: str) -> Step | None:
        name = op.partition(".")[0]
        found = next((step for step in self.overloads(name) if step.name == op), None)
        return found or next((step for step in self.generated_overloads(name) if step.name == op), None)

    def table(self, entry: OperatorEntry) -> dict[str, str]:
        """The function for each dispatch key that the entry itself names or implies."""
        table = {key.lower(): kernel for key, kernel in entry.dispatch}
        table |= {
            device: f"ufunc_{base_name(entry.op)}_{device.upper()}"
            for device in generated.UFUNC_IMPL
            if entry.ufuncs and device not in table
        }
        if (
            not table
            and not (entry.delegate or entry.structured or entry.manual_registration)
            and entry.variants
        ):
            table[IMPLICIT] = base_name(entry.op) + ("_out" if parse_schema(entry.schema).outs else "")
        return table

    def keys(self, entry: OperatorEntry) -> list[str]:
        """Every dispatch key that has a kernel, in lower case."""
        if entry.op not in self._keys:
            self._keys[entry.op] = self._find_keys(entry)
        return self._keys[entry.op]

    def _find_keys(self, entry: OperatorEntry) -> list[str]:
        registered = [registration.key.lower() for _, registration in self._catalog.op_kernels[entry.op]]
        delegate = self._delegate(entry)
        out = delegate.fact if delegate else None
        inherited = self.keys(out) if isinstance(out, OperatorEntry) and not out.delegate else []
        structured = [key for key in inherited if _is_backend(key)]
        return list(dict.fromkeys([*self.table(entry), *structured, *registered]))

    def key_for(self, entry: OperatorEntry, device: str) -> str | None:
        keys = self.keys(entry)
        for key in key_order(device):
            if key in keys:
                return key
        return None

    def is_implicit(self, entry: OperatorEntry, device: str) -> bool:
        """Such an operator is only a way of calling others; autograd never sees it."""
        return (self.key_for(entry, device) or "").startswith(IMPLICIT)

    def is_pointwise(self, entry: OperatorEntry) -> bool:
        """Older versions have no such tag, but build these operators on TensorIterator."""
        out = delegate.fact if (delegate := self._delegate(entry)) else entry
        takes_indices = any(argument.kind == TENSORS for argument in parse_schema(entry.schema).inputs)
        return "pointwise" in entry.tags or (
            isinstance(out, OperatorEntry) and out.iterates and not takes_indices
        )

    def operator_links(self, entry: OperatorEntry, device: str) -> list[Link]:
        if not (key := self.key_for(entry, device)):
            return []
        delegate = self._delegate(entry)
        if not (kernels := self.kernel_links(entry, key)) and delegate:
            return [Link(delegate)]
        return [*(self._meta(entry) if entry.structured and _is_backend(key) else ()), *kernels]

    def kernel_links(self, entry: OperatorEntry, key: str) -> list[Link]:
        device = "" if key.startswith("composite") else key
        if name := self.table(entry).get(key):
            return [Link(self._implementation(entry, key, name), role="impl", device=device)]
        return [
            link
            for path, registration in self._catalog.op_kernels[entry.op]
            if registration.key.lower() == key
            for link in self._registered(path, registration, "impl", device)
        ]

    def _delegate(self, entry: OperatorEntry) -> Step | None:
        return self.operator(f"aten::{entry.delegate}") if entry.delegate else None

    def _meta(self, out: OperatorEntry) -> list[Link]:
        """The meta function is named after the functional overload."""
        names = [
            entry.op.partition("::")[2].replace(".", "_")
            for _, entry in self._catalog.entries[out.op.partition(".")[0]]
            if f"aten::{entry.delegate}" == out.op
        ]
        return [
            Link(self._steps.function(path, function))
            for name in names
            for path, function in self._catalog.functions[name]
            if function.marks & Mark.META
        ][:1]

    def _implementation(self, entry: OperatorEntry, key: str, name: str) -> Step:
        wants_impl = entry.structured and _is_backend(key)
        schema = parse_schema(entry.schema)
        kinds = [argument.kind for argument in (*schema.inputs, *schema.outs)]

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
            if not function.marks & (Mark.META | Mark.CLASS | Mark.METHOD | Mark.GLOBAL | Mark.LOCAL)
            and (function.scope in ("", "at") or function.scope.endswith("native"))
            and (function.marks & Mark.IMPL or len(function.params) == len(kinds))
        ]
        if candidates:
            return self._steps.function(*min(candidates, key=rank))
        if name.startswith("ufunc_") and (stub := self.stub(f"{base_name(entry.op)}_stub")):
            return self._steps.once(self._generator.step(generated.UFUNC_IMPL[key], name, [Link(stub)], key))
        if "view_copy" in entry.tags and (
            view := self.operator(entry.op.replace("_copy", "", 1).removesuffix(".out"))
        ):
            return self._steps.once(self._generator.step(generated.VIEW_COPY, name, [Link(view)]))
        return self._steps.once(Step("impl", name, note=_NO_DEFINITION, undefined=True))

    def stubs(self, name: str) -> list[Step]:
        """Nearly always one. Of several with one name, those outside `at::native` show their namespace."""
        found = sorted(
            self._catalog.stubs[name], key=lambda pair: (not pair[1].defined, pair[1].namespace != _NATIVE)
        )
        defined = {stub.namespace: (path, stub) for path, stub in reversed(found) if stub.defined}
        if len(defined) < 2:
            return [self._steps.once(Step("stub", name, path, stub.line)) for path, stub in found[:1]]
        return [
            self._steps.once(
                Step("stub", f"{namespace}::{name}".removeprefix(f"{_NATIVE}::"), path, stub.line)
            )
            for namespace, (path, stub) in reversed(defined.items())
        ]

    def stub(self, name: str, scope: str = "") -> Step | None:
        """The stub that a name, perhaps qualified, means to code in `scope`."""
        qualifier, _, last = name.rpartition("::")
        if not self._catalog.stubs[last]:
            return None
        found, wanted = self.stubs(last), f"{last_name(qualifier or scope)}::{last}"
        return next((step for step in found if step.name == wanted), found[0])

    def registered_device(self, path: str, name: str) -> str:
        """The device for which a file registers one of its functions with a stub, if it does."""
        if path not in self._stub_kernels:
            shelf = self._catalog.stub_kernels
            rows = [shelf.read(row)[1] for row in self._catalog.index.in_file(path) if shelf.holds(row)]
            self._stub_kernels[path] = {last_name(row.kernel): row.key for row in rows}
        return self._stub_kernels[path].get(name, "")

    def stub_devices(self, name: str) -> list[str]:
        keys = [registration.key for _, registration in self._catalog.stub_kernels[last_name(name)]]
        return list(dict.fromkeys(keys)) or [*generated.UFUNC_KERNEL]

    def stub_links(self, name: str, device: str) -> list[Link]:
        device, last, stub = backend(device), last_name(name), self.stub(name)
        registrations = [
            (path, registration)
            for path, registration in self._catalog.stub_kernels[last]
            if registration.key == device and self.stub(last, registration.namespace) is stub
        ]
        in_build = [pair for pair in registrations if not pair[1].other_build] or registrations
        links = [link for pair in in_build for link in self._registered(*pair, "kernel", device)]
        # A lazy stub first holds a loader, which loads the real kernel and calls the stub again.
        real = [link for link in links if not self._calls(link.step, last)]
        return list(dict.fromkeys(real or links)) or list(
            self._ufunc_links(last.removesuffix("_stub"), device)
        )

    def _calls(self, step: Step, name: str) -> bool:
        fact = step.fact
        return (
            fact is not None
            and not isinstance(fact, OperatorEntry)
            and any(call.name == name for call in fact.calls)
        )

    def _registered(self, path: str, registration: Registration, role: Role, device: str) -> list[Link]:
        found = (
            self._functions.registered(registration.kernel, Viewpoint(path)) if registration.kernel else []
        )
        if not found:
            name = last_name(registration.kernel or registration.target.partition(".")[0])
            note = "registered here; " + (_NO_DEFINITION if registration.kernel else "a lambda")
            step = Step(role, name, path, registration.line, note=note, undefined=bool(registration.kernel))
            return [Link(self._steps.once(step), role=role, device=device)]
        usual, _ = usual_and_other(found, "", None)
        return [
            Link(self._steps.function(*pair), inferred=len(usual) > 1, role=role, device=device)
            for pair in usual
        ]

    def _ufunc_links(self, name: str, device: str) -> Iterator[Link]:
        """The loop is generated around a hand-written function, which CPU also has in vector form."""
        ufuncs = [ufunc for _, entry in self._catalog.entries[f"aten::{name}"] for ufunc in entry.ufuncs]
        if ufuncs and device in generated.UFUNC_KERNEL:
            written = [
                self._steps.function(path, function)
                for ufunc in ufuncs
                for path, function in self._catalog.functions[ufunc]
                if function.scope.endswith("ufunc")
                and (device == "cpu" or "Vectorized" not in function.params)
            ]
            links = [
                Link(step, Use.ELEMENT, depth, role="kernel", device=device)
                for depth, step in enumerate(written)
            ]
            loop = f"{name}_kernel" if device == "cpu" else f"CUDAFunctor_{name}"
            yield Link(
                self._steps.once(self._generator.step(generated.UFUNC_KERNEL[device], loop, links, device))
            )
