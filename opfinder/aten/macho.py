"""Reads the sections and symbols of a 64-bit Mach-O library, as macOS uses."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO, Final, NamedTuple

from opfinder.aten.elf import Section, name_at, read_at

ARM64: Final = 0x0100000C
_MAGIC = b"\xcf\xfa\xed\xfe"  # 64 bits, little-endian
_HEADER_BYTES, _SEGMENT_BYTES, _SECTION_BYTES, _SYMBOL_BYTES = 32, 72, 80, 16
_SYMBOL_TABLE, _SEGMENT = 0x2, 0x19  # the kinds of load command
_IS_EXPORTED, _KIND_BITS, _IN_A_SECTION = 0x01, 0xEE, 0x0E
_ADDRESS_BITS = 2**36 - 1  # the rest of a stored pointer is for the loader


class MachOSymbol(NamedTuple):
    """Something that the library defines."""

    address: int
    name: str  # as Linux spells it, without the underscore that macOS puts first
    is_exported: bool


class MachOFile:
    """An open library. One of another format has no sections. A damaged one raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._table = (0, 0, 0, 0)
        self.machine = 0
        self.sections: dict[str, Section] = {}
        if file.read(len(_MAGIC)) != _MAGIC:
            return
        self.machine, size = struct.unpack("<4xI12xI8x", read_at(file, 0, _HEADER_BYTES))
        commands = read_at(file, _HEADER_BYTES, size)
        while commands:
            kind, size = struct.unpack_from("<II", commands)
            if not size:
                raise ValueError("a load command is empty")
            if kind == _SYMBOL_TABLE:
                self._table = struct.unpack_from("<8x4I", commands)
            elif kind == _SEGMENT:
                for at in range(_SEGMENT_BYTES, size, _SECTION_BYTES):
                    name, address, length, offset = struct.unpack_from("<16s16xQQI", commands, at)
                    self.sections.setdefault(name_at(name + b"\0", 0), Section(address, offset, length))
            commands = commands[size:]

    def section(self, name: str) -> bytes:
        """Empty if there is none."""
        found = self.sections.get(name)
        return read_at(self._file, found.offset, found.size) if found else b""

    def pointer_at(self, address: int) -> int:
        """The address that a global pointer starts with; 0 if it has none."""
        data = self.sections.get("__data")
        if not data or not 0 <= address - data.address < data.size:
            return 0
        stored = read_at(self._file, data.offset + address - data.address, 8)
        return int.from_bytes(stored, "little") & _ADDRESS_BITS

    def symbols(self) -> Iterator[MachOSymbol]:
        table_at, count, names_at, names_size = self._table
        names = read_at(self._file, names_at, names_size)
        table = read_at(self._file, table_at, count * _SYMBOL_BYTES)
        for start, flags, address in struct.iter_unpack("<IB3xQ", table):
            if flags & _KIND_BITS == _IN_A_SECTION and names.startswith(b"_", start):
                yield MachOSymbol(address, name_at(names, start + 1), bool(flags & _IS_EXPORTED))
