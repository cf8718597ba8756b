"""The memory mappings of a process, as Linux lists them."""

from pathlib import Path
from typing import NamedTuple

_OWN_MAPS = Path("/proc/self/maps")


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    file_offset: int
    path: str  # empty for anonymous memory


def can_read_mappings() -> bool:
    return _OWN_MAPS.exists()


def read_only_mappings() -> list[Mapping]:
    """The mappings of this process that a store would fault on."""
    lines = _OWN_MAPS.read_text(errors="replace").splitlines()
    return [_parse(line) for line in lines if line[line.index(" ") + 2] != "w"]


def overlapping(mappings: list[Mapping], start: int, end: int) -> Mapping | None:
    return next((mapping for mapping in mappings if mapping.start < end and start < mapping.end), None)


def _parse(line: str) -> Mapping:
    addresses, permissions, offset, _device, _inode, *path = line.split(maxsplit=5)
    start, _, end = addresses.partition("-")
    return Mapping(int(start, 16), int(end, 16), permissions, int(offset, 16), "".join(path))
