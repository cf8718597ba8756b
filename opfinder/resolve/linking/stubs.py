"""Follows a dispatch stub to the kernel that a device registers for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opfinder.aten.dispatch_keys import backend
from opfinder.aten.names import aten_op
from opfinder.indexers.facts import Use, last_name
from opfinder.resolve.linking import generated
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.functions import FunctionFinder
from opfinder.resolve.linking.generated import GeneratedCode
from opfinder.resolve.linking.registrations import registered_links
from opfinder.resolve.linking.steps import Link, Steps, TrailStep

if TYPE_CHECKING:
    from opfinder.resolve.linking.compiled_code import CompiledCode

_NATIVE = "native"


class Stubs:
    """The dispatch stubs of an index."""

    def __init__(
        self,
        catalog: Catalog,
        steps: Steps,
        functions: FunctionFinder,
        generated_code: GeneratedCode,
        compiled: CompiledCode | None,
    ) -> None:
        self._catalog = catalog
        self._steps = steps
        self._functions = functions
        self._generated = generated_code
        self._compiled = compiled
        self._registered_in_file: dict[str, dict[str, str]] = {}

    def named(self, name: str) -> list[TrailStep]:
        """The stubs of this name. Where there are several, those outside `native` show their namespace."""
        found = sorted(
            self._catalog.stubs[name], key=lambda pair: (not pair[1].defined, pair[1].namespace != _NATIVE)
        )
        defined = {stub.namespace: (path, stub) for path, stub in reversed(found) if stub.defined}
        if len(defined) < 2:
            return [self._steps.once(TrailStep("stub", name, path, stub.line)) for path, stub in found[:1]]
        steps = []
        for namespace, (path, stub) in reversed(defined.items()):
            shown = name if namespace == _NATIVE else f"{namespace}::{name}"
            steps.append(self._steps.once(TrailStep("stub", shown, path, stub.line)))
        return steps

    def find(self, name: str, scope: str = "") -> TrailStep | None:
        """The stub that a name, perhaps qualified, means to code in `scope`."""
        qualifier, _, last = name.rpartition("::")
        if not self._catalog.stubs[last]:
            return (
                self._compiled.stub(last) if self._compiled and last.endswith(("_stub", "_kernel")) else None
            )
        found = self.named(last)
        wanted = f"{last_name(qualifier or scope)}::{last}"
        return next((step for step in found if step.name == wanted), found[0])

    def registered_device(self, path: str, name: str) -> str:
        """The device for which a file registers one of its functions with a stub, if it does."""
        if path not in self._registered_in_file:
            table = self._catalog.stub_kernels
            rows = [table.read(row)[1] for row in self._catalog.index.in_file(path) if table.holds(row)]
            self._registered_in_file[path] = {last_name(row.kernel): row.key for row in rows}
        return self._registered_in_file[path].get(name, "")

    def devices(self, name: str) -> list[str]:
        """The devices that have a kernel for a stub. One with no registrations is a generated ufunc's."""
        keys = [registration.key for _, registration in self._catalog.stub_kernels[last_name(name)]]
        return list(dict.fromkeys(keys)) or [*generated.UFUNC_KERNEL]

    def links(self, name: str, device: str) -> list[Link]:
        """The stub's kernel for a device."""
        device, last, stub = backend(device), last_name(name), self.find(name)
        registrations = [
            (path, registration)
            for path, registration in self._catalog.stub_kernels[last]
            if registration.key == device and self.find(last, registration.namespace) is stub
        ]
        in_build = [pair for pair in registrations if not pair[1].other_build] or registrations
        links = [
            link
            for path, registration in in_build
            for link in registered_links(self._functions, self._steps, path, registration, "kernel", device)
        ]
        # A lazy stub first holds a loader, which loads the real kernel and calls the stub again.
        real = [link for link in links if not _calls(link.step, last)]
        return list(dict.fromkeys(real or links)) or self._ufunc_links(last.removesuffix("_stub"), device)

    def _ufunc_links(self, name: str, device: str) -> list[Link]:
        """The loop that is generated around a hand-written function, which CPU also has in vector form."""
        ufuncs = [ufunc for _, entry in self._catalog.entries[aten_op(name).packet] for ufunc in entry.ufuncs]
        if not ufuncs or device not in generated.UFUNC_KERNEL:
            return []
        written = [
            self._steps.function(path, function)
            for ufunc in ufuncs
            for path, function in self._catalog.functions[ufunc]
            if function.scope.endswith("ufunc") and (device == "cpu" or "Vectorized" not in function.params)
        ]
        links = [
            Link(step, flags=Use.ELEMENT, depth=depth, role="kernel", device=device)
            for depth, step in enumerate(written)
        ]
        loop = f"{name}_kernel" if device == "cpu" else f"CUDAFunctor_{name}"
        return [
            Link(self._steps.once(self._generated.step(generated.UFUNC_KERNEL[device], loop, links, device)))
        ]


def _calls(step: TrailStep, name: str) -> bool:
    return step.function is not None and any(call.name == name for call in step.function.calls)
