"""The entries of the cache, as text and as JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from opfinder.render.terminal import printable
from opfinder.sources.cache_contents import CacheEntry


def cache_json(folder: Path, entries: Sequence[CacheEntry]) -> dict[str, Any]:
    return {
        "folder": str(folder),
        "entries": [
            {
                "kind": entry.kind,
                "name": entry.name,
                "bytes": entry.size,
                "stale": entry.stale,
                "path": str(entry.path),
            }
            for entry in entries
        ],
    }


def cache_listing(folder: Path, entries: Sequence[CacheEntry]) -> str:
    rows = []
    for entry in entries:
        stale = " (stale)" if entry.stale else ""
        rows.append(f"{entry.kind:<8} {decimal(entry.size):>9}  {entry.name}{stale}")
    return printable("\n".join([*rows, f"{cache_total(entries)} in {folder}"]))


def cache_total(entries: Sequence[CacheEntry]) -> str:
    """The number of entries and their size."""
    if not entries:
        return "nothing"
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries)} {noun}, {decimal(sum(entry.size for entry in entries))}"
