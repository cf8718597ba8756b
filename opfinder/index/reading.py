"""Reads one file and hands it to the indexers. Whatever goes wrong becomes a problem of that file."""

import hashlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from opfinder.errors import SourceError
from opfinder.index.store import FACT_BITS, name_hash

MAX_FILE_BYTES = 8 * 2**20  # PyTorch's largest source file has under 2 MB

Macros = Mapping[str, Sequence[tuple[str, str]]]  # name -> (path, payload) of each definition


class Content(NamedTuple):
    text: str
    digest: bytes  # the git blob id, with line ends as git stores them; empty if the file was skipped
    problems: list[str]


class Indexed(NamedTuple):
    path: str
    digest: bytes
    rows: list[tuple[str, str]]
    mentions: bytes  # an array of name hashes
    problems: list[str]


def read(root: Path, path: str) -> Content:
    try:
        with open(root / path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return Content("", b"", [f"cannot be read: {error.strerror}"])
    if len(data) > MAX_FILE_BYTES:
        return Content("", b"", [f"skipped: larger than the limit of {MAX_FILE_BYTES >> 20} MB"])
    if b"\0" in data:
        return Content("", b"", ["skipped: binary or UTF-16; save it as UTF-8"])
    data = data.replace(b"\r\n", b"\n")
    digest = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).digest()
    # A stray byte is nearly always in a comment, and replacing it moves no line.
    return Content(data.decode("utf-8-sig", "replace"), digest, [])


def lent_macros(path: str, text: str) -> tuple[dict[str, str], list[str]]:
    """The macros that a file lends to others, and its problems."""
    from opfinder.indexers.registry import macros_of_header

    try:
        return macros_of_header(path, text), []
    except Exception as error:
        return {}, [_failure(error)]


def index_one(root: Path, path: str, macros: Macros) -> Indexed:
    from opfinder.indexers.registry import index_file

    text, digest, problems = read(root, path)
    if not digest:
        return Indexed(path, digest, [], b"", problems)
    try:
        found = index_file(path, text, macros)
    except (ImportError, MemoryError) as error:  # no fault of this file, so the cache must not remember it
        raise SourceError(
            f"cannot index {path}: {error!r}; check free memory, or reinstall opfinder"
        ) from None
    except Exception as error:
        return Indexed(path, digest, [], b"", [_failure(error)])
    if len(found.rows) >> FACT_BITS:
        return Indexed(path, digest, [], b"", [f"skipped: more than {2**FACT_BITS:,} definitions"])
    return Indexed(path, digest, found.rows, packed_mentions(found.mentions), found.problems)


def packed_mentions(names: Iterable[str]) -> bytes:
    return array("i", sorted(set(map(name_hash, names)))).tobytes()


def _failure(error: Exception) -> str:
    return f"skipped: the indexer failed with {type(error).__name__}: {str(error)[:200]}"
