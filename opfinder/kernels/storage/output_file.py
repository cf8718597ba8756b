"""Writes a file whole or not at all."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from opfinder.errors import UsageError
from opfinder.kernels.inputs.files import split_key


def check_outputs(outputs: Mapping[str, Path | None], read: Iterable[str | os.PathLike[str] | None]) -> None:
    """Fails before the work is done, not after, and keeps one file of a run from replacing another."""
    taken = {os.path.realpath(split_key(os.fspath(file))[0]) for file in read if file}
    for flag, path in outputs.items():
        if path is not None:
            if os.path.realpath(path) in taken:
                raise UsageError(f"this run already uses {path}; give {flag} another path")
            taken.add(os.path.realpath(path))
            try:
                _check_writable(path, flag)
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}; give {flag} another path") from None


def _check_writable(path: Path, flag: str) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file; give {flag} the name of a file")
    if not path.parent.is_dir():
        raise UsageError(f"the folder {path.parent} does not exist; create it, or give {flag} another path")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write in {path.parent}; give {flag} another path")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """An older file stays until the new one is complete and on disk."""
    final = path.resolve()  # through a symbolic link, not over it
    partial = final.with_name(f".opfinder-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(final)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; try another path") from None
    finally:
        with suppress(OSError):
            partial.unlink()
