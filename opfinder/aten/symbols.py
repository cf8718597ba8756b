"""Lists ATen's functions from the symbol table of an ELF library.

gdb's own Python loads this module too, so it needs only the standard library.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from opfinder.aten.elf import FUNCTION, TYPE_BITS, ElfFile, name_at
from opfinder.aten.mangling import qualified_name

LIBRARY = "libtorch_cpu.so"

_ATEN = (b"_ZN2at6native", b"_ZNK2at6native")
_BLAS = re.compile(rb"[sdcz][a-z]{2,6}_\0|cblas_\w+\0")


class Symbol(NamedTuple):
    """A function that the library defines."""

    name: str  # as the index has it: div_true_kernel, div_out
    qualified: str  # as gdb takes it: at::native::structured_div_out::impl
    address: int  # relative to where the library is loaded


def aten_functions(path: str) -> list[Symbol]:
    """ATen's and BLAS's functions in a library; none if it is stripped, or is not a 64-bit ELF file."""
    with open(path, "rb") as file:
        return list(_functions(ElfFile(file)))


def loaded_functions(pid: int) -> dict[int, set[str]]:
    """The names at each address of a running process. The linker merges identical functions."""
    names: dict[int, set[str]] = {}
    with open(f"/proc/{pid}/maps") as maps:
        first = next((line.split(maxsplit=5) for line in maps if line.endswith(f"/{LIBRARY}\n")), None)
    if first:
        base = int(first[0].partition("-")[0], 16)
        for symbol in aten_functions(first[5].rstrip("\n")):
            names.setdefault(base + symbol.address, set()).add(symbol.name)
    return names


def _functions(library: ElfFile) -> Iterator[Symbol]:
    names = library.section(".strtab")
    for start, info, section, address, _ in library.symbols():
        is_defined_function = info & TYPE_BITS == FUNCTION and section != 0
        if is_defined_function and (names.startswith(_ATEN, start) or _BLAS.match(names, start)):
            mangled = name_at(names, start)
            if ".cold" not in mangled:  # the unlikely half of a function, which is jumped to
                yield Symbol(*demangle(mangled), address)


def demangle(mangled: str) -> tuple[str, str]:
    """A function's name in the index and its qualified name, without template or call arguments."""
    parts = qualified_name(mangled)
    qualified = "::".join(parts)
    if parts[-1] in ("impl", "meta") and parts[-2:][0].startswith("structured_"):
        return parts[-2].removeprefix("structured_"), qualified
    return parts[-1], qualified
