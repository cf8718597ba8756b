"""Notes which file a tree in the cache was unpacked from, to tell when no query can use it any more."""

import os
from pathlib import Path

from opfinder.index.stamps import stamp
from opfinder.sources.cache import tarball_folder

_NOTE = ".origin"


def remember_origin(folder: Path, archive: Path) -> None:
    (folder / _NOTE).write_bytes(os.fsencode(archive))


def unpacked_at(folder: Path) -> int:
    """When unpacking ended, in nanoseconds: the note is written last. Raises `OSError` if it is gone."""
    return (folder / _NOTE).stat().st_mtime_ns


def is_orphaned(folder: Path) -> bool:
    """Whether the archive is gone or has changed. A tree without a note is unpacked again if it is needed."""
    try:
        archive = Path(os.fsdecode((folder / _NOTE).read_bytes()))
        return tarball_folder(archive, stamp(archive)) != folder
    except OSError:
        return True
