"""Finds the unpacked copy of a release tarball, unpacking it on first use."""

import os
from pathlib import Path

from opfinder.index.stamps import stamp
from opfinder.sources.cache import tarball_folder
from opfinder.sources.choice import is_tree


def unpacked(tarball: Path) -> Path:
    folder = tarball_folder(tarball, stamp(tarball))
    if not (root := tree_in(folder)):
        from opfinder.sources.unpack import unpack

        root = unpack(tarball, folder)
    return root.resolve()


def tree_in(folder: Path) -> Path | None:
    """The archive's top folder is kept, because its name tells the patch version."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return next(filter(is_tree, (folder, *(folder / name for name in names))), None)
