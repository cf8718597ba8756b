"""The graph as it was before a change. Only there do deleted functions and entries have callers."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

from opfinder.errors import SourceError
from opfinder.index.reading import index_file_at, read, read_macros
from opfinder.index.store import Index
from opfinder.index.writer import IndexWriter, StoredMacros
from opfinder.resolve.linking.graph import Graph
from opfinder.workspace.snapshot import Workspace


def graph_before(workspace: Workspace, old_texts: Mapping[str, bytes]) -> Graph:
    """The graph of a copy of the index, in memory, in which these files have their old text."""
    tree, *extensions = workspace.index.layers
    writer = IndexWriter(tree)
    known = writer.known_files()
    ids = {path: known[path].id if path in known else writer.add_file(path) for path in old_texts}
    try:
        with tempfile.TemporaryDirectory() as folder:
            files = {path: Path(folder, str(ids[path])) for path in old_texts}
            for path, file in files.items():
                file.write_bytes(old_texts[path])
                writer.set_macros(ids[path], read_macros(path, read(file.parent, file.name).text)[0])
            macros = StoredMacros([writer.layer])
            for path, file in files.items():
                writer.set_facts(ids[path], index_file_at(file, path, macros))
    except OSError as error:
        raise SourceError(f"cannot write a temporary file: {error.strerror}; free some space") from None
    return Graph(Index([writer.layer, *extensions]), workspace.built)
