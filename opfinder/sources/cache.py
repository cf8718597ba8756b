"""Where things live in the cache. Nothing here touches the disk."""

import os
import re
import sys
import zlib
from pathlib import Path

INDEXES, FETCHED, TARBALLS = "indexes", "fetched", "tarballs"


def cache_folder() -> Path:
    """The platform's cache folder for us. No library finds it, since its import would slow every query."""
    if chosen := os.environ.get("OPFINDER_CACHE"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    if sys.platform == "win32":
        home = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        home = "~/Library/Caches"
    else:
        chosen = os.environ.get("XDG_CACHE_HOME", "")
        # The XDG standard calls a relative path invalid.
        home = chosen if os.path.isabs(chosen) else "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(home)), "opfinder")


def index_file(root: Path, beside: Path | None = None) -> Path:
    """An extension has one index for each tree that it is used `beside`, since it uses that tree's macros."""
    return cache_folder() / INDEXES / f"{_entry_name(root, beside)}.sqlite"


def history_file(root: Path) -> Path:
    return index_file(root).with_suffix(".json")


def fetched_folder(name: str) -> Path:
    return cache_folder() / FETCHED / name.replace("/", "-")


def tarball_folder(tarball: Path, stamp: object) -> Path:
    return cache_folder() / TARBALLS / _entry_name(tarball, stamp)


def _entry_name(path: Path, variant: object) -> str:
    identity = ascii((str(path), str(variant))).encode()
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", path.name)[:40].strip(".-") or "tree"
    return f"{readable}-{zlib.crc32(identity):08x}{zlib.adler32(identity):08x}"
