"""Reads the sections, symbols and relocations of a 64-bit ELF library.

PyTorch's has half a million symbols, for which pyelftools needs a minute. gdb's own Python loads this module
too, where no library can be had.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO, Final, NamedTuple

OBJECT, FUNCTION, FILE = 1, 2, 4  # the types of symbol
TYPE_BITS: Final = 0xF
X86_64: Final = 62

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian


class Section(NamedTuple):
    address: int
    offset: int
    size: int


class ElfFile:
    """An open library. One of another format has no sections. A damaged one raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.machine = 0
        self.sections: dict[str, Section] = {}
        if file.read(len(_MAGIC)) != _MAGIC:
            return
        self.machine, table, count, names_at = struct.unpack("<18xH20xQ12xHH", read_at(self._file, 0, 64))
        headers = list(struct.iter_unpack("<I12xQQQ24x", read_at(self._file, table, count * 64)))
        names = read_at(self._file, *headers[names_at][2:]) if names_at < count else b""
        self.sections = {name_at(names, name): Section(*place) for name, *place in headers}

    def section(self, name: str) -> bytes:
        """Empty if there is none."""
        found = self.sections.get(name)
        return read_at(self._file, found.offset, found.size) if found else b""

    def symbols(self, table: str = ".symtab") -> Iterator[tuple[int, int, int, int, int]]:
        """The offset of each symbol's name, and its type and binding, section, address and size."""
        return struct.iter_unpack("<IBxHQQ", self.section(table))

    def relocations(self, table: str) -> Iterator[tuple[int, int, int]]:
        """The address that each fills in, the index of its dynamic symbol, and its addend."""
        return struct.iter_unpack("<Q4xIq", self.section(table))


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    if offset + size > file.seek(0, 2):
        raise ValueError("it is cut short")
    file.seek(offset)
    return file.read(size)


def name_at(names: bytes, offset: int) -> str:
    return names[offset : names.index(b"\0", offset)].decode("ascii", "replace")
