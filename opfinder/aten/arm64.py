"""Finds the addresses that ARM64 code calls, loads and stores, by following five kinds of instruction.

An address is made in two steps: ADRP gives its page, and ADD its offset in the page.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

_PAGE_BITS = 12
_SAVED_REGISTERS = range(19, 29)  # a call keeps these


class Reference(NamedTuple):
    """An address that the code calls or makes. With `stored_at`, the code writes it to that other one."""

    address: int
    stored_at: int = 0


def references(code: bytes, start: int) -> Iterator[Reference]:
    """Those of a function at the address `start`, in order. Branches are not followed."""
    registers: dict[int, int] = {}
    for position, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) // 4 * 4])):
        here, target, source = start + 4 * position, word & 31, word >> 5 & 31
        if word & 0x9F000000 == 0x90000000:  # ADRP
            pages = _signed(word >> 3 & 0x1FFFFC | word >> 29 & 3, 21)
            registers[target] = (here >> _PAGE_BITS) + pages << _PAGE_BITS
        elif word >> 22 == 0x244 and source in registers:  # ADD of a constant
            registers[target] = registers[source] + (word >> 10 & 0xFFF)
            yield Reference(registers[target])
        elif word >> 22 == 0x3E4:  # STR
            if source in registers and target in registers:
                yield Reference(registers[target], registers[source] + 8 * (word >> 10 & 0xFFF))
        elif word >> 26 & 31 == 5:  # B and BL
            yield Reference(here + 4 * _signed(word & 0x3FFFFFF, 26))
            registers = {number: value for number, value in registers.items() if number in _SAVED_REGISTERS}
        else:  # most others write their first operand
            registers.pop(target, None)


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)
