"""Finds the C++ side of PyTorch by name, by place, or by an error that it raised."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from opfinder.errors import NotFoundError
from opfinder.index.store import Row
from opfinder.indexers.facts import (
    ErrorSite,
    Function,
    Mark,
    assertion_checksum,
    last_name,
)
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.libraries import library_of
from opfinder.resolve.linking.plumbing import function_tier, is_plumbing_file
from opfinder.resolve.linking.steps import Step, Tier, device_of_path
from opfinder.resolve.linking.words import Intent, words_of
from opfinder.resolve.queries.lookup import Start
from opfinder.resolve.queries.query import Assertion, DtypeError, Location

_MOST_DEFINITIONS = 8
_UFUNC = re.compile(r"CUDAFunctor(?:OnSelf|OnOther)?_(\w+)|ufunc_(\w+?)(?:_CPU|_CUDA)?|(\w+)_kernel")
_SHARED_LOOP = re.compile(r"elementwise_kernel|apply_kernel|^gpu_\w*kernel")
_MOST_NAMES = 40
_LONGEST_ENTRY_LINES = 40


class Internals:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._catalog = graph, graph.catalog

    def named(self, name: str) -> Start | None:
        name = re.sub(r"structured_(\w+?)(?:::(?:impl|meta))?$", r"\1", name)
        if stub := self._graph.dispatcher.stub(name):
            return _start([stub] if "::" in name else self._graph.dispatcher.stubs(name))
        qualifiers = [
            part for part in name.split("::")[:-1] if not re.fullmatch(r"DEFAULT|AVX\w+|CPU_\w+|", part)
        ]
        found = [
            (path, function)
            for path, function in self._catalog.functions[last_name(name)]
            if _is_within(function.scope.split("::"), qualifiers)
        ]
        exact = [pair for pair in found if pair[1].scope == "::".join(qualifiers)]
        if any(function.marks & Mark.CLASS for _, function in found):  # a hand-written backward node
            exact = [
                pair
                for pair in self._catalog.functions["apply"]
                if last_name(pair[1].scope) == last_name(name)
            ] or exact
        return self._functions(exact or found) or self._ufunc(last_name(name)) or self._library_calls(name)

    def signature(self, names: Sequence[str]) -> Start | None:
        """A profiler's kernel is often a shared loop, whose template arguments say what it runs."""
        # A lone lower-case word is a keyword, a type or a namespace.
        found = [
            start
            for name in names[:_MOST_NAMES]
            if not (name.isalpha() and name.islower())
            if (start := self.named(name))
        ]
        telling = [start for start in found if _says_what_runs(start.roots[0])]
        if not telling:
            return found[0] if found else None
        start = next((start for start in telling if not _SHARED_LOOP.search(start.roots[0].name)), telling[0])
        if telling[-1] is not start:
            start.specific = telling[-1].roots
            start.roots = [*start.roots, *start.specific]
        return start

    def backward(self, name: str) -> Start | None:
        found = self._catalog.backward_nodes[name] or self._catalog.backward_nodes[name + "0"]
        steps = [
            self._graph.steps.backward(path, derivative)
            for _, node in found
            for path, derivative in self._catalog.derivatives[node.op]
            if derivative.node == node.node
        ]
        if not steps:
            return None
        operator = self._graph.dispatcher.operator(found[0][1].op)
        start = Start(steps, Intent(words_of(name)), operators=[operator] if operator else [])
        start.notes.append(f"{steps[0].name} is the backward of {found[0][1].op}")
        return start

    def dtype_error(self, query: DtypeError) -> Start | None:
        sites = self._catalog.dtype_labels[query.label]
        if not (start := self._sites(sites) or self.named(query.label)):
            return None
        for path, site in sites[:_MOST_DEFINITIONS]:
            if site.dtypes:
                start.notes.append(f"the dtype switch at {path}:{site.line} admits {', '.join(site.dtypes)}")
        return start

    def assertion(self, query: Assertion) -> Start | None:
        sites = self._catalog.assertions[assertion_checksum(query.condition)]
        if query.function and (start := self.named(query.function)):
            return start
        if not (location := query.location):
            return self._sites(sites)
        # The message may come from another version, whose lines differ: the text counts for more.
        in_file = [pair for pair in sites if pair[0].rpartition("/")[2] == location.path.rpartition("/")[2]]
        in_file.sort(key=lambda pair: abs(pair[1].line - location.line))
        if in_file and in_file[0][1].line == location.line:
            in_file = in_file[:1]
        return self._sites(in_file or sites)

    def location(self, query: Location) -> Start:
        paths = self._paths(query.path)
        steps = [step for path in paths if (step := self._enclosing(path, query.line))]
        if not steps:
            raise NotFoundError(
                f"no definition is at line {query.line} of {' or '.join(paths[:3])}; "
                "check that the line is from this PyTorch version"
            )
        start = _start(steps[:_MOST_DEFINITIONS])
        start.is_internal = steps[0].role not in ("op", "backward", "python")
        start.operators = [step for step in steps if step.role == "op"]
        return start

    def _paths(self, given: str) -> list[str]:
        """The indexed files that share the longest tail with a path from another machine."""
        parts = given.split("/")
        paths = [path for path in self._catalog.index.paths() if path.rpartition("/")[2] == parts[-1]]
        if not paths:
            raise NotFoundError(
                f"no indexed file is named {parts[-1]}; for an extension's file, add --extra DIR"
            )
        for start in range(len(parts)):
            tail = "/" + "/".join(parts[start:])
            if found := [path for path in paths if f"/{path}".endswith(tail)]:
                return found
        return paths

    def _enclosing(self, path: str, line: int) -> Step | None:
        steps = [step for row in self._catalog.index.in_file(path) if (step := self.step_of(row))]
        if path.endswith(".yaml"):  # an entry runs until the next one
            around = [step for step in steps if line - _LONGEST_ENTRY_LINES < step.line <= line]
        else:
            around = [step for step in steps if step.line <= line <= (step.end_line or step.line)]
        return max(around, key=lambda step: (step.line, not step.marks & Mark.CLASS), default=None)

    def step_of(self, row: Row) -> Step | None:
        """The step that a row of the index defines or registers, if any."""
        catalog, graph = self._catalog, self._graph
        if catalog.functions.holds(row):
            return graph.steps.function(*catalog.functions.read(row))
        if catalog.entries.holds(row):
            return graph.steps.operator(*catalog.entries.read(row))
        if catalog.derivatives.holds(row):
            path, derivative = catalog.derivatives.read(row)
            return graph.steps.backward(path, derivative) if derivative.node else None
        if catalog.definitions.holds(row):
            path, definition = catalog.definitions.read(row)
            return graph.steps.python(path, definition) if definition.kind in ("function", "class") else None
        if catalog.stubs.holds(row):
            return graph.dispatcher.stub(catalog.stubs.name_of(row), catalog.stubs.read(row)[1].namespace)
        return None

    def _sites(self, sites: Iterable[tuple[str, ErrorSite]]) -> Start | None:
        return self._functions(
            [
                (path, function)
                for site_path, site in sites
                for path, function in self._catalog.functions[site.function]
                if path == site_path and function.line <= site.line <= function.end_line
            ],
            keep_order=True,
        )

    def _functions(self, found: list[tuple[str, Function]], keep_order: bool = False) -> Start | None:
        found = [pair for pair in found if not pair[1].marks & Mark.PLACEHOLDER] or found
        if not keep_order:
            found.sort(
                key=lambda pair: (
                    pair[1].marks & Mark.OTHER_BUILD,
                    device_of_path(pair[0]) not in ("", "cpu", "cuda"),
                    pair[1].marks & Mark.METHOD,
                    not pair[1].returns and bool(self._catalog.entries[f"aten::{pair[1].name}"]),
                    pair[1].element_type not in ("", "float"),
                )
            )
        steps = list(dict.fromkeys(self._graph.steps.function(*pair) for pair in found))
        if not steps:
            return None
        start = _start(steps[:_MOST_DEFINITIONS])
        start.tier = Tier.PLUMBING if function_tier(*found[0]) == Tier.PLUMBING else Tier.WORK
        if len(steps) > _MOST_DEFINITIONS:
            start.notes.append(f"{len(steps)} definitions have this name; to pick one, ask for its path:line")
        return start

    def _library_calls(self, name: str) -> Start | None:
        rows = self._catalog.index.mentioning(last_name(name)) if library_of(name) else []
        callers = [step for row in rows if (step := self.step_of(row))]
        callees = (link.step for caller in callers for link in self._graph.links(caller, ""))
        sites = [step for step in callees if step.role == "library" and step.name == name]
        return _start(sites[:_MOST_DEFINITIONS]) if sites else None

    def _ufunc(self, name: str) -> Start | None:
        """The names that the generator gives to the loops around a ufunc."""
        found = _UFUNC.fullmatch(name)
        stub = f"{found[found.lastindex or 0]}_stub" if found else ""
        devices = ["cuda"] if "CUDA" in name else ["cpu"]
        loops = [link.step for device in devices for link in self._graph.dispatcher.stub_links(stub, device)]
        return _start(loops) if loops and loops[0].generated else None


def _start(steps: list[Step]) -> Start:
    return Start(steps, Intent(words_of(last_name(steps[0].name))), is_internal=True)


def _says_what_runs(step: Step) -> bool:
    is_data = step.marks & (Mark.CLASS | Mark.FUNCTOR) == Mark.CLASS
    return not is_data and not is_plumbing_file(step.path or "")


def _is_within(scope: list[str], qualifiers: list[str]) -> bool:
    remaining = iter(scope)
    return all(qualifier in remaining for qualifier in qualifiers)
