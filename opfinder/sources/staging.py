"""Puts a tree into the cache whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opfinder.errors import SourceError
from opfinder.sources.edits import reason_to_keep
from opfinder.support.files import remove_abandoned, replacing_folder

_ABANDONED_AFTER_SECONDS = 24 * 3600  # longer than the slowest download


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `destination` if the block succeeds.

    It refuses to replace a tree that may hold the user's work.
    """
    replaces = os.path.lexists(destination)
    if replaces:
        _refuse_if_edited(destination)
    try:
        remove_abandoned(destination.parent, _ABANDONED_AFTER_SECONDS)
        with replacing_folder(destination, overwrite=replaces) as folder:
            yield folder
            if replaces and os.path.lexists(destination):  # a download leaves minutes in which to edit
                _refuse_if_edited(destination)
    except OSError as error:
        raise SourceError(
            f"cannot write to {destination.parent}: {error.strerror or error}; "
            "free some space, or point OPFINDER_CACHE at another folder"
        ) from None


def _refuse_if_edited(tree: Path) -> None:
    if reason := reason_to_keep(tree):
        raise SourceError(f"replacing {tree} could lose your edits: {reason}; move that folder first")
