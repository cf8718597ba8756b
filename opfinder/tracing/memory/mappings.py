"""The memory mappings of a process, as Linux lists them."""

from pathlib import Path
from typing import NamedTuple

_OWN_MAPS = Path("/proc/self/maps")
_SHARED_MEMORY = ("/dev/zero", "/dev/shm/torch_", "/memfd:", "/SYSV")  # listed like files


class MemoryMapping(NamedTuple):
    """One line of /proc/self/maps."""

    start: int
    end: int
    read_only: bool
    file: str | None  # None for anonymous memory


def can_read_mappings() -> bool:
    return _OWN_MAPS.exists()


def own_mappings() -> list[MemoryMapping]:
    return [_parse(line) for line in _lines()]


def read_only_mappings() -> list[MemoryMapping]:
    """The mappings that a store would fault on. Skips parsing the others, for speed."""
    return [_parse(line) for line in _lines() if line[line.index(" ") + 2] != "w"]


def overlapping(mappings: list[MemoryMapping], start: int, end: int) -> MemoryMapping | None:
    """The first mapping that has a byte between these addresses."""
    return next((mapping for mapping in mappings if mapping.start < end and start < mapping.end), None)


def _lines() -> list[str]:
    return _OWN_MAPS.read_text(errors="replace").rstrip("\n").split("\n")


def _parse(line: str) -> MemoryMapping:
    addresses, permissions, _offset, _device, _inode, *named = line.split(maxsplit=5)
    start, _, end = addresses.partition("-")
    name = "".join(named)
    is_file = name.startswith("/") and not name.startswith(_SHARED_MEMORY)
    return MemoryMapping(int(start, 16), int(end, 16), "w" not in permissions, name if is_file else None)
