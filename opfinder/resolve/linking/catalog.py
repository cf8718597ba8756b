"""Typed, remembered lookups in the index."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from opfinder.index.store import Index, Row
from opfinder.indexers.facts import (
    Binding,
    Call,
    Definition,
    Derivative,
    Entry,
    Function,
    Generator,
    Includes,
    Registration,
    Site,
    Stub,
    UnknownKey,
)

Fact = TypeVar("Fact")
_decode = json.JSONDecoder().raw_decode


class Shelf(Generic[Fact]):
    """The facts of one kind. Indexing it by name gives pairs of path and fact."""

    def __init__(self, index: Index, kind: str, make: Callable[..., Fact]) -> None:
        self._index, self._prefix, self._make = index, f"{kind}:", make
        self._known: dict[str, list[tuple[str, Fact]]] = {}
        self._names: list[str] | None = None

    def __getitem__(self, name: str) -> list[tuple[str, Fact]]:
        if (found := self._known.get(name)) is None:
            found = self._known[name] = [self.read(row) for row in self._index.get(self._prefix + name)]
        return found

    def read(self, row: Row) -> tuple[str, Fact]:
        return row.path, self._make(*_decode(row.payload)[0])

    def holds(self, row: Row) -> bool:
        return row.key.startswith(self._prefix)

    def names(self, start: str = "") -> list[str]:
        if start:
            return [key[len(self._prefix) :] for key in self._index.keys(self._prefix + start)]
        if self._names is None:
            self._names = [key[len(self._prefix) :] for key in self._index.keys(self._prefix)]
        return self._names

    def everything(self) -> list[tuple[str, Fact]]:
        return [self.read(row) for row in self._index.scan(self._prefix)]


class Catalog:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.functions = Shelf(index, "fn", Function)
        self.stubs = Shelf(index, "stub", Stub)
        self.stub_kernels = Shelf(index, "kernel", Registration)
        self.entries = Shelf(index, "op", Entry)
        self.autogen = Shelf(index, "autogen", Entry)
        self.op_kernels = Shelf(index, "impl", Registration)
        self.overrides = Shelf(index, "override", Registration)
        self.derivatives = Shelf(index, "derivative", Derivative)
        self.backward_nodes = Shelf(index, "node", Derivative)
        self.bindings = Shelf(index, "binding", Binding)
        self.definitions = Shelf(index, "py", Definition)
        self.generators = Shelf(index, "generator", Generator)
        self.dtype_labels = Shelf(index, "label", Site)
        self.assertions = Shelf(index, "assert", Site)
        self.includes = Shelf(index, "includes", Includes)
        self.unknown_keys = Shelf(index, "unknown", UnknownKey)


def calls_of(fact: Function | Definition | Derivative) -> list[Call]:
    """Calls stay plain lists until needed: most functions are looked at, and never entered."""
    stored: Any = fact.calls
    return [Call(*fields) for fields in stored]
