"""The read side of the index.

A folder's index file is never changed once written, only replaced, so an open `Index` is one snapshot.
A wheel's grows in place, in transactions: see `wheel/cache.py`.
"""

from __future__ import annotations

import os
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from opfinder.errors import SourceError

if TYPE_CHECKING:
    from opfinder.index.wheel.binary import Binary

BUNDLED = Path(__file__).with_name("bundled.sqlite")
BUNDLED_VERSION = BUNDLED.with_suffix(".version").read_text().strip()  # `bundle.py` writes both files
FACT_BITS = 20  # a fact's id is its file's id, then this many bits for its place in the file

_COLUMNS = "SELECT key, path, payload"
_BY_KEY = f"{_COLUMNS} FROM facts CROSS JOIN files ON files.id = facts.id >> {FACT_BITS}"
_FACTS_OF_FILE = (
    f"CROSS JOIN facts ON facts.id >= files.id << {FACT_BITS} AND facts.id < (files.id + 1) << {FACT_BITS}"
)
_ORDER = "ORDER BY path, facts.id"
_GET = f"{_BY_KEY} WHERE key = :key {_ORDER}"
_HAS_PREFIX = "key >= :prefix AND key < :prefix || char(1114111)"


class Row(NamedTuple):
    """One stored fact."""

    key: str
    path: str
    payload: str


def name_hash(name: str) -> int:
    """The hash under which a mention is stored; signed, so that SQLite needs only four bytes."""
    return zlib.crc32(name.encode("utf-8", "replace")) - 2**31


def sqlite_uri(file: PurePath) -> str:
    """SQLite refuses a host in a URI, and takes a network path as one that starts with two slashes."""
    path = file.as_posix()
    return "file://" + quote(os.fsencode(path if path.startswith("/") else f"/{path}"), safe="/:")


class Layer:
    """The facts of one folder: a PyTorch tree, or an extension."""

    def __init__(self, connection: sqlite3.Connection, file: Path | None = None) -> None:
        self.connection = connection
        self.file = file  # None while it lives in memory
        self._paths_by_name: dict[str, list[str]] = {}
        self._changes_when_listed: int | None = None

    @classmethod
    def open(cls, file: Path) -> Layer:
        uri = f"{sqlite_uri(file.absolute())}?mode=ro&immutable=1"
        return cls(sqlite3.connect(uri, uri=True, check_same_thread=False), file)

    def select(self, sql: str, **parameters: object) -> list[Any]:
        try:
            return self.connection.execute(sql, parameters).fetchall()
        except UnicodeEncodeError:  # undecodable bytes from a command line match nothing
            return []
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from None

    def setting(self, name: str) -> Any:
        found = self.select("SELECT value FROM settings WHERE name = :name", name=name)
        return found[0][0] if found else None

    def digest(self, path: str) -> bytes | None:
        """The git blob id of the text that was indexed."""
        found = self.select("SELECT digest FROM files WHERE path = :path", path=path)
        return found[0][0] if found else None

    def paths_named(self, name: str) -> list[str]:
        """The files of this name in any folder, and in any letter case."""
        # A traceback asks once for each frame, so the files are listed only when they may have changed.
        if self._changes_when_listed != self.connection.total_changes:
            self._paths_by_name = {}
            for (path,) in self.select("SELECT path FROM files ORDER BY path"):
                self._paths_by_name.setdefault(path.rpartition("/")[2].lower(), []).append(path)
            self._changes_when_listed = self.connection.total_changes
        return self._paths_by_name.get(name.lower(), [])

    def is_empty(self) -> bool:
        return not self.select("SELECT 1 FROM files LIMIT 1")

    def close(self) -> None:
        self.connection.close()

    def _damaged(self, error: Exception) -> SourceError:
        """The error to raise. A cached file is deleted, so that the next query rebuilds it."""
        if self.file == BUNDLED:
            return SourceError(f"the bundled index is damaged ({error}); reinstall opfinder")
        with suppress(OSError):
            if self.file:
                self.file.unlink(missing_ok=True)
            return SourceError(f"the cached index was damaged ({error}); run again to rebuild it")
        return SourceError(f"the cached index is damaged ({error}); delete {self.file}")


def bundled_layer() -> Layer:
    try:
        return Layer.open(BUNDLED)
    except sqlite3.Error:
        raise SourceError("the bundled index is missing; reinstall opfinder, or pass --source") from None


class Index:
    """Facts by key. Rows come ordered by path, then as emitted; an extension's follow PyTorch's."""

    # Of an installed torch: what its libraries prove, and the index that lends it the rest.
    binary: Binary | None = None
    earlier: Index | None = None

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = tuple(layers)

    def is_borrowed(self, path: str) -> bool:
        """Whether a file's facts are from an earlier version."""
        return False

    def refresh(self, paths: Sequence[str]) -> bool:
        """Makes sure that these files' messages are the current ones. False if none could be otherwise."""
        return False

    def read_ahead(self, progress: Callable[[int, int], None] | None = None) -> None:
        """Indexes what later lookups are likely to need. Only a wheel's index is not complete already."""

    def discover(self, texts: Sequence[str], package: str = "torch") -> bool:
        """Indexes files that hold these texts and were not read so far. False if there are none."""
        return False

    def get(self, key: str) -> list[Row]:
        return self._rows(_GET, key=key)

    def keys(self, prefix: str, suffix: str = "") -> list[str]:
        ending = "AND substr(key, -length(:suffix)) = :suffix" if suffix else ""
        sql = f"SELECT DISTINCT key FROM facts WHERE {_HAS_PREFIX} {ending}"
        found = self._select(sql, prefix=prefix, suffix=suffix)
        return sorted({key for (key,) in found})

    def scan(self, prefix: str) -> list[Row]:
        """The rows whose key starts with `prefix`."""
        return self._rows(f"{_BY_KEY} WHERE {_HAS_PREFIX} {_ORDER}", prefix=prefix)

    def in_file(self, path: str) -> list[Row]:
        return self._rows(f"{_COLUMNS} FROM files {_FACTS_OF_FILE} WHERE path = :path {_ORDER}", path=path)

    def mentioning(self, name: str) -> list[Row]:
        """The rows whose payload contains `name`, from the files that mention it."""
        return self._rows(
            f"{_COLUMNS} FROM mentions CROSS JOIN files ON files.id = mentions.file {_FACTS_OF_FILE}"
            f" WHERE mentions.name = :hash AND instr(payload, :name) {_ORDER}",
            hash=name_hash(name),
            name=name,
        )

    def files_mentioning(self, name: str) -> list[str]:
        """The files that call a name, or that use it as a macro."""
        sql = "SELECT path FROM mentions CROSS JOIN files ON files.id = mentions.file WHERE name = :hash"
        return sorted(path for (path,) in self._select(sql, hash=name_hash(name)))

    def count_mentions(self, name: str) -> int:
        """The number of files that call a name."""
        found = self._select("SELECT count(*) FROM mentions WHERE name = :hash", hash=name_hash(name))
        return sum(count for (count,) in found)

    def paths(self) -> list[str]:
        return [path for (path,) in self._select("SELECT path FROM files ORDER BY path")]

    def has_file(self, path: str) -> bool:
        return bool(self._select("SELECT 1 FROM files WHERE path = :path", path=path))

    def paths_named(self, name: str) -> list[str]:
        """The files of this name in any folder, and in any letter case."""
        return [path for layer in self.layers for path in layer.paths_named(name)]

    def digest(self, path: str) -> bytes | None:
        """The git blob id of a file's text, as it was indexed."""
        return next(filter(None, (layer.digest(path) for layer in self.layers)), None)

    def problems(self) -> list[tuple[str, str]]:
        """`(path, message)` for each file that was skipped or only partly understood."""
        return self._select("SELECT path, message FROM problems ORDER BY path, rowid")

    def _select(self, sql: str, **parameters: object) -> list[Any]:
        return [found for layer in self.layers for found in layer.select(sql, **parameters)]

    def _rows(self, sql: str, **parameters: object) -> list[Row]:
        return list(map(Row._make, self._select(sql, **parameters)))
