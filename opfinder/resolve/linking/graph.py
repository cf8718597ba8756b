"""The links out of any step, worked out on first use."""

from __future__ import annotations

from opfinder.aten.dtypes import in_dtype_order
from opfinder.index.store import Index
from opfinder.indexers.facts import Definition, Derivative, Function, Mark, OperatorEntry, Use
from opfinder.resolve.linking.bindings import Bindings
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.cpp_calls import CppCalls
from opfinder.resolve.linking.dispatcher import Dispatcher
from opfinder.resolve.linking.functions import FunctionFinder, Viewpoint
from opfinder.resolve.linking.generated import BuiltLookup, Generated
from opfinder.resolve.linking.python_calls import PythonCalls
from opfinder.resolve.linking.python_names import PythonNames
from opfinder.resolve.linking.steps import Link, Step, Steps

_SPECIAL_CASES = {"float16", "bfloat16", "complex32"}
_UNLIKELY = Use.RARE | Use.OTHER_BUILD | Use.CHECK


class Graph:
    def __init__(self, index: Index, built: BuiltLookup) -> None:
        self.catalog = catalog = Catalog(index)
        self.steps = steps = Steps()
        self.functions = functions = FunctionFinder(catalog)
        self.generator = Generated(catalog, built)
        self.dispatcher = Dispatcher(catalog, steps, functions, self.generator)
        self.names = PythonNames(catalog)
        self.bindings = Bindings(catalog, steps, functions, self.dispatcher, self.generator)
        self.cpp = CppCalls(catalog, steps, functions, self.dispatcher)
        self.python = PythonCalls(catalog, steps, self.names, self.bindings)
        self._links: dict[tuple[Step, str], list[Link]] = {}

    def links(self, step: Step, device: str) -> list[Link]:
        key = (step, device if step.role in ("op", "stub") else "")
        if (links := self._links.get(key)) is None:
            fixed = step.fixed or []
            read = [
                link for link in self._read(step, device) if all(link.step is not own.step for own in fixed)
            ]
            if (
                fixed
            ):  # a hand-written binding's way to its operator is known; the rest of its body is parsing
                read = [link._replace(flags=link.flags | Use.RARE) for link in read]
            links = self._links[key] = read + fixed
        return links

    def dtypes(self, kernel: Step) -> tuple[str, ...]:
        """What the dtype switches of a kernel, and of its helpers in the same file, admit."""
        seen, pending, found = {kernel}, [kernel], set[str]()
        while pending:
            step = pending.pop()
            if isinstance(step.fact, Function):
                found.update(step.fact.dtypes)
                helpers = {
                    link.step
                    for link in self.links(step, "")
                    if link.step.path == kernel.path and not link.role
                }
                pending += helpers - seen
                seen |= helpers
        # With only its special cases in this file, a kernel's real switch is elsewhere.
        return () if found <= _SPECIAL_CASES else tuple(in_dtype_order(found))

    def _read(self, step: Step, device: str) -> list[Link]:
        fact, path = step.fact, step.path or ""
        if isinstance(fact, OperatorEntry):
            return self.dispatcher.operator_links(fact, device)
        if step.role == "stub":
            return self.dispatcher.stub_links(step.name, device)
        if (
            isinstance(fact, Function) and not fact.marks & Mark.META
        ):  # a meta function only checks and allocates
            return _merged(self.cpp.links(fact.calls, Viewpoint(path, fact)), step)
        if isinstance(fact, Derivative):
            return _merged(self.cpp.links(fact.calls, Viewpoint(path)), step)
        if isinstance(fact, Definition):
            return _merged(self.python.links(path, fact), step)
        return []


def _merged(links: list[Link], caller: Step) -> list[Link]:
    """One link for each callee: its likeliest call, and the number of likely ones."""
    groups: dict[Step, list[Link]] = {}
    for link in links:
        if link.step is not caller:
            groups.setdefault(link.step, []).append(link)
    return [group[0] if len(group) == 1 else _likeliest(group) for group in groups.values()]


def _likeliest(group: list[Link]) -> Link:
    best = min(
        group, key=lambda link: (bin(link.flags & _UNLIKELY).count("1"), link.tier, link.inferred, link.depth)
    )
    flags = best.flags
    for link in group:
        if not link.flags & (Use.OTHER_BUILD | Use.CHECK):
            flags = flags & (link.flags | ~Use.RARE) | link.flags & Use.RETURNED
    return best._replace(flags=flags, sites=max(sum(not link.flags & _UNLIKELY for link in group), 1))
