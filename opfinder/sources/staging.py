"""Puts a tree into the cache whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opfinder.errors import SourceError
from opfinder.support.files import remove_abandoned, replacing_folder

_ABANDONED_AFTER_SECONDS = 24 * 3600  # longer than the slowest download


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `destination` if the block succeeds."""
    try:
        remove_abandoned(destination.parent, _ABANDONED_AFTER_SECONDS)
        with replacing_folder(destination, overwrite=destination.exists()) as folder:
            yield folder
    except OSError as error:
        raise SourceError(
            f"cannot write to {destination.parent}: {error.strerror or error}; "
            "free some space, or point OPFINDER_CACHE at another folder"
        ) from None
