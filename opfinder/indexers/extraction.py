"""What indexing one file takes, and what it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opfinder.indexers.facts import FactKind, FactT, calls_in, last_name

# For each name of a macro, the headers that define it: their paths, and the definition, encoded.
HeaderMacros = Mapping[str, Sequence[tuple[str, str]]]


@dataclass
class Extraction:
    """The facts of one file, ready to be stored."""

    rows: list[tuple[str, str]] = field(default_factory=list)  # key and JSON payload
    mentions: set[str] = field(default_factory=set)  # the names that lead back to this file
    problems: list[str] = field(default_factory=list)

    def add(self, kind: FactKind[FactT], name: str, fact: FactT, *mentions: str) -> None:
        """Stores a fact under `name`. The names that it calls count as mentions too."""
        self.rows.append((kind.prefix + name, kind.encode(fact)))
        self.mentions.update(mentions)
        self.mentions.update(last_name(call.name) for call in calls_in(fact))
