"""Fills the cache from a macOS library: its functions, each stub's CPU and MPS kernel, and MPS's fallbacks.

Its symbols name no source files, and MPS registers its kernels as the library loads. Its code shows both.
"""

from __future__ import annotations

import re
import sqlite3
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from opfinder.aten.arm64 import Reference, references
from opfinder.aten.elf import name_at
from opfinder.aten.macho import ARM64, MachOFile
from opfinder.aten.mangling import qualified_name
from opfinder.index.wheel import libraries
from opfinder.index.wheel.libraries import CompiledFunction

_INITIALIZER = "_GLOBAL__sub_I_"  # before the name of the source file whose globals it sets up
_MPS_REGISTRATIONS = "TORCH_LIBRARY_IMPL_init_aten_MPS"
_SOURCE_PATH = re.compile(rb"\0/[^\0]*?((?:aten/src/ATen|torch/csrc)/[\w/.-]+\.(?:cpp|mm))(?=\0)")
_STUB_BYTES = 64  # a stub holds a pointer for each device
_LONGEST_READ = 20_000  # bytes of a function's code; the longer ones are loops for every dtype


def read_library(file: Path, name: str, database: sqlite3.Connection) -> None:
    """Stores its rows under `name`. Stores nothing for a library that is stripped or of another format."""
    with open(file, "rb") as stream:
        if "__text" not in (opened := MachOFile(stream)).sections:
            return
        library = _Library(opened)
        known = library.known_sources()
        kept = [one._replace(object=known.get(one.address, "")) for one in library.kept]
        functions = list(libraries.placed(kept, sorted(known.items())))
        libraries.store_functions(functions, opened.sections["__text"], name, database)
        libraries.store_source_paths(library.paths.values(), database)
        libraries.store_stub_kernels(library.stub_kernels(functions), database)
        targets = ((name, *target) for target in library.call_targets())
        database.executemany("INSERT OR IGNORE INTO targets VALUES (?, ?, ?)", targets)
        database.executemany("INSERT OR IGNORE INTO mps_registered VALUES (?)", zip(library.mps_operators()))


class _Library:
    def __init__(self, file: MachOFile) -> None:
        self._file = file
        self._text = file.sections["__text"]
        self._code = file.section("__text") if file.machine == ARM64 else b""
        self._symbols = sorted(file.symbols())
        end = self._text.address + self._text.size
        starts = sorted({symbol.address for symbol in self._symbols if symbol.address < end})
        sizes = {start: following - start for start, following in pairwise([*starts, end])}
        self._functions = [
            CompiledFunction(name, address, sizes[address], "")
            for address, name, _ in self._symbols
            if address < end
        ]
        self.kept = [one for one in self._functions if libraries.is_kept(one.mangled.encode())]
        self._strings = file.section("__cstring")
        self._strings_at = file.sections["__cstring"].address if self._strings else 0
        found = _SOURCE_PATH.finditer(b"\0" + self._strings)
        self.paths = {self._strings_at + match.start(): match[1].decode() for match in found}

    def known_sources(self) -> dict[int, str]:
        """A function's source file by its address, where a check's `__FILE__` or an initializer tells."""
        sources: dict[str, str] = {}
        for function in self.kept:
            named = (self.paths.get(one.address) for one in self._references(function, _LONGEST_READ))
            if path := next(filter(None, named), None):
                sources.setdefault(function.mangled.partition(".")[0], _object_name(path))
        found = {one.address: sources[one.mangled] for one in self.kept if one.mangled in sources}
        for initializer, source in self._initializers():
            found[initializer.address] = source
            found |= {kernel: source for _, kernel in self._registered(initializer)}
        return found

    def stub_kernels(self, functions: list[CompiledFunction]) -> Iterator[tuple[str, str, CompiledFunction]]:
        """Each stub with a device and its kernel. The linker merges identical functions."""
        by_address = libraries.by_address(functions)
        for address, name, _ in self._symbols:
            if stub := libraries.stub_of_slot(name):
                yield from ((stub, "cpu", one) for one in by_address.get(self._file.pointer_at(address), ()))
        for initializer, _ in self._initializers():
            for stub, kernel in self._registered(initializer):
                yield from ((stub, "mps", one) for one in by_address.get(kernel, ()))

    def call_targets(self) -> Iterator[tuple[int, str]]:
        """The address of each operator, stub and exported native function, and how C++ names it."""
        for address, mangled, is_exported in self._symbols if self._code else ():
            if is_exported and (name := libraries.called_name(mangled)):
                yield address, name

    def mps_operators(self) -> Iterator[str]:
        """The strings in MPS's `TORCH_LIBRARY_IMPL` blocks, which name the operators that they serve."""
        for function in self._functions:
            for address, _ in self._references(function) if _MPS_REGISTRATIONS in function.mangled else ():
                if 0 <= address - self._strings_at < len(self._strings):
                    yield name_at(self._strings, address - self._strings_at)

    def _initializers(self) -> Iterator[tuple[CompiledFunction, str]]:
        for function in self._functions:
            if function.mangled.startswith(_INITIALIZER) and function.mangled.endswith(".mm"):
                yield function, function.mangled.removeprefix(_INITIALIZER)

    def _registered(self, initializer: CompiledFunction) -> Iterator[tuple[str, int]]:
        """The stubs into which an initializer stores a function, and that function's address."""
        for kernel, slot in self._references(initializer):
            if slot and kernel - self._text.address < self._text.size:
                address, name, _ = self._symbols[bisect_left(self._symbols, (slot + 1,)) - 1]
                parts = qualified_name(name)
                if parts[:2] == ("at", "native") and slot - address < _STUB_BYTES:
                    yield parts[-1], kernel

    def _references(self, function: CompiledFunction, most: int | None = None) -> Iterator[Reference]:
        start = function.address - self._text.address
        return references(
            self._code[start : start + min(function.size, most or function.size)], function.address
        )


def _object_name(path: str) -> str:
    """`Sort.cpp`, with the folder in front for the kernels that are compiled for each CPU level."""
    folder, name = path.split("/")[-2:]
    return f"cpu/{name}" if folder == "cpu" else name
