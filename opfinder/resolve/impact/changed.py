"""The definitions that some lines of a file belong to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from opfinder.aten.names import OpName
from opfinder.indexers.corpus import HEADERS, Depth, depth_of
from opfinder.indexers.facts import Includes, Mark, Rule, last_name
from opfinder.resolve.impact.entries import SourceLines
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.place_lookup import definitions_in, innermost_at

_MACRO = re.compile(r"\s*#\s*define\s+(\w+)")
_NO_CODE = re.compile(
    r"\s*(?://.*|/\*.*|\*(?:[\s/].*)?|#(?!\s*(?:define|undef|if|else|elif|endif|include|pragma)).*)?\r?"
)
_MPS_KERNEL = re.compile(r"\s+(?:\w+, *)*\w*MPS\b[\w, ]*:")  # a line of a yaml entry's dispatch table
_MOST_USING_FILES = 60


class ChangedCode:
    """Collects the steps that changes touch, directly or through a macro or a registration."""

    def __init__(self, graph: Graph, source_lines: SourceLines) -> None:
        self.graph = graph
        self.source_lines = source_lines
        self.lines: dict[str, set[int]] = {}  # of each file that was added
        self.steps_by_file: dict[str, list[TrailStep]] = {}
        self.devices: set[str] = set()  # with an empty name for code that every device runs
        self.is_broad = False  # a macro is used in too many files to follow

    @property
    def steps(self) -> list[TrailStep]:
        return list(dict.fromkeys(step for steps in self.steps_by_file.values() for step in steps))

    def add(self, path: str, stretches: Sequence[range] | None) -> None:
        """Adds some stretches of a file's lines, or with None the whole file."""
        defined, text = definitions_in(self.graph, path), self.source_lines(path)
        lines = {line for stretch in stretches or () for line in stretch}
        macros = _macros_by_line(text)
        registered = list(self._registered(path))
        registered_at = {*_statement_starts(text, lines), *lines}
        around = {line: innermost_at(defined, path, line) for line in lines}
        explained = {*macros, *(line for line, _ in registered)}
        outside = [
            line
            for line, step in around.items()
            if not step and explained.isdisjoint([line, *_statement_starts(text, [line])])
        ]
        # An include, a constant or an alias may change any function of its file.
        is_whole = stretches is None or any(
            line > len(text) or not _NO_CODE.fullmatch(text[line - 1]) for line in outside
        )
        steps = defined if is_whole else [step for line in sorted(lines) if (step := around[line])]
        if depth_of(path) == Depth.DEFINITIONS and not is_whole:
            steps = _with_users(steps, defined, text)
        spanned = registered_at | {step.line for step in steps}
        steps = [*steps, *(step for line, step in registered if is_whole or line in spanned)]
        for macro in dict.fromkeys(name for line, name in macros.items() if is_whole or line in lines):
            steps += self._macro_users(macro, path)
        self.steps_by_file[path] = list(dict.fromkeys(steps))
        self.lines[path] = set(range(1, len(text) + 1)) if stretches is None else lines
        if steps:
            self.devices.add(device_of_path(path))
        if path.endswith(".yaml") and any(_MPS_KERNEL.match(text[n - 1]) for n in lines if n <= len(text)):
            self.devices.add("mps")

    def namesake(self, step: TrailStep) -> TrailStep | None:
        """This graph's step for one of another version of the same file."""
        if step.role == "op":
            return self.graph.dispatcher.operator(OpName.parse(step.name))
        same = [one for one in definitions_in(self.graph, step.path or "") if one.name == step.name]
        return min(same, key=lambda one: abs(one.line - step.line), default=None)

    def _registered(self, path: str) -> Iterator[tuple[int, TrailStep]]:
        """What a file registers something for, by the line of the registration or of its function."""
        graph, catalog = self.graph, self.graph.catalog
        for row in catalog.index.in_file(path):
            if catalog.rules.holds(row):
                rule = catalog.rules.read(row)[1]
                written = [
                    f.line for name in rule.functions for at, f in catalog.functions[name] if at == path
                ]
                lines = (rule.line, rule.function_line, *written)
                yield from ((line, step) for step in self._operators_of(rule) for line in lines)
            elif catalog.stub_kernels.holds(row):
                registration = catalog.stub_kernels.read(row)[1]
                kernels = catalog.functions[registration.kernel.rpartition("::")[2]]
                yield from (
                    (registration.line, graph.steps.function(*one)) for one in kernels if one[0] == path
                )
            elif catalog.op_kernels.holds(row):
                registration = catalog.op_kernels.read(row)[1]
                if step := graph.dispatcher.operator(OpName.parse(registration.target)):
                    yield registration.line, step

    def _operators_of(self, rule: Rule) -> list[TrailStep]:
        overloads = self.graph.dispatcher.overloads(OpName.parse(rule.target))
        return [step for step in overloads if rule.is_packet or step.name == rule.target]

    def _macro_users(self, macro: str, defining_file: str) -> Iterator[TrailStep]:
        files = dict.fromkeys([defining_file])
        if defining_file.endswith(HEADERS):  # else a `HANDLE_CASE` in another file is that file's own
            # The index leaves dtype switches and checks unexpanded, and does not know who uses them.
            users = self.graph.catalog.index.files_mentioning(macro) or self._including(defining_file)
            files |= dict.fromkeys(users)
        if len(files) > _MOST_USING_FILES:
            self.is_broad = True
            return
        for path in files:
            text = self.source_lines(path)
            used_at = {number for number, line in enumerate(text, 1) if macro in line}
            is_direct = any(not _MACRO.match(text[number - 1]) for number in used_at)
            for step in definitions_in(self.graph, path):
                span = range(step.line, (step.end_line or step.line) + 1)
                # A file that gets the macro through another one does not say where.
                if not step.marks & Mark.CLASS and (
                    not used_at.isdisjoint(span) or (path != defining_file and not is_direct)
                ):
                    yield step
            yield from (step for line, step in self._registered(path) if line in used_at)

    def _including(self, path: str) -> list[str]:
        stem = PurePosixPath(path).stem
        return [file for file, includes in self._includes if stem in includes.stems]

    @cached_property
    def _includes(self) -> list[tuple[str, Includes]]:
        return self.graph.catalog.includes.everything()


def _statement_starts(text: Sequence[str], lines: Iterable[int]) -> Iterator[int]:
    """For each line, those above it whose bracket or comma it continues, as in a long registration."""
    for line in lines:
        while 1 < line <= len(text) and text[line - 2].rstrip().endswith(("(", ",")):
            line -= 1
            yield line


def _with_users(
    steps: Sequence[TrailStep], defined: Sequence[TrailStep], text: Sequence[str]
) -> list[TrailStep]:
    """Adds the functions of the file that name one of `steps`, for a file whose calls are not indexed.

    Most decompositions and meta functions do their work in such helpers.
    """
    found = list(dict.fromkeys(steps))
    functions = [step for step in defined if step.definition and step.definition.kind == "function"]
    bodies = {step: "\n".join(text[step.line : step.end_line]) for step in functions} if found else {}
    for helper in found:  # grows as it goes
        name = last_name(helper.name)
        use = re.compile(rf"(?<![\w.]){re.escape(name)}\(")
        found += [
            step for step, body in bodies.items() if name in body and step not in found and use.search(body)
        ]
    return found


def _macros_by_line(text: Sequence[str]) -> dict[int, str]:
    macros: dict[int, str] = {}
    for number, line in enumerate(text, 1):
        if definition := _MACRO.match(line):
            macros[number] = definition[1]
        elif number - 1 in macros and text[number - 2].rstrip().endswith("\\"):
            macros[number] = macros[number - 1]
    return macros
