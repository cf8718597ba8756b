"""Lists the files of a folder that are worth indexing."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from opfinder.errors import SourceError
from opfinder.index.stamps import ABSENT, Stamp, is_settled, stamp, stamp_of
from opfinder.indexers import corpus

MAX_FILES = 200_000  # PyTorch has a few thousand; more means that the folder is, say, a whole disk
_NOT_EXTENSION_SOURCE = {"__pycache__", "build", "dist", "node_modules", "site-packages", "third_party"}


@dataclass
class Listing:
    """The files to index, and the stamps that tell later whether the list still holds."""

    files: dict[str, Stamp] = field(default_factory=dict)  # by the path that facts carry
    watched: dict[str, Stamp] = field(default_factory=dict)  # all whose change would alter this listing
    unsettled: set[str] = field(default_factory=set)  # too fresh for their stamp to be trusted later
    problems: list[tuple[str, str]] = field(default_factory=list)

    def watch(self, path: str, seen: Stamp) -> None:
        self.watched[path] = seen
        if not is_settled(seen):
            self.unsettled.add(path)


def list_tree(root: Path) -> Listing:
    """The files of a PyTorch tree, by relative path."""
    return _walk(root, "", corpus.wanted_folder, corpus.wanted_file)


def list_extension(root: Path) -> Listing:
    """The files of an extension, by absolute path."""

    def wanted_folder(path: str) -> bool:
        name = path.rpartition("/")[2]
        return not name.startswith(".") and name not in _NOT_EXTENSION_SOURCE

    return _walk(root, root.as_posix().rstrip("/") + "/", wanted_folder, corpus.wanted_extra_file)


def _walk(
    root: Path, top: str, wanted_folder: Callable[[str], bool], wanted_file: Callable[[str], bool]
) -> Listing:
    listing = Listing()
    followed = [root]

    def leads_somewhere_new(link: str) -> bool:
        """Whether to follow a link. One back to what is listed anyway would repeat facts, or loop."""
        target = Path(os.path.realpath(link))
        if any(target.is_relative_to(seen) or seen.is_relative_to(target) for seen in followed):
            return False
        if target.is_dir():
            followed.append(target)
        return True

    pending = [top]
    while pending:
        prefix = pending.pop()
        folder = os.path.join(root, prefix)
        listing.watch(prefix or ".", stamp(folder))  # first, so that a file added meanwhile is seen next time
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            listing.problems.append((prefix or ".", f"cannot be listed: {error.strerror}"))
            continue
        for entry in entries:
            path = prefix + entry.name
            is_link = entry.is_symlink()
            is_folder = os.path.isdir(entry) if is_link else entry.is_dir()
            is_wanted = wanted_folder(path) if is_folder else wanted_file(path)
            if not is_wanted or entry.name.startswith("."):
                continue
            if not entry.name.isprintable():
                listing.problems.append((ascii(path), "skipped: its name is not printable text"))
            elif is_link and os.path.exists(entry) and not leads_somewhere_new(entry.path):
                continue
            elif is_folder:
                pending.append(path + "/")
            else:
                _add_file(listing, path, entry.path)
        if len(listing.watched) > MAX_FILES:
            raise SourceError(f"{root} holds more than {MAX_FILES:,} files; name the folder with the code")
    return listing


def _add_file(listing: Listing, path: str, file: str) -> None:
    try:
        status = os.stat(file)
    except OSError as error:
        listing.watch(path, ABSENT)
        listing.problems.append((path, f"cannot be read: {error.strerror}"))
        return
    listing.watch(path, stamp_of(status))
    if stat.S_ISREG(status.st_mode):
        listing.files[path] = stamp_of(status)
    else:  # opening a pipe would wait for ever
        listing.problems.append((path, "skipped: not a regular file"))
