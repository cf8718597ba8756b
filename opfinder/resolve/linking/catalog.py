"""Typed, remembered lookups in the index."""

from __future__ import annotations

from typing import Generic

from opfinder.index.store import Index, Row
from opfinder.indexers import facts
from opfinder.indexers.facts import FactKind, FactT


class FactTable(Generic[FactT]):
    """The facts of one kind. Indexing it by name gives pairs of path and fact."""

    def __init__(self, index: Index, kind: FactKind[FactT]) -> None:
        self._index = index
        self._prefix = kind.prefix
        self._decode = kind.decode
        self._known: dict[str, list[tuple[str, FactT]]] = {}
        self._names: list[str] | None = None

    def __getitem__(self, name: str) -> list[tuple[str, FactT]]:
        if (found := self._known.get(name)) is None:
            found = self._known[name] = [self.read(row) for row in self._index.get(self._prefix + name)]
        return found

    def forget(self) -> None:
        """Drops the names for which nothing was found."""
        self._known = {name: found for name, found in self._known.items() if found}
        self._names = None

    def holds(self, row: Row) -> bool:
        """Whether a row of the index is a fact of this kind."""
        return row.key.startswith(self._prefix)

    def read(self, row: Row) -> tuple[str, FactT]:
        """The path and the fact of a row that this table holds."""
        return row.path, self._decode(row.payload)

    def name_of(self, row: Row) -> str:
        """The name under which a row of this table is stored."""
        return row.key.removeprefix(self._prefix)

    def names(self, start: str = "") -> list[str]:
        """The names that begin with `start`, sorted."""
        if start:
            return self._names_from(start)
        if self._names is None:
            self._names = self._names_from("")
        return self._names

    def names_ending(self, end: str) -> list[str]:
        """The names that end with `end`, sorted. It reads every name, so it is slow."""
        return [key[len(self._prefix) :] for key in self._index.keys(self._prefix, end)]

    def everything(self) -> list[tuple[str, FactT]]:
        return [self.read(row) for row in self._index.scan(self._prefix)]

    def _names_from(self, start: str) -> list[str]:
        return [key[len(self._prefix) :] for key in self._index.keys(self._prefix + start)]


class Catalog:
    """One table for each kind of fact."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.functions = FactTable(index, facts.FUNCTIONS)
        self.classes = FactTable(index, facts.CLASSES)
        self.declarations = FactTable(index, facts.DECLARATIONS)
        self.enumerations = FactTable(index, facts.ENUMERATIONS)
        self.stubs = FactTable(index, facts.STUBS)
        self.stub_kernels = FactTable(index, facts.STUB_KERNELS)
        self.entries = FactTable(index, facts.ENTRIES)
        self.autogen = FactTable(index, facts.AUTOGEN)
        self.op_kernels = FactTable(index, facts.OP_KERNELS)
        self.overrides = FactTable(index, facts.OVERRIDES)
        self.derivatives = FactTable(index, facts.DERIVATIVES)
        self.backward_nodes = FactTable(index, facts.BACKWARD_NODES)
        self.rules = FactTable(index, facts.RULES)
        self.fallbacks = FactTable(index, facts.FALLBACKS)
        self.shaders = FactTable(index, facts.SHADERS)
        self.shader_uses = FactTable(index, facts.SHADER_USES)
        self.opinfos = FactTable(index, facts.OPINFOS)
        self.bindings = FactTable(index, facts.BINDINGS)
        self.definitions = FactTable(index, facts.DEFINITIONS)
        self.generators = FactTable(index, facts.GENERATORS)
        self.dtype_labels = FactTable(index, facts.DTYPE_LABELS)
        self.includes = FactTable(index, facts.INCLUDES)
        self.unknown_keys = FactTable(index, facts.UNKNOWN_KEYS)
