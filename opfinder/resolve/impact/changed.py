"""The definitions that some lines of a file belong to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from opfinder.aten.names import OpName
from opfinder.indexers.corpus import HEADERS
from opfinder.indexers.facts import Includes, Mark, Rule
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.place_lookup import definitions_in, innermost_at
from opfinder.resolve.trails.nodes import NodeMaker

_MACRO = re.compile(r"\s*#\s*define\s+(\w+)")
_NO_CODE = re.compile(r"\s*(?://.*|/?\*.*|#(?!\s*(?:define|undef|if|else|elif|endif|include|pragma)).*)?")
_MOST_USING_FILES = 60


class ChangedCode:
    """Collects the steps that changes touch, directly or through a macro or a registration."""

    def __init__(self, graph: Graph, nodes: NodeMaker) -> None:
        self._graph = graph
        self._nodes = nodes
        self.steps: dict[TrailStep, None] = {}  # an ordered set
        self.is_broad = False  # a macro is used in too many files to follow

    def add(self, path: str, stretches: Sequence[range]) -> None:
        """Without any stretch of lines, the whole file has changed."""
        defined, text = definitions_in(self._graph, path), self._nodes.source_lines(path)
        lines = {line for stretch in stretches for line in stretch}
        macros = _macros_by_line(text)
        registered = list(self._registered(path))
        around = {line: innermost_at(defined, path, line) for line in lines}
        explained = {*macros, *(line for line, _ in registered)}
        outside = [line for line, step in around.items() if not step and line not in explained]
        # An include, a constant or an alias may change any function of its file.
        is_whole = not lines or any(
            line > len(text) or not _NO_CODE.fullmatch(text[line - 1]) for line in outside
        )
        steps = defined if is_whole else [step for line in sorted(lines) if (step := around[line])]
        self.steps.update(dict.fromkeys(steps))
        spanned = lines | {step.line for step in steps}
        self.steps.update({step: None for line, step in registered if is_whole or line in spanned})
        for macro in dict.fromkeys(name for line, name in macros.items() if is_whole or line in lines):
            self._add_users(macro, path)

    def _registered(self, path: str) -> Iterator[tuple[int, TrailStep]]:
        """What a file registers something for, by the line of the registration or of its function."""
        graph, catalog = self._graph, self._graph.catalog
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
        overloads = self._graph.dispatcher.overloads(OpName.parse(rule.target))
        return [step for step in overloads if rule.is_packet or step.name == rule.target]

    def _add_users(self, macro: str, defining_file: str) -> None:
        # The index leaves dtype switches and checks unexpanded, and does not know who uses them.
        users = self._graph.catalog.index.files_mentioning(macro) or self._including(defining_file)
        files = dict.fromkeys([defining_file, *users])
        if len(files) > _MOST_USING_FILES:
            self.is_broad = True
            return
        for path in files:
            text = self._nodes.source_lines(path)
            used_at = {number for number, line in enumerate(text, 1) if macro in line}
            is_direct = any(not _MACRO.match(text[number - 1]) for number in used_at)
            for step in definitions_in(self._graph, path):
                span = range(step.line, (step.end_line or step.line) + 1)
                # A file that gets the macro through another one does not say where.
                if not step.marks & Mark.CLASS and (
                    not used_at.isdisjoint(span) or (path != defining_file and not is_direct)
                ):
                    self.steps[step] = None
            self.steps.update({step: None for line, step in self._registered(path) if line in used_at})

    def _including(self, path: str) -> list[str]:
        if not path.endswith(HEADERS):
            return []
        stem = PurePosixPath(path).stem
        return [file for file, includes in self._includes if stem in includes.stems]

    @cached_property
    def _includes(self) -> list[tuple[str, Includes]]:
        return self._graph.catalog.includes.everything()


def _macros_by_line(text: Sequence[str]) -> dict[int, str]:
    macros: dict[int, str] = {}
    for number, line in enumerate(text, 1):
        if definition := _MACRO.match(line):
            macros[number] = definition[1]
        elif number - 1 in macros and text[number - 2].rstrip().endswith("\\"):
            macros[number] = macros[number - 1]
    return macros
