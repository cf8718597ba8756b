"""Rebuilds the bundled index from a tree of PyTorch, or moves it to another release.

The same tree, indexers and SQLite version give the same bytes.
"""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path

from opfinder.errors import OpfinderError, SourceError
from opfinder.index.listing import list_tree
from opfinder.index.refresh import refresh
from opfinder.index.store import BUNDLED, BUNDLED_VERSION
from opfinder.index.writer import REFRESH_TABLES, IndexWriter
from opfinder.support.files import replacing_file


def build_bundle(
    root: Path,
    output: Path,
    progress: Callable[[int, int], None] | None = None,
    release: str = BUNDLED_VERSION,
) -> None:
    """Writes the index, and beside it the number of the release, which version.txt gives only in part."""
    if not (number := re.fullmatch(r"(\d+\.\d+\.)\d+", release)):
        raise SourceError(f"{release} is not the number of a release; give one such as {BUNDLED_VERSION}")
    version_file = root / "version.txt"
    if not version_file.is_file() or not version_file.read_text().startswith(number[1]):
        raise SourceError(
            f"{root} is not a tree of PyTorch {release}; see its version.txt, and give --release"
        )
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
    output.with_suffix(".version").write_text(f"{release}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m opfinder.index.bundle", description=__doc__)
    parser.add_argument("tree", type=Path, metavar="TREE")
    parser.add_argument("output", type=Path, metavar="OUTPUT", nargs="?", default=BUNDLED)
    parser.add_argument(
        "--release", default=BUNDLED_VERSION, help="the tree's release (default: %(default)s)"
    )
    arguments = parser.parse_args()
    try:
        build_bundle(arguments.tree, arguments.output, release=arguments.release)
    except OpfinderError as error:
        sys.exit(str(error))
