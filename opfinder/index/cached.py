"""Serves the index of a folder from the cache, after making sure that it matches the files."""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from opfinder.errors import SourceError
from opfinder.index.stamps import current_summary
from opfinder.index.store import Layer

_PACKAGE = Path(__file__).parent.parent
_FACT_PACKAGES = ("aten", "index", "indexers", "support")  # a test checks that their imports are covered too
_ABANDONED_AFTER_SECONDS = 600


class OpenedLayer(NamedTuple):
    """An up-to-date layer, which may live in memory alone."""

    layer: Layer
    unsaved: str | None = None  # why the cache could not be written


def open_layer(
    root: Path,
    file: Path,
    *,
    is_extension: bool = False,
    macros_from: Layer | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> OpenedLayer:
    """The current index of `root`, kept in `file`. An extension uses the macros of `macros_from`."""
    macros_checksum = macros_from.setting("macros") if macros_from else None
    cache_key = f"{code_version()} {macros_checksum} {str(root)!a}"
    previous = _open_intact(file, cache_key)
    if previous and _is_current(previous, root):
        return OpenedLayer(previous)

    from opfinder.index.listing import list_extension, list_tree
    from opfinder.index.refresh import refresh
    from opfinder.index.writer import IndexWriter

    listing = list_extension(root) if is_extension else list_tree(root)
    writer = None
    if previous:
        with closing(previous), suppress(sqlite3.DatabaseError, SourceError):  # damaged: start afresh
            attempt = IndexWriter(previous)
            refresh(attempt, root, listing, macros_from, progress)
            writer = attempt
    if writer is None:
        writer = IndexWriter()
        refresh(writer, root, listing, macros_from, progress)
    modified_at = int(time.time()) // 2 * 2 - 2  # an even second in the past, which any file system holds
    writer.record(cache_key=cache_key, root=os.fsencode(root), modified_at=modified_at)
    try:
        _save(writer.layer, file, modified_at)
    except (OSError, sqlite3.Error) as error:
        return OpenedLayer(writer.layer, getattr(error, "strerror", None) or str(error))
    return OpenedLayer(writer.layer)


def fact_making_files() -> list[str]:
    """The modules that decide what an index holds: whole packages, so that a moved file stays covered."""
    files = [os.path.join(_PACKAGE, name) for name in os.listdir(_PACKAGE) if name.endswith(".py")]
    for package in _FACT_PACKAGES:
        if not (modules := list(_modules_in(_PACKAGE / package))):
            raise SourceError(f"opfinder's own package {package} is missing; reinstall opfinder")
        files += modules
    return sorted(files)


def _modules_in(package: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(package):  # on every query, for which `Path.rglob` is too slow
        inner[:] = set(inner) - {"__pycache__"}
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))


@cache
def code_version() -> str:
    """A checksum of the code that makes and stores facts. An upgrade changes it, which rebuilds the cache."""
    checksum = 0
    for file in fact_making_files():
        with open(file, "rb", buffering=0) as module:
            checksum = zlib.crc32(module.read(), checksum)
    return f"{checksum:08x}"


def indexed_root(file: Path) -> Path | None:
    """The folder that a cached index describes; None if the file is unreadable."""
    try:
        with closing(Layer.open(file)) as layer:
            (root,) = layer.connection.execute("SELECT value FROM settings WHERE name = 'root'").fetchone()
            return Path(os.fsdecode(root))
    except (sqlite3.Error, TypeError):
        return None


def _open_intact(file: Path, cache_key: str) -> Layer | None:
    """The saved index, unless other code made it or something has written to it since.

    An index records its file's modification time, so a later write shows at no cost.
    """
    with suppress(OSError, sqlite3.Error, SourceError):
        modified = file.stat().st_mtime
        layer = Layer.open(file)
        if layer.setting("modified_at") == modified and layer.setting("cache_key") == cache_key:
            return layer
        layer.close()
    return None


def _is_current(layer: Layer, root: Path) -> bool:
    with suppress(SourceError, ValueError):
        expected = layer.setting("summary")
        return bool(expected == current_summary(root, layer.setting("watched").split(b"\0")))
    return False


def _save(layer: Layer, file: Path, modified_at: int) -> None:
    """Replaces `file` in one step. Readers of the old one keep it, and of two writers the last wins."""
    from opfinder.support.files import remove_abandoned, replacing_file

    file.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(file.parent, _ABANDONED_AFTER_SECONDS)
    with replacing_file(file) as partial:
        with closing(sqlite3.connect(partial)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            layer.connection.backup(copy)
        os.utime(partial, (modified_at, modified_at))
