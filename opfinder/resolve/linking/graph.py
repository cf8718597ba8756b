"""The links out of any step, worked out on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opfinder.aten.dtypes import in_dtype_order
from opfinder.index.store import Index, Row
from opfinder.indexers.facts import Mark
from opfinder.resolve.linking.bindings import Bindings
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.cpp_calls import CppCalls
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.functions import CallOrigin, FunctionFinder
from opfinder.resolve.linking.generated import BuiltLookup, GeneratedCode
from opfinder.resolve.linking.python_calls import PythonCalls
from opfinder.resolve.linking.python_names import PythonNames
from opfinder.resolve.linking.shaders import shader_links
from opfinder.resolve.linking.steps import Link, Steps, Tier, TrailStep, link_to
from opfinder.resolve.linking.stubs import Stubs
from opfinder.resolve.values import Surprise

if TYPE_CHECKING:
    from opfinder.resolve.linking.compiled_code import CompiledCode

_SPECIAL_CASES = {"float16", "bfloat16", "complex32"}


class Graph:
    """The call graph of one index, across Python, the dispatcher and C++."""

    def __init__(self, index: Index, built: BuiltLookup) -> None:
        self.catalog = catalog = Catalog(index)
        self.steps = steps = Steps()
        self.functions = functions = FunctionFinder(catalog)
        self.generated = GeneratedCode(catalog, built)
        self.compiled = compiled = _compiled_code(catalog, steps)
        self.stubs = Stubs(catalog, steps, functions, self.generated, compiled)
        self.dispatcher = Dispatcher(catalog, steps, functions, self.stubs, self.generated, compiled)
        self.names = PythonNames(catalog)
        self.bindings = Bindings(catalog, steps, functions, self.dispatcher, self.generated)
        self.cpp = CppCalls(catalog, steps, functions, self.dispatcher, self.stubs)
        self.python = PythonCalls(catalog, steps, self.names, self.bindings)
        self._links: dict[tuple[TrailStep, str, bool], list[Link]] = {}

    def links(self, step: TrailStep, device: str = "", unwrapped: bool = False) -> list[Link]:
        """What a step leads to, once for each call.

        Only operators and stubs need the device; see `key_order` for `unwrapped`.
        """
        key = (step, device, unwrapped) if step.is_dispatched else (step, "", False)
        if key not in self._links:
            links = self._links_in_source(step, device, unwrapped)
            if step.known_links:
                # A hand-written binding's way to its operator is known; the rest of its body is parsing.
                known = {link.step for link in step.known_links}
                links = [link._replace(surprise=Surprise.UNUSUAL) for link in links if link.step not in known]
            self._links[key] = links + step.known_links
        return self._links[key]

    def forget(self) -> None:
        """Drops what was looked up by name, after the index has grown."""
        catalog = self.catalog
        for table in (
            catalog.definitions,
            catalog.functions,
            catalog.declarations,
            catalog.entries,
            catalog.op_kernels,
        ):
            table.forget()
        self.names.forget()

    def dtypes(self, kernel: TrailStep) -> tuple[str, ...]:
        """What the dtype switches of a kernel, and of its helpers in the same file, admit."""
        seen, pending, found = {kernel}, [kernel], set[str]()
        while pending:
            step = pending.pop()
            if step.function:
                found.update(step.function.dtypes)
                links = self.links(step)
                helpers = {link.step for link in links if link.step.path == kernel.path and not link.role}
                pending += helpers - seen
                seen |= helpers
        # With only its special cases in this file, a kernel's real switch is elsewhere.
        return () if found <= _SPECIAL_CASES else tuple(in_dtype_order(found))

    def step_of(self, row: Row) -> TrailStep | None:
        """The step that a row of the index defines, if any."""
        catalog = self.catalog
        if catalog.functions.holds(row):
            return self.steps.function(*catalog.functions.read(row))
        if catalog.shaders.holds(row):
            return self.steps.function(*catalog.shaders.read(row))
        if catalog.entries.holds(row):
            return self.steps.operator(*catalog.entries.read(row))
        if catalog.derivatives.holds(row):
            path, derivative = catalog.derivatives.read(row)
            return self.steps.backward(path, derivative) if derivative.node else None
        if catalog.definitions.holds(row):
            path, definition = catalog.definitions.read(row)
            return self.steps.python(path, definition) if definition.kind in ("function", "class") else None
        if catalog.stubs.holds(row):
            return self.stubs.find(catalog.stubs.name_of(row), catalog.stubs.read(row)[1].namespace)
        return None

    def _links_in_source(self, step: TrailStep, device: str, unwrapped: bool) -> list[Link]:
        path = step.path or ""
        if step.entry:
            return self.dispatcher.operator_links(step.entry, device, unwrapped)
        if step.role == "stub":
            return self.stubs.links(step.name, device)
        if step.function and not step.marks & Mark.META:  # a meta function only checks and allocates
            origin = CallOrigin(path, step.function)
            written = self.cpp.links(step.function.calls, origin)
            if step.device == "mps" and not step.marks & Mark.GLOBAL:
                written = written + shader_links(self.catalog, self.steps, path, step.function)
            return (
                self._with_compiled_calls(step, origin, written, self.compiled) if self.compiled else written
            )
        if step.derivative:
            return self.cpp.links(step.derivative.calls, CallOrigin(path))
        if step.definition:
            return self.python.links(path, step.definition)
        return []

    def _with_compiled_calls(
        self, step: TrailStep, origin: CallOrigin, written: list[Link], compiled: CompiledCode
    ) -> list[Link]:
        links = []
        for call in compiled.calls(step):
            if "::" in call.name:
                links += self.cpp.links([call._replace(flags=0)], origin)
            elif step.marks & Mark.UNREAD:
                found = self.cpp.links([call._replace(name=f"at::native::{call.name}")], origin)
                unread = None if found else compiled.function(call.name, "helper")
                links += [link_to(unread, call)] if unread else found
        # Their arguments are not known, and code that only allocates says nothing of what the rest does.
        links = [link._replace(site=None) for link in links if link.tier == Tier.WORK]
        return links if step.marks & Mark.UNREAD else compiled.updated(written, links)


def _compiled_code(catalog: Catalog, steps: Steps) -> CompiledCode | None:
    if not catalog.index.binary:
        return None
    from opfinder.resolve.linking.compiled_code import CompiledCode

    return CompiledCode(catalog, steps, catalog.index.binary)
