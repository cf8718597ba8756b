"""Reads one file and hands it to the indexers. Whatever goes wrong becomes a problem of that file."""

import hashlib
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opfinder.errors import SourceError
from opfinder.index.store import FACT_BITS, name_hash
from opfinder.indexers import registry
from opfinder.indexers.extraction import HeaderMacros

_MOST_NULS_ONE_IN = 100  # fewer are stray characters in a text
MAX_FILE_BYTES = 8 * 2**20  # PyTorch's largest source file has under 2 MB


class FileContent(NamedTuple):
    """A file as it was read."""

    text: str
    digest: bytes  # the git blob id, with line ends as git stores them; empty if the file was skipped
    problems: list[str]


class IndexedFile(NamedTuple):
    """What the index stores for one file."""

    path: str
    digest: bytes
    rows: list[tuple[str, str]]
    mentions: bytes  # an array of name hashes
    problems: list[str]

    @classmethod
    def skipped(cls, path: str, digest: bytes, problems: list[str]) -> "IndexedFile":
        return cls(path=path, digest=digest, rows=[], mentions=b"", problems=problems)


def read(root: Path, path: str) -> FileContent:
    try:
        with open(root / path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return FileContent("", b"", [f"cannot be read: {error.strerror}"])
    if len(data) > MAX_FILE_BYTES:
        return FileContent("", b"", [f"skipped: larger than the limit of {MAX_FILE_BYTES >> 20} MB"])
    if data.count(0) > len(data) // _MOST_NULS_ONE_IN:
        return FileContent("", b"", ["skipped: binary or UTF-16; save it as UTF-8"])
    data = data.replace(b"\r\n", b"\n")
    digest = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).digest()
    # A stray byte is nearly always in a comment, and replacing it moves no line.
    return FileContent(data.decode("utf-8-sig", "replace").replace("\0", " "), digest, [])


def read_macros(path: str, text: str) -> tuple[dict[str, str], list[str]]:
    """The macros that a file defines for others, and the problems in reading them."""
    try:
        return registry.macros_of_header(path, text), []
    except Exception as error:
        return {}, [_failure(error)]


def index_one(root: Path, path: str, macros: HeaderMacros) -> IndexedFile:
    return index_file_at(root / path, path, macros)


def index_file_at(file: Path, path: str, macros: HeaderMacros) -> IndexedFile:
    """The facts of the file that is known as `path`, or else the reason why it was skipped."""
    text, digest, problems = read(file.parent, file.name)
    if not digest:
        return IndexedFile.skipped(path, digest, problems)
    try:
        found = registry.index_file(path, text, macros)
    except (ImportError, MemoryError) as error:  # no fault of this file, so the cache must not remember it
        raise SourceError(
            f"cannot index {path}: {error!r}; check free memory, or reinstall opfinder"
        ) from None
    except Exception as error:
        return IndexedFile.skipped(path, digest, [_failure(error)])
    if len(found.rows) >= 2**FACT_BITS:
        return IndexedFile.skipped(path, digest, [f"skipped: more than {2**FACT_BITS:,} definitions"])
    return IndexedFile(
        path=path,
        digest=digest,
        rows=found.rows,
        mentions=packed_mentions(found.mentions),
        problems=found.problems,
    )


def packed_mentions(names: Iterable[str]) -> bytes:
    return array("i", sorted(set(map(name_hash, names)))).tobytes()


def _failure(error: Exception) -> str:
    return f"skipped: the indexer failed with {type(error).__name__}: {str(error)[:200]}"
