"""Checks the files that a run will write, and writes each whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from opfinder.errors import UsageError
from opfinder.kernels.inputs.files import split_key
from opfinder.support.files import replacing_file


def check_outputs(outputs: Mapping[str, Path | None], read: Iterable[str | os.PathLike[str] | None]) -> None:
    """Refuses, before any work, a flag's path that cannot be written or that the run uses otherwise."""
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
    """Yields a stream to write to. An older file stays until the new one is complete and on disk."""
    try:
        with replacing_file(path) as partial, partial.open("xb") as stream:
            yield stream
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; try another path") from None
