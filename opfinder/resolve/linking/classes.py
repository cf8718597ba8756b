"""The hierarchy of C++ classes: their bases, fields and virtual methods. Classes go by their last name."""

from __future__ import annotations

from opfinder.aten.value_kinds import UNKNOWN, Kind
from opfinder.resolve.linking.catalog import Catalog


class CppClasses:
    """Answers from the layouts that the index holds."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lineages: dict[str, list[str]] = {}

    def lineage(self, name: str) -> list[str]:
        """A class and its bases, nearest first."""
        if name not in self._lineages:
            found = [name]
            for ancestor in found:  # grows as it goes
                bases = (base for _, layout in self._catalog.classes[ancestor] for base in layout.bases)
                found += (base for base in dict.fromkeys(bases) if base not in found)
            self._lineages[name] = found
        return self._lineages[name]

    def is_virtual(self, owner: str, method: str) -> bool:
        layouts = (layout for name in self.lineage(owner) for _, layout in self._catalog.classes[name])
        return any(method in layout.virtuals for layout in layouts)

    def field_kind(self, owner: str, field: str) -> Kind:
        layouts = (layout for name in self.lineage(owner) for _, layout in self._catalog.classes[name])
        return next((kind for layout in layouts for name, kind in layout.fields if name == field), UNKNOWN)
