"""What indexing one file gives."""

from dataclasses import dataclass, field
from typing import Any

from opfinder.indexers.facts import encode, last_name


@dataclass
class Extraction:
    rows: list[tuple[str, str]] = field(default_factory=list)  # key and JSON payload
    mentions: set[str] = field(default_factory=set)  # the names that lead back to this file
    problems: list[str] = field(default_factory=list)

    def add(self, key: str, fact: tuple[Any, ...], *mentions: str) -> None:
        self.rows.append((key, encode(fact)))
        self.mentions.update(mentions)
        self.mentions.update(last_name(call.name) for call in getattr(fact, "calls", ()))
