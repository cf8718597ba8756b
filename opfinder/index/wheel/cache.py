"""The cache of one wheel: a database that grows as queries need more of it."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.index.cached import code_version
from opfinder.index.stamps import stamp
from opfinder.index.store import Layer
from opfinder.index.wheel.layout import WheelLayout

if TYPE_CHECKING:
    from opfinder.index.reading import IndexedFile

Progress = Callable[[int, int], None]
Change = Callable[[sqlite3.Connection], None]

_WAIT_SECONDS = 120  # for another process that is reading the same wheel
_FEWEST_FOR_PROGRESS = 8
_FEWEST_FOR_WORKERS = 200
_ROOM_TO_READ_AHEAD = 100 * 2**20  # bytes; several times what that adds for torch 2.13
_STAMP = "SELECT stamp FROM files JOIN stamps ON file = id WHERE path = :path"
_SCHEMA = """
CREATE TABLE done (job TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE symbols (name TEXT, library TEXT, scope TEXT, marks INTEGER, object TEXT, offset INTEGER,
    address INTEGER, size INTEGER);
CREATE INDEX symbols_by_name ON symbols (name, library);
CREATE TABLE targets (library TEXT, address INTEGER, name TEXT, PRIMARY KEY (library, address)) WITHOUT ROWID;
CREATE TABLE stubs (stub TEXT, device TEXT, kernel TEXT, object TEXT, PRIMARY KEY (stub, device, kernel))
    WITHOUT ROWID;
CREATE TABLE mps_registered (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE named_files (name TEXT, path TEXT, PRIMARY KEY (name, path)) WITHOUT ROWID;
"""


class WheelCache:
    """Holds the facts of the files that were read so far. If it cannot be saved, it lives in memory."""

    def __init__(
        self,
        layout: WheelLayout,
        version: str,
        file: Path,
        progress: Progress | None = None,
    ) -> None:
        self._layout = layout
        self._progress = progress
        self.unsaved: str | None = None
        key = f"{code_version()} {version} {stamp(layout.site / 'torch/version.py')} {str(layout.site)!a}"
        try:
            self.layer = Layer(_opened(file, key, layout.site), file)
        except (OSError, sqlite3.Error) as error:
            self.unsaved = getattr(error, "strerror", None) or str(error)
            self.layer = Layer(_created(_in_memory(), key, layout.site))
        # A write that fails may not roll back either. These two make the cache again without its file.
        self._before_changes: sqlite3.Connection | None = None
        self._changes: list[Change] = []
        self._done = {job for (job,) in self.layer.select("SELECT job FROM done")}
        self._checked: set[str] = set()

    def read(self, paths: Sequence[str]) -> bool:
        """Indexes those of these files that the wheel ships and that are new or changed. False if none is."""
        pending = self._pending(paths)
        self._checked.update(paths)
        if pending:
            self._index(pending, self._progress)
        return bool(pending)

    def read_ahead(self, paths: Sequence[str], progress: Progress | None) -> None:
        """Indexes files for later processes, so it stops once the cache cannot be saved."""
        if pending := self._pending(paths):
            self._index(pending, progress, only_while_saved=True)

    def has_room(self) -> bool:
        """Whether the cache is on a disk that reading ahead will not fill."""
        from shutil import disk_usage

        try:
            return bool(self.layer.file and disk_usage(self.layer.file).free > _ROOM_TO_READ_AHEAD)
        except OSError:  # the cache was cleared meanwhile
            return False

    def has_done(self, job: str) -> bool:
        return job in self._done

    def once(self, job: str, work: Change) -> None:
        """Does work whose result is stored, unless some process has done it."""
        if job in self._done:
            return

        def unless_done(database: sqlite3.Connection) -> None:
            if database.execute("INSERT OR IGNORE INTO done VALUES (?)", (job,)).rowcount:
                work(database)

        self._write(unless_done)
        self._done.add(job)

    def _pending(self, paths: Sequence[str]) -> dict[str, tuple[Path, int]]:
        """The file and the stamp of each path that is shipped, and new or changed."""
        pending: dict[str, tuple[Path, int]] = {}
        for path in paths:
            if path not in self._checked and (file := self._layout.file(path)):
                current = hash(stamp(file))
                if self.layer.select(_STAMP, path=path) != [(current,)]:
                    pending[path] = file, current
        return pending

    def _index(
        self, files: dict[str, tuple[Path, int]], progress: Progress | None, only_while_saved: bool = False
    ) -> None:
        for done, indexed in enumerate(self._indexed({path: file for path, (file, _) in files.items()}), 1):
            self._write(partial(_store, indexed, files[indexed.path][1]))
            if only_while_saved and self.unsaved:
                break
            if progress and len(files) >= _FEWEST_FOR_PROGRESS:
                progress(done, len(files))

    def _indexed(self, files: dict[str, Path]) -> Iterator[IndexedFile]:
        from opfinder.index.reading import IndexedFile, index_file_at

        written = {path: file for path, file in files.items() if not self._layout.is_generated(path)}
        yield from (IndexedFile.skipped(path, b"", []) for path in files if path not in written)
        if len(written) < _FEWEST_FOR_WORKERS:
            yield from (index_file_at(file, path, {}) for path, file in written.items())
        else:
            from opfinder.index.pool import index_in_workers

            yield from index_in_workers(self._layout.site, list(written), {}, written)

    def _write(self, change: Change) -> None:
        """Makes a change in the cache's file or, once that has failed, in memory."""
        if not (file := self.layer.file):
            _commit(self.layer.connection, change)
            return
        before = self._before_changes = self._before_changes or self._copy()
        try:
            _commit(self.layer.connection, change)
            self._changes.append(change)
        except sqlite3.OperationalError as error:
            self.unsaved = str(error)
            self.layer.close()
            with suppress(OSError):
                file.unlink()
            self.layer.connection, self.layer.file = before, None
            for each in (*self._changes, change):
                _commit(before, each)

    def _copy(self) -> sqlite3.Connection:
        copy = _in_memory()
        self.layer.connection.backup(copy)
        return copy


def _commit(database: sqlite3.Connection, change: Change) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        change(database)


def _store(indexed: IndexedFile, file_stamp: int, database: sqlite3.Connection) -> None:
    from opfinder.index.writer import IndexWriter

    writer = IndexWriter.on(database)
    known = database.execute("SELECT id FROM files WHERE path = ?", (indexed.path,)).fetchone()
    number = known[0] if known else writer.add_file(indexed.path)
    writer.set_facts(number, indexed)
    writer.set_stamp(number, file_stamp)


def _in_memory() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute("PRAGMA temp_store = MEMORY")  # the disk may be full
    return database


def _opened(file: Path, key: str, site: Path) -> sqlite3.Connection:
    """The saved cache; a new one if that is damaged, or is of another wheel or other code."""
    with suppress(sqlite3.Error, TypeError):
        if os.access(file, os.W_OK):
            database = _connect(file)
            if database.execute("SELECT value FROM settings WHERE name = 'cache_key'").fetchone()[0] == key:
                return database
            database.close()
    from opfinder.support.files import replacing_file

    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing_file(file) as unfinished:
        _created(sqlite3.connect(unfinished), key, site).close()
    return _connect(file)


def _connect(file: Path) -> sqlite3.Connection:
    database = sqlite3.connect(file, timeout=_WAIT_SECONDS, check_same_thread=False)
    database.execute("PRAGMA synchronous = OFF")  # what a power cut damages is made again
    # A journal on disk could be left behind for a newer cache of the same name.
    database.execute("PRAGMA journal_mode = MEMORY")
    return database


def _created(database: sqlite3.Connection, key: str, site: Path) -> sqlite3.Connection:
    from opfinder.index.writer import SCHEMA, IndexWriter

    database.execute("PRAGMA synchronous = OFF")
    database.executescript(SCHEMA + _SCHEMA)
    IndexWriter.on(database).record(cache_key=key, root=os.fsencode(site / "torch"))
    return database
