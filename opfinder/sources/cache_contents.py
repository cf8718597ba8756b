"""Lists and cleans the cache. `OPFINDER_CACHE` may name a shared folder, so only our own entries count."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from opfinder.errors import NotFoundError, SourceError
from opfinder.index.cached import indexed_root
from opfinder.sources.cache import FETCHED, INDEXES, TARBALLS, cache_folder, history_file
from opfinder.sources.edits import reason_to_keep
from opfinder.sources.origin import is_orphaned
from opfinder.sources.tree import is_tree
from opfinder.sources.versions import source_name
from opfinder.support.files import PARTIAL_SUFFIX, partial_path, remove_folder

EntryKind = Literal["fetched", "tarball", "index", "partial"]
_TREES = ("fetched", "tarball")
_HASHED_NAME = r"(.+)-[0-9a-f]{16}"


class CacheEntry(NamedTuple):
    """One tree, index or unfinished file in the cache."""

    kind: EntryKind
    name: str  # a version, a tarball's name, or the folder that an index describes
    path: Path
    size: int
    stale: bool = False  # no query can use it any more


class Cleaning(NamedTuple):
    """What `clean_cache` did."""

    removed: tuple[CacheEntry, ...]
    kept: dict[CacheEntry, str]  # the trees that may hold the user's work, and why


def cache_entries() -> list[CacheEntry]:
    return list(_entries())


def cache_is_writable() -> bool:
    nearest = next(filter(os.path.exists, (cache_folder(), *cache_folder().parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def clean_cache(names: Sequence[str] = (), *, only_stale: bool = False, force: bool = False) -> Cleaning:
    """Removes the named entries, or all. A tree takes its index with it."""
    entries = cache_entries()
    chosen = [entry for name in names for entry in _named(name, entries)] if names else entries
    chosen = [entry for entry in dict.fromkeys(chosen) if entry.stale or not only_stale]
    checked = [entry for entry in chosen if entry.kind in _TREES and not force]
    kept = {entry: reason for entry in checked if (reason := reason_to_keep(entry.path))}
    removed = [entry for entry in chosen if entry not in kept]
    trees = [entry.path.resolve() for entry in removed if entry.kind in _TREES]
    removed += [
        entry
        for entry in entries
        if entry.kind == "index" and entry not in removed and any(map(Path(entry.name).is_relative_to, trees))
    ]
    for entry in removed:
        _remove(entry)
    return Cleaning(tuple(removed), kept)


def _named(name: str, entries: Sequence[CacheEntry]) -> list[CacheEntry]:
    spellings = {name, source_name(name), os.path.realpath(name)}
    if not (found := [entry for entry in entries if entry.name in spellings]):
        raise NotFoundError(f"the cache has no entry {name}; to see the names run: opfinder cache list")
    return found


def _entries() -> Iterator[CacheEntry]:
    for folder in (FETCHED, TARBALLS, INDEXES):
        for path in sorted((cache_folder() / folder).glob("*")):
            if path.is_symlink():
                continue
            if path.suffix == PARTIAL_SUFFIX and path.name.startswith("."):
                yield CacheEntry("partial", path.name, path, _size(path), stale=True)
            elif folder == FETCHED and is_tree(path):
                yield CacheEntry("fetched", path.name, path, _size(path))
            elif folder == TARBALLS and (match := re.fullmatch(_HASHED_NAME, path.name)):
                yield CacheEntry("tarball", match[1], path, _size(path), is_orphaned(path))
            elif folder == INDEXES and re.fullmatch(_HASHED_NAME + r"\.sqlite", path.name):
                root = indexed_root(path)
                stale = not root or not os.path.isdir(root)
                yield CacheEntry("index", str(root or path.name), path, _size(path), stale)


def _size(path: Path) -> int:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    total = 0
    for file in files or [str(path)]:
        with suppress(OSError):
            total += os.lstat(file).st_size
    return total


def _remove(entry: CacheEntry) -> None:
    try:
        with suppress(FileNotFoundError):
            if entry.path.is_dir():
                # Renamed first, so that an interrupted removal leaves no half tree to answer from.
                doomed = entry.path.rename(partial_path(entry.path.parent))
                remove_folder(doomed)
            else:
                entry.path.unlink()
                history_file(Path(entry.name)).unlink()
    except OSError as error:
        raise SourceError(f"cannot remove {entry.path}: {error.strerror}; check its permissions") from None
