"""Rebuilds the bundled index: `python -m opfinder.index.bundle TREE [OUTPUT]`, with a tree of 2.6.0.

The same tree, indexers and SQLite version give the same bytes.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from opfinder.errors import OpfinderError, SourceError
from opfinder.index.listing import list_tree
from opfinder.index.refresh import refresh
from opfinder.index.store import BUNDLED, BUNDLED_VERSION
from opfinder.index.writer import REFRESH_TABLES, IndexWriter
from opfinder.support.files import replacing_file


def build_bundle(root: Path, output: Path, progress: Callable[[int, int], None] | None = None) -> None:
    version_file = root / "version.txt"
    if not version_file.is_file() or not version_file.read_text().startswith(BUNDLED_VERSION):
        raise SourceError(f"{root} is not a tree of PyTorch {BUNDLED_VERSION}; see its version.txt")
    writer = IndexWriter()
    refresh(writer, root.resolve(), list_tree(root.resolve()), progress=progress)
    database = writer.layer.connection
    for table in REFRESH_TABLES:
        database.execute(f"DROP TABLE {table}")
    # Workers finish in any order, and the order of rows is part of the bytes.
    problems = database.execute("SELECT * FROM problems ORDER BY path, rowid").fetchall()
    database.execute("DELETE FROM problems")
    database.executemany("INSERT INTO problems VALUES (?, ?, ?)", problems)
    database.execute("DELETE FROM settings")
    database.commit()
    with replacing_file(output) as partial:
        database.execute("VACUUM INTO ?", (str(partial),))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        build_bundle(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else BUNDLED)
    except OpfinderError as error:
        sys.exit(str(error))
