"""Copies the indexed folders out of a release tarball, which may be damaged or hostile, on first use."""

import lzma
import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opfinder.errors import SourceError
from opfinder.index.reading import MAX_FILE_BYTES
from opfinder.index.stamps import stamp
from opfinder.indexers import corpus
from opfinder.sources.cache import tarball_folder
from opfinder.sources.origin import remember_origin
from opfinder.sources.staging import staged
from opfinder.sources.tree import is_tree

# A full release with its submodules has about 100,000 members and unpacks to under 2 GB.
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_MEMBERS = 500_000
MAX_KEPT_BYTES = 2**30
_MAX_HEADER_BYTES = 2**20


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It runs once a header is known, and before its data is read."""
        if not self.isreg() and self.size > _MAX_HEADER_BYTES:  # tarfile would read it into memory
            raise SourceError("a header of the tarball is over the limit of 1 MB; get another copy")
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        return member


def unpacked(tarball: Path) -> Path:
    """The root of the tarball's tree in the cache."""
    folder = tarball_folder(tarball, stamp(tarball))
    return (_tree_in(folder) or unpack(tarball, folder)).resolve()


def _tree_in(folder: Path) -> Path | None:
    """The tree at or just below `folder`. The archive's top folder is kept: its name tells the version."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return next(filter(is_tree, (folder, *(folder / name for name in names))), None)


def unpack(tarball: Path, destination: Path) -> Path:
    """Returns the root of the tree. Only regular files are written, so no link can lead outside."""
    with staged(destination) as folder:
        kept = 0
        for parts, data in _wanted_files(tarball):
            kept += len(data)
            if kept > MAX_KEPT_BYTES:
                raise _too_large(tarball, f"{MAX_KEPT_BYTES >> 30} GB of source files")
            file = folder.joinpath(*parts)
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                raise SourceError(f"{tarball} has {'/'.join(parts)} as both file and folder") from None
        if not (root := _tree_in(folder)):
            raise SourceError(
                f"{tarball} is not a PyTorch source tarball: it has no {corpus.OPERATOR_TABLE}; "
                "try: opfinder fetch"
            )
        remember_origin(folder, tarball)
        return destination / root.relative_to(folder)


def _wanted_files(tarball: Path) -> Iterator[tuple[list[str], bytes]]:
    with _reading(tarball) as archive:
        for count, member in enumerate(archive, 1):
            if count > MAX_MEMBERS:
                raise _too_large(tarball, f"{MAX_MEMBERS:,} members")
            if member.offset_data + member.size > MAX_UNPACKED_BYTES:
                raise _too_large(tarball, f"{MAX_UNPACKED_BYTES >> 30} GB unpacked")
            parts = [part for part in member.name.split("/") if part not in ("", ".")]
            if member.name.startswith("/") or ".." in member.name.replace("\\", "/").split("/"):
                raise SourceError(f"{tarball} is unsafe: {member.name} leads outside it; get another copy")
            # Backslashes and drive letters are separators on Windows.
            if (
                member.isreg()
                and not set(member.name) & set("\\:")
                and (_wanted(parts) or _wanted(parts[1:]))
            ):
                content = archive.extractfile(member)
                assert content
                yield parts, content.read(MAX_FILE_BYTES + 1)  # enough for the index to report its size


def _wanted(parts: list[str]) -> bool:
    path = "/".join(parts)
    return path == "version.txt" or path.startswith(tuple(f"{folder}/" for folder in corpus.FOLDERS))


@contextmanager
def _reading(tarball: Path) -> Iterator[tarfile.TarFile]:
    try:
        if tarball.stat().st_size > MAX_UNPACKED_BYTES:
            raise _too_large(tarball, f"{MAX_UNPACKED_BYTES >> 30} GB")
        archive = tarfile.open(tarball, tarinfo=_Member)  # noqa: SIM115  (closed below)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        raise SourceError(
            f"{tarball} is not a tarball; name a .tar, .tar.gz, .tar.bz2 or .tar.xz file, or a folder"
        ) from None
    except OSError as error:
        raise SourceError(f"cannot read {tarball}: {error.strerror or error}") from None
    try:
        with archive:
            yield archive
            _read_to_end(archive)
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise SourceError(f"{tarball} is damaged or cut short ({error}); download it again") from None


def _read_to_end(archive: tarfile.TarFile) -> None:
    """Detects a cut between members, which tarfile takes for the end, and has the checksum verified."""
    assert archive.fileobj
    if len(archive.fileobj.read(_MAX_HEADER_BYTES)) < tarfile.BLOCKSIZE:
        raise EOFError("no end marker")


def _too_large(tarball: Path, limit: str) -> SourceError:
    return SourceError(f"{tarball} is over the limit of {limit}; unpack it yourself and name the folder")
