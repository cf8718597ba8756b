"""Brings an index up to date: first the macros of headers, then the facts of every affected file."""

import os
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from opfinder.index.listing import Listing
from opfinder.index.reading import IndexedFile, index_one, read, read_macros
from opfinder.index.stamps import size_in, summary
from opfinder.index.store import Layer
from opfinder.index.writer import IndexWriter, StoredMacros

_WORKERS_PAY_FROM_BYTES = 2**20  # below this, starting processes costs more than it saves


class _Changes(NamedTuple):
    """What the first pass finds."""

    is_first_build: bool
    ids: dict[str, int]  # of every file
    digests: dict[str, bytes]  # of every file, as this pass saw it
    files: dict[str, list[str]]  # each new or edited file, and the problems met in reading its macros
    macros: set[str]  # the names of those that were added, changed or removed


def refresh(
    writer: IndexWriter,
    root: Path,
    listing: Listing,
    macros_from: Layer | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Makes the writer's layer match the listing. An extension uses the macros of `macros_from`."""
    changes = _update_files_and_macros(writer, root, listing)
    affected = set(changes.files)
    if not changes.is_first_build:
        affected |= writer.files_mentioning(changes.macros)
    settled = not listing.unsettled
    macros = StoredMacros([macros_from, writer.layer] if macros_from else [writer.layer])
    sizes = {path: size_in(listing.files[path]) for path in affected}
    with closing(_index_files(root, sizes, macros)) as results:
        for done, indexed in enumerate(results, 1):
            indexed.problems.extend(changes.files.get(indexed.path, ()))
            if indexed.digest and indexed.digest != changes.digests[indexed.path]:
                # Edited between the passes, so its macros may be old: have the next query read it again.
                indexed = indexed._replace(digest=b"")
                settled = False
                writer.set_stamp(changes.ids[indexed.path], None)
            writer.set_facts(changes.ids[indexed.path], indexed)
            if progress:
                progress(done, len(sizes))

    writer.set_listing_problems(listing.problems)
    if changes.macros or changes.is_first_build:
        writer.record(macros=zlib.crc32(repr(StoredMacros([writer.layer]).loaded()).encode()))
    writer.record(
        watched=b"\0".join(map(os.fsencode, listing.watched)),
        summary=summary(listing.watched.values()) if settled else None,
    )


def _update_files_and_macros(writer: IndexWriter, root: Path, listing: Listing) -> _Changes:
    known = writer.known_files()
    ids = {path: file.id for path, file in known.items()}
    digests = {path: file.digest for path, file in known.items()}
    changes = _Changes(is_first_build=not known, ids=ids, digests=digests, files={}, macros=set())
    for path in known.keys() - listing.files.keys():
        changes.macros.update(writer.set_macros(ids[path], {}))
        writer.remove_file(ids[path])
    for path, stamp in sorted(listing.files.items()):
        if path not in known:
            ids[path] = writer.add_file(path)
        elif known[path].stamp == hash(stamp):
            continue
        writer.set_stamp(ids[path], None if path in listing.unsettled else hash(stamp))
        text, digest, _ = read(root, path)
        if not digest or digest != digests.get(path):  # a file that was only touched keeps its facts
            digests[path] = digest
            macros, problems = read_macros(path, text)
            changes.files[path] = problems
            changes.macros.update(writer.set_macros(ids[path], macros))
    return changes


def _index_files(
    root: Path, sizes: dict[str, int], macros: StoredMacros
) -> Generator[IndexedFile, None, None]:
    paths = sorted(sizes, key=lambda path: (-sizes[path], path))  # the long jobs must not come last
    if len(paths) > 1 and sum(sizes.values()) >= _WORKERS_PAY_FROM_BYTES:
        from opfinder.index.pool import index_in_workers

        yield from index_in_workers(root, paths, macros.loaded())
    else:
        yield from (index_one(root, path, macros) for path in paths)
