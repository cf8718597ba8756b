"""The write side of the index: a copy in memory, which nobody else can see until it is saved whole."""

import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opfinder.index.reading import IndexedFile
from opfinder.index.store import FACT_BITS, Layer, name_hash

SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE files (id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, digest BLOB NOT NULL);
CREATE TABLE facts (id INTEGER PRIMARY KEY, key TEXT NOT NULL, payload TEXT NOT NULL);
CREATE INDEX facts_by_key ON facts (key);
CREATE TABLE mentions (name INTEGER, file INTEGER, PRIMARY KEY (name, file)) WITHOUT ROWID;
CREATE TABLE problems (path TEXT NOT NULL, message TEXT NOT NULL, file INTEGER);

-- Only a refresh needs these, so the bundled index leaves them out.
CREATE TABLE stamps (file INTEGER PRIMARY KEY, stamp INTEGER);
CREATE TABLE mentions_by_file (file INTEGER PRIMARY KEY, names BLOB NOT NULL);
CREATE TABLE macros (file INTEGER, name TEXT, payload TEXT NOT NULL, PRIMARY KEY (file, name));
CREATE INDEX macros_by_name ON macros (name);
"""
REFRESH_TABLES = ("stamps", "mentions_by_file", "macros")


class KnownFile(NamedTuple):
    """A file as it was last indexed."""

    id: int
    digest: bytes
    stamp: int | None  # None where the stamp could not be trusted


class StoredMacros(Mapping[str, Sequence[tuple[str, str]]]):
    """The macros of some layers, looked up on demand: one edited file needs few of them."""

    _SELECT = "SELECT name, path, payload FROM macros CROSS JOIN files ON files.id = file"

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._found: dict[str, list[tuple[str, str]]] = {}

    def __getitem__(self, name: str) -> Sequence[tuple[str, str]]:
        if name not in self._found:
            sql = f"{self._SELECT} WHERE name = :name ORDER BY path"
            self._found[name] = [row[1:] for layer in self._layers for row in layer.select(sql, name=name)]
        if not self._found[name]:
            raise KeyError(name)
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.loaded())

    def __len__(self) -> int:
        return len(self.loaded())

    def loaded(self) -> dict[str, list[tuple[str, str]]]:
        macros: dict[str, list[tuple[str, str]]] = {}
        for layer in self._layers:
            for name, path, payload in layer.select(f"{self._SELECT} ORDER BY path, name"):
                macros.setdefault(name, []).append((path, payload))
        return macros


class IndexWriter:
    """Builds a layer in memory, from nothing or from a copy of the previous one."""

    def __init__(self, previous: Layer | None = None) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.execute("PRAGMA temp_store = MEMORY")  # the disk may be full
        if previous:
            previous.connection.backup(self._db)
        else:
            self._db.executescript(SCHEMA)
        self._db.execute("PRAGMA journal_mode = OFF")  # after a failure the copy is dropped, not rolled back
        self.layer = Layer(self._db)

    @classmethod
    def on(cls, database: sqlite3.Connection) -> "IndexWriter":
        """A writer that changes an open database in place."""
        writer = cls.__new__(cls)
        writer._db, writer.layer = database, Layer(database)
        return writer

    def known_files(self) -> dict[str, KnownFile]:
        rows = self._db.execute("SELECT path, id, digest, stamp FROM files LEFT JOIN stamps ON file = id")
        return {row[0]: KnownFile._make(row[1:]) for row in rows}

    def add_file(self, path: str) -> int:
        cursor = self._db.execute("INSERT INTO files (path, digest) VALUES (?, x'')", (path,))
        assert cursor.lastrowid
        return cursor.lastrowid

    def remove_file(self, file: int) -> None:
        self._clear_facts(file)
        self._db.execute("DELETE FROM stamps WHERE file = ?", (file,))
        self._db.execute("DELETE FROM files WHERE id = ?", (file,))

    def set_stamp(self, file: int, stamp: int | None) -> None:
        self._db.execute("REPLACE INTO stamps VALUES (?, ?)", (file, stamp))

    def set_macros(self, file: int, macros: Mapping[str, str]) -> set[str]:
        """Returns the names whose definition was added, changed or removed."""
        old = set(self._db.execute("SELECT name, payload FROM macros WHERE file = ?", (file,)))
        self._db.execute("DELETE FROM macros WHERE file = ?", (file,))
        self._db.executemany(
            "INSERT INTO macros VALUES (?, ?, ?)", ((file, *pair) for pair in macros.items())
        )
        return {name for name, _ in old.symmetric_difference(macros.items())}

    def files_mentioning(self, names: Iterable[str]) -> set[str]:
        sql = "SELECT path FROM mentions CROSS JOIN files ON id = file WHERE name = ?"
        return {path for name in names for (path,) in self._db.execute(sql, (name_hash(name),))}

    def set_facts(self, file: int, indexed: IndexedFile) -> None:
        self._clear_facts(file)
        self._db.execute("UPDATE files SET digest = ? WHERE id = ?", (indexed.digest, file))
        self._db.executemany(
            "INSERT INTO facts VALUES (?, ?, ?)",
            [(id, key, payload) for id, (key, payload) in enumerate(indexed.rows, file << FACT_BITS)],
        )
        self._db.execute("INSERT INTO mentions_by_file VALUES (?, ?)", (file, indexed.mentions))
        self._db.executemany(f"INSERT INTO mentions VALUES (?, {file:d})", zip(array("i", indexed.mentions)))
        self._db.executemany(
            "INSERT INTO problems VALUES (?, ?, ?)",
            [(indexed.path, message, file) for message in dict.fromkeys(indexed.problems)],
        )

    def set_listing_problems(self, problems: Iterable[tuple[str, str]]) -> None:
        self._db.execute("DELETE FROM problems WHERE file IS NULL")
        self._db.executemany("INSERT INTO problems VALUES (?, ?, NULL)", problems)

    def record(self, **settings: object) -> None:
        self._db.executemany("REPLACE INTO settings VALUES (?, ?)", settings.items())
        self._db.commit()

    def _clear_facts(self, file: int) -> None:
        found = self._db.execute("SELECT names FROM mentions_by_file WHERE file = ?", (file,)).fetchone()
        if found is None:
            return
        self._db.executemany(
            f"DELETE FROM mentions WHERE name = ? AND file = {file:d}", zip(array("i", found[0]))
        )
        self._db.execute("DELETE FROM mentions_by_file WHERE file = ?", (file,))
        self._db.execute("DELETE FROM problems WHERE file = ?", (file,))
        self._db.execute(
            "DELETE FROM facts WHERE id >= ? AND id < ?", (file << FACT_BITS, (file + 1) << FACT_BITS)
        )
