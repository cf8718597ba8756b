"""Opens the zip file of a saved run, and reports damage in the user's terms."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from opfinder import __version__
from opfinder.errors import UsageError

T = TypeVar("T")

OPERATOR_MANIFEST: Final = "run.json"
SCRIPT_MANIFEST: Final = "script.json"
LARGEST_MANIFEST: Final = 64 * 2**20  # unpacked bytes
# What zipfile raises for a broken archive. RuntimeError is for encryption and unknown compressions.
ZIP_ERRORS: Final = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
_REPLAYS = {OPERATOR_MANIFEST: "an operator; leave out -f", SCRIPT_MANIFEST: "a script; add -f SCRIPT"}


class _Versioned(msgspec.Struct):
    version: int


class SavedArchive:
    """The file behind `--against`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            stream = self.path.open("rb")
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}; check --against") from None
        with stream:
            try:
                archive = zipfile.ZipFile(stream)
            except ZIP_ERRORS:
                raise self.damaged("it is not a whole zip file") from None
            yield archive

    def manifest(self, member: str, kind: type[T], newest: int) -> T:
        """Reads the member that describes the rest. `newest` is the last format that is understood."""
        with self.opened() as archive:
            if member not in archive.namelist():
                raise UsageError(self._why_no_manifest(archive))
            if archive.getinfo(member).file_size > LARGEST_MANIFEST:
                raise self.damaged(f"{member} unpacks to more than {LARGEST_MANIFEST >> 20} MiB")
            try:
                # Unlike msgspec's decoder, json takes the lone surrogates that an undecodable path leaves.
                fields = json.loads(self.read(archive, member))
            except (ValueError, RecursionError):
                raise self.damaged(f"{member} is not JSON") from None
        try:
            version = msgspec.convert(fields, _Versioned).version
            if version > newest:
                raise UsageError(
                    f"{self.path} is in format {version}, and opfinder {__version__} reads up to "
                    f"{newest}; upgrade opfinder"
                )
            return msgspec.convert(fields, kind)
        except msgspec.ValidationError as error:
            raise self.damaged(f"in {member}: {error}") from None

    def read(self, archive: zipfile.ZipFile, member: str) -> bytes:
        try:
            with archive.open(member) as file:
                # A size that lies cannot fill the memory.
                return file.read(archive.getinfo(member).file_size + 1)
        except ZIP_ERRORS:
            raise self.damaged("a part of it cannot be unpacked") from None

    def damaged(self, reason: str) -> UsageError:
        return UsageError(
            f"{self.path} is damaged or is not a saved run ({reason}); copy it or save it again"
        )

    def _why_no_manifest(self, archive: zipfile.ZipFile) -> str:
        for member, advice in _REPLAYS.items():
            if member in archive.namelist():
                return f"{self.path} is the saved run of {advice}"
        return f"{self.path} is not a saved run; make one with `opfinder run OP --save FILE`"
