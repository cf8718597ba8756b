"""Tells whether files changed without reading them. This runs before every query, so it must be fast."""

import os
import time
from collections.abc import Iterable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

# Modification time, change time and size. No program can set the change time back.
Stamp = tuple[int, int, int]
ABSENT: Stamp = (0, 0, -1)
stamp_of = attrgetter("st_mtime_ns", "st_ctime_ns", "st_size")

_SECOND = 10**9
_FINE_TICK = _SECOND // 50  # kernels advance file times every few milliseconds
_COARSE_TICK = 2 * _SECOND  # FAT, HFS+ and some network file systems


def size_in(seen: Stamp) -> int:
    return seen[2]


def stamp(path: str | Path) -> Stamp:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return ABSENT


def is_settled(seen: Stamp) -> bool:
    """False while a second edit could still fall in the same tick of the clock, and so keep the stamp."""
    now = time.time_ns()
    modified, changed, _ = seen
    nearest = min(modified, changed, key=lambda moment: abs(now - moment))
    tick = _FINE_TICK if nearest % _SECOND else _COARSE_TICK
    return abs(now - nearest) > tick


def summary(stamps: Iterable[Stamp]) -> int:
    """One number that changes when any of the stamps does."""
    return hash(tuple(stamps))  # unlike that of text, the hash of numbers is the same in every process


def current_summary(root: Path, paths: Sequence[bytes]) -> int:
    """The summary of the stamps that `paths`, relative to `root`, have now."""
    try:
        folder = os.open(root, os.O_RDONLY)  # spares the kernel a walk down to the root for each file
        try:
            return summary(map(stamp_of, map(partial(os.stat, dir_fd=folder), paths)))
        finally:
            os.close(folder)
    except (OSError, NotImplementedError):  # a file is gone, or this is Windows
        return summary(stamp(os.path.join(root, os.fsdecode(path))) for path in paths)
