"""Puts a tree into the cache whole or not at all."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opfinder.errors import SourceError

PARTIAL = ".partial"
_ABANDONED_AFTER_SECONDS = 24 * 3600  # longer than the slowest download


@contextmanager
def staged(destination: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yields an empty folder that becomes `destination` if the block succeeds."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(destination.parent)
        with tempfile.TemporaryDirectory(PARTIAL, ".", destination.parent) as scratch:
            tree = Path(scratch, "new")
            tree.mkdir()
            yield tree
            if replace:
                with suppress(FileNotFoundError):
                    destination.rename(Path(scratch, "old"))
            try:
                tree.rename(destination)
            except OSError:
                if not destination.is_dir():  # else another process got there first, with the same files
                    raise
    except OSError as error:
        raise SourceError(
            f"cannot write to {destination.parent}: {error.strerror or error}; "
            "free some space, or point OPFINDER_CACHE at another folder"
        ) from None


def _remove_abandoned(folder: Path) -> None:
    """A process that was killed outright could not tidy up."""
    for leftover in folder.glob(f".*{PARTIAL}"):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(leftover)
