"""Whether a folder is a PyTorch source tree, and which version it says that it is."""

import os
import re
from pathlib import Path

from opfinder.indexers.corpus import OPERATOR_TABLE
from opfinder.sources.versions import UNKNOWN, Version, series


def is_tree(folder: Path) -> bool:
    return os.path.isfile(folder / OPERATOR_TABLE)


def tree_version(root: Path, name: str) -> Version:
    """The version of a tree that has no release tag. `name` is that of its folder."""
    try:
        with open(root / "version.txt", encoding="utf-8-sig", errors="replace") as file:
            stated = re.match(r"(\d+\.\d+\.\d+)[\w.+]*", file.read(64).strip())
    except OSError:
        stated = None
    if not stated:
        return Version(UNKNOWN, False, "the tree has no readable version.txt")
    named = re.search(r"(?<![\d.])\d+\.\d+\.\d+(?!\d)", name)
    if named and named[0] != stated[1] and series(named[0]) == series(stated[1]):
        return Version(named[0], False, f"the folder is named {name}; version.txt says {stated[0]}")
    return Version(stated[1], False, f"version.txt says {stated[0]}, as in many commits of that series")
