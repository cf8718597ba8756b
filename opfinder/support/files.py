"""Replaces a file or a folder in one step, so that a reader sees the old one or the new one, whole."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def partial_path(folder: Path) -> Path:
    """A new, hidden name in `folder`, for something that is half written or half removed."""
    return folder / f".opfinder-{os.urandom(8).hex()}{PARTIAL_SUFFIX}"


@contextmanager
def replacing_file(destination: Path) -> Iterator[Path]:
    """Yields a path at which to create a file, which becomes `destination` if the block succeeds.

    Of two writers the last wins. Raises `OSError`, for the caller to explain.
    """
    destination = destination.resolve()  # write through a symbolic link, not over it
    partial = partial_path(destination.parent)
    try:
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(destination)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing_folder(destination: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder, which becomes `destination` if the block succeeds.

    Without `overwrite`, a folder that another process put there meanwhile stays. The parent of the
    yielded folder is scratch space. Raises `OSError`, for the caller to explain.
    """
    scratch = partial_path(destination.parent)
    new = scratch / "new"
    try:
        new.mkdir(parents=True)
        yield new
        if overwrite:
            with suppress(FileNotFoundError):
                destination.rename(scratch / "old")
        try:
            new.rename(destination)
        except OSError:
            if not destination.is_dir():
                raise
    finally:
        with suppress(OSError):
            remove_folder(scratch)


def remove_folder(folder: Path) -> None:
    """Removes a folder with all that is in it. Windows refuses read-only files, which git's packs are."""
    try:
        shutil.rmtree(folder)
    except PermissionError:
        for path in folder.rglob("*"):
            if not path.is_symlink():
                path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)


def remove_abandoned(folder: Path, older_than_seconds: float) -> None:
    """Removes what killed processes left half written. Only for folders that are ours alone."""
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime <= older_than_seconds:
                continue
            if leftover.is_dir():
                remove_folder(leftover)
            else:
                leftover.unlink()
