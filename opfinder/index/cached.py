"""Serves the index of a folder from the cache, after making sure that it matches the files."""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable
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


class Opened(NamedTuple):
    layer: Layer
    unsaved: str | None = None  # why the cache could not be written


def open_layer(
    root: Path,
    file: Path,
    *,
    is_extension: bool = False,
    lender: Layer | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Opened:
    """The current index of `root`, kept in `file`. `lender` is the tree whose macros an extension uses."""
    recipe = f"{code_version()} {lender and lender.setting('macros')} {str(root)!a}"
    previous = _open_intact(file, recipe)
    if previous and _is_current(previous, root):
        return Opened(previous)

    from opfinder.index.listing import list_extension, list_tree
    from opfinder.index.refresh import refresh
    from opfinder.index.writer import Draft

    listing = list_extension(root) if is_extension else list_tree(root)
    draft = None
    if previous:
        with closing(previous), suppress(sqlite3.DatabaseError, SourceError):  # damaged: start afresh
            attempt = Draft(previous)
            refresh(attempt, root, listing, lender, progress)
            draft = attempt
    if draft is None:
        draft = Draft()
        refresh(draft, root, listing, lender, progress)
    seal = int(time.time()) // 2 * 2 - 2  # in the past, and a time that every file system can hold
    draft.record(recipe=recipe, root=os.fsencode(root), seal=seal)
    try:
        _save(draft.layer, file, seal)
    except (OSError, sqlite3.Error) as error:
        return Opened(draft.layer, getattr(error, "strerror", None) or str(error))
    return Opened(draft.layer)


def fact_making_files() -> list[Path]:
    """The modules that decide what an index holds: whole packages, so that a moved file stays covered."""
    files = list(_PACKAGE.glob("*.py"))
    for package in _FACT_PACKAGES:
        modules = list((_PACKAGE / package).rglob("*.py"))
        if not modules:
            raise SourceError(f"opfinder's own package {package} is missing; reinstall opfinder")
        files += modules
    return sorted(files, key=str)


@cache
def code_version() -> str:
    """A checksum of the code that makes and stores facts. An upgrade changes it, which rebuilds the cache."""
    checksum = 0
    for file in fact_making_files():
        checksum = zlib.crc32(file.read_bytes(), checksum)
    return f"{checksum:08x}"


def indexed_root(file: Path) -> Path | None:
    """The folder that a cached index describes; None if the file is unreadable."""
    try:
        with closing(Layer.open(file)) as layer:
            (root,) = layer.connection.execute("SELECT value FROM settings WHERE name = 'root'").fetchone()
            return Path(os.fsdecode(root))
    except (sqlite3.Error, TypeError):
        return None


def _open_intact(file: Path, recipe: str) -> Layer | None:
    """A saved index carries its own modification time, so any later write to it shows at no cost."""
    with suppress(OSError, sqlite3.Error, SourceError):
        modified = file.stat().st_mtime
        layer = Layer.open(file)
        if layer.setting("seal") == modified and layer.setting("recipe") == recipe:
            return layer
        layer.close()
    return None


def _is_current(layer: Layer, root: Path) -> bool:
    with suppress(SourceError, ValueError):
        expected = layer.setting("summary")
        return bool(expected == current_summary(root, layer.setting("watched").split(b"\0")))
    return False


def _save(layer: Layer, file: Path, seal: int) -> None:
    """Replaces `file` in one step. Readers of the old one keep it, and of two writers the last wins."""
    from opfinder.support.files import remove_abandoned, replacing_file

    file.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(file.parent, _ABANDONED_AFTER_SECONDS)
    with replacing_file(file) as partial:
        with closing(sqlite3.connect(partial)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            layer.connection.backup(copy)
        os.utime(partial, (seal, seal))
