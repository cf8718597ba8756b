"""Brings a draft up to date: first the macros that headers lend, then the facts of every affected file."""

import os
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path

from opfinder.index.listing import Listing
from opfinder.index.reading import Indexed, index_one, lent_macros, read
from opfinder.index.stamps import summary
from opfinder.index.store import Layer
from opfinder.index.writer import Draft, StoredMacros

_WORKERS_PAY_FROM_BYTES = 2**20  # below this, starting processes costs more than it saves


def refresh(
    draft: Draft,
    root: Path,
    listing: Listing,
    lender: Layer | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """`lender` is the PyTorch tree whose macros an extension uses."""
    known = draft.known_files()
    ids = {path: file.id for path, file in known.items()}
    digests = {path: file.digest for path, file in known.items()}
    changed: dict[str, list[str]] = {}  # path -> the problems met in the first pass
    changed_macros: set[str] = set()

    for path in known.keys() - listing.files.keys():
        changed_macros |= draft.set_macros(ids[path], {})
        draft.remove_file(ids[path])
    for path, stamp in sorted(listing.files.items()):
        if path in known and known[path].stamp == hash(stamp):
            continue
        if path not in known:
            ids[path] = draft.add_file(path)
        draft.set_stamp(ids[path], None if path in listing.unsettled else hash(stamp))
        text, digest, _ = read(root, path)
        if not digest or digest != digests.get(path):  # a file that was only touched keeps its facts
            digests[path] = digest
            macros, changed[path] = lent_macros(path, text)
            changed_macros |= draft.set_macros(ids[path], macros)

    affected = changed.keys() | (draft.files_mentioning(changed_macros) if known else ())
    settled = not listing.unsettled
    macro_table = StoredMacros([lender, draft.layer] if lender else [draft.layer])
    sizes = {path: listing.files[path][2] for path in affected}
    with closing(_index_files(root, sizes, macro_table)) as results:
        for done, indexed in enumerate(results, 1):
            indexed.problems.extend(changed.get(indexed.path, ()))
            if indexed.digest and indexed.digest != digests[indexed.path]:
                # Edited between the passes, so its macros may be old: have the next query read it again.
                indexed, settled = indexed._replace(digest=b""), False
                draft.set_stamp(ids[indexed.path], None)
            draft.set_facts(ids[indexed.path], indexed)
            if progress:
                progress(done, len(sizes))

    draft.set_listing_problems(listing.problems)
    if changed_macros or not known:
        draft.record(macros=zlib.crc32(repr(StoredMacros([draft.layer]).loaded()).encode()))
    draft.record(
        watched=b"\0".join(map(os.fsencode, listing.watched)),
        summary=summary(listing.watched.values()) if settled else None,
    )


def _index_files(root: Path, sizes: dict[str, int], macros: StoredMacros) -> Generator[Indexed, None, None]:
    paths = sorted(sizes, key=lambda path: (-sizes[path], path))  # the long jobs must not come last
    if len(paths) > 1 and sum(sizes.values()) >= _WORKERS_PAY_FROM_BYTES:
        from opfinder.index.pool import index_in_workers

        yield from index_in_workers(root, paths, macros.loaded())
    else:
        yield from (index_one(root, path, macros) for path in paths)
