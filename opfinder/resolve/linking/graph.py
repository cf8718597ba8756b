"""The links out of any step, worked out on first use."""

from __future__ import annotations

from opfinder.aten.dtypes import in_dtype_order
from opfinder.index.store import Index, Row
from opfinder.indexers.facts import Mark, Use
from opfinder.resolve.linking.bindings import Bindings
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.cpp_calls import CppCalls
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.functions import CallOrigin, FunctionFinder
from opfinder.resolve.linking.generated import BuiltLookup, GeneratedCode
from opfinder.resolve.linking.python_calls import PythonCalls
from opfinder.resolve.linking.python_names import PythonNames
from opfinder.resolve.linking.steps import Link, Steps, TrailStep
from opfinder.resolve.linking.stubs import Stubs

_SPECIAL_CASES = {"float16", "bfloat16", "complex32"}
_UNLIKELY = Use.RARE | Use.OTHER_BUILD | Use.CHECK


class Graph:
    """The call graph of one index, across Python, the dispatcher and C++."""

    def __init__(self, index: Index, built: BuiltLookup) -> None:
        self.catalog = catalog = Catalog(index)
        self.steps = steps = Steps()
        self.functions = functions = FunctionFinder(catalog)
        self.generated = GeneratedCode(catalog, built)
        self.stubs = Stubs(catalog, steps, functions, self.generated)
        self.dispatcher = Dispatcher(catalog, steps, functions, self.stubs, self.generated)
        self.names = PythonNames(catalog)
        self.bindings = Bindings(catalog, steps, functions, self.dispatcher, self.generated)
        self.cpp = CppCalls(catalog, steps, functions, self.dispatcher, self.stubs)
        self.python = PythonCalls(catalog, steps, self.names, self.bindings)
        self._links: dict[tuple[TrailStep, str, bool], list[Link]] = {}

    def links(self, step: TrailStep, device: str = "", unwrapped: bool = False) -> list[Link]:
        """What a step leads to. Only operators and stubs need the device; see `key_order` for `unwrapped`."""
        key = (step, device, unwrapped) if step.is_dispatched else (step, "", False)
        if key not in self._links:
            links = self._links_in_source(step, device, unwrapped)
            if step.known_links:
                # A hand-written binding's way to its operator is known; the rest of its body is parsing.
                known = {link.step for link in step.known_links}
                links = [
                    link._replace(flags=link.flags | Use.RARE) for link in links if link.step not in known
                ]
            self._links[key] = links + step.known_links
        return self._links[key]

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
            return _one_for_each_callee(
                self.cpp.links(step.function.calls, CallOrigin(path, step.function)), step
            )
        if step.derivative:
            return _one_for_each_callee(self.cpp.links(step.derivative.calls, CallOrigin(path)), step)
        if step.definition:
            return _one_for_each_callee(self.python.links(path, step.definition), step)
        return []


def _one_for_each_callee(links: list[Link], caller: TrailStep) -> list[Link]:
    groups: dict[TrailStep, list[Link]] = {}
    for link in links:
        if link.step is not caller:
            groups.setdefault(link.step, []).append(link)
    return [group[0] if len(group) == 1 else _likeliest(group) for group in groups.values()]


def _likeliest(group: list[Link]) -> Link:
    """The likeliest of several calls of one callee, with the number of likely ones."""
    best = min(
        group, key=lambda link: ((link.flags & _UNLIKELY).bit_count(), link.tier, link.inferred, link.depth)
    )
    flags = best.flags
    for link in group:
        if not link.flags & (Use.OTHER_BUILD | Use.CHECK):
            flags &= link.flags | ~Use.RARE
            flags |= link.flags & Use.RETURNED
    likely = [link for link in group if not link.flags & _UNLIKELY]
    return best._replace(flags=flags, sites=max(len(likely), 1))
