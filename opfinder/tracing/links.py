"""Looks up the source of what ran."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from opfinder.api import Finder
from opfinder.errors import NotFoundError
from opfinder.model import Answer, Node
from opfinder.tracing.protocol import Entry
from opfinder.tracing.results import Call
from opfinder.tracing.signatures import Signature, signature


class Linker:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self.missing: dict[str, None] = {}  # ATen ops that ran, and that the index lacks
        self.where = cache(self._where)
        self.overloads = cache(self._overloads)
        self._kernels = cache(finder.kernels)

    def link(self, calls: Sequence[Call], entered: Container[str]) -> tuple[Call, ...]:
        return tuple(self._linked(call, entered) for call in calls)

    def entry(self, entry: Entry | None) -> Node | None:
        if entry and entry.query and (answer := self.where(entry.query)):
            return replace(answer.nodes[0], children=())
        if entry and entry.path and Path(entry.path).is_file():
            return Node("python", entry.name, str(Path(entry.path).resolve()), entry.line)
        return None

    def _where(self, query: str, device: str = "cpu") -> Answer | None:
        try:
            return self._finder.where(query, devices=(device,))
        except NotFoundError:
            return None

    def _overloads(self, name: str) -> list[Signature]:
        try:
            operators = self._finder.overloads(name)
        except NotFoundError:
            return []
        return [signature(operator.schema)._replace(op=operator.op) for operator in operators]

    def _linked(self, call: Call, entered: Container[str]) -> Call:
        return replace(call, children=self.link(call.children, entered))

    def places(self, op: str, device: object) -> tuple[Node, ...]:
        return ()
