"""The temporary folder through which a worker reports, and what to say when it is full."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opfinder.errors import UsageError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**13


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that is removed on the way out. Turns a lack of room in it into a UsageError."""
    try:
        temporary = tempfile.TemporaryDirectory(prefix="opfinder-", ignore_cleanup_errors=True)
    except OSError as error:
        raise _unusable(error) from None
    with temporary as folder:
        try:
            yield Path(folder)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise _unusable(error) from None


def check_room(folder: Path) -> None:
    """Raises OSError if the folder's files cannot grow, since torch and a dying worker say nothing of it."""
    largest = max(filter(Path.is_file, folder.iterdir()), key=lambda file: file.stat().st_size)
    size = largest.stat().st_size
    with largest.open("ab") as file:
        file.write(bytes(_PROBE_BYTES))
    os.truncate(largest, size)


def _unusable(error: OSError) -> UsageError:
    return UsageError(
        f"the temporary folder cannot take the recording ({error.strerror}); "
        "free some space, or point TMPDIR at another folder"
    )
