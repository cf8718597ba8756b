"""Fills the cache from a Linux library: its functions, each stub's CPU kernel, and paths of sources."""

from __future__ import annotations

import re
import sqlite3
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from opfinder.aten.elf import FILE, FUNCTION, OBJECT, TYPE_BITS, X86_64, ElfFile, Section, name_at
from opfinder.aten.mangling import qualified_name
from opfinder.aten.symbols import demangle
from opfinder.indexers.facts import Mark

_KEPT = (
    b"_ZN2at6native", b"_ZNK2at6native", b"_ZN2at4meta", b"_ZN2at4cuda", b"_ZN5torch8autograd", b"_ZN4c10d",
    b"_ZN5torch5utils",
)  # fmt: skip
_NOT_KEPT = (
    b"_ZN5torch8autograd9generated",
    b"_ZN5torch8autograd12Variable",
    b"_ZN2at6native4AVX2",
    b"_ZN2at6native6AVX512",
)
_BINDING = re.compile(rb"_ZL?\d+TH[CP]")
_STUB_SLOT = b"_ZN2at6native12DispatchStubI"
_SLOT_END = "EE7DEFAULTE"
_OPERATOR_CALL = re.compile(r"_ZN2at4_ops\d+(\w+?)4callE")
_JUMP_THROUGH_SLOT = re.compile(rb"\xff\x25(....)", re.S)
_PLT_ENTRY_BYTES = 16
_SOURCE_PATH = re.compile(rb"(?:aten/src/ATen|torch/csrc)/[\w/.-]+?\.(?:cpp|cu)(?=[\0\":])")
# The compiler names an object after a copy of the source: for a CPU level, or as nvcc's output.
_COPY = re.compile(
    r"(?P<cpu>\w+\.cpp)\.[A-Z0-9]+\.cpp|(?:tmpxft_\w+-\d+_)?(?P<cuda>\w+)\.(?:\w+\.)?cudafe1\.cpp"
)
# The compiler's own objects, which are linked last. The linker lists every hidden symbol after them.
_LAST_OBJECTS = ("crtstuff.c", "offloadstuff.c")
_IS_GLOBAL = 0xF0  # the bits of a symbol's binding


class CompiledFunction(NamedTuple):
    mangled: str
    address: int
    size: int
    object: str  # only a local symbol says which


def read_symbols(file: Path, database: sqlite3.Connection) -> None:
    """Stores nothing for a library that is stripped or of another format."""
    with open(file, "rb") as stream:
        library = ElfFile(stream)
        functions, slots, anchors = _read_table(library)
        if not functions:
            return
        functions = list(placed(functions, anchors))
        store_functions(functions, library.sections[".text"], file.name, database)
        store_stub_kernels(_stub_kernels(library, slots, functions), database)
        if library.machine == X86_64:
            targets = ((file.name, *target) for target in _call_targets(library))
            database.executemany("INSERT OR IGNORE INTO targets VALUES (?, ?, ?)", targets)


def read_source_paths(file: Path, database: sqlite3.Connection) -> None:
    """The `__FILE__` strings of a library's checks, which give an object's folder."""
    with open(file, "rb") as stream:
        paths = {path.decode() for path in _SOURCE_PATH.findall(ElfFile(stream).section(".rodata"))}
    store_source_paths(paths, database)


def store_functions(
    functions: list[CompiledFunction], text: Section, library: str, database: sqlite3.Connection
) -> None:
    database.executemany(
        "INSERT INTO symbols (name, scope, marks, object, address, size, offset, library)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        [(*_described(one), text.offset + one.address - text.address, library) for one in functions],
    )


def store_stub_kernels(
    kernels: Iterable[tuple[str, str, CompiledFunction]], database: sqlite3.Connection
) -> None:
    """Takes each stub with a device and its kernel."""
    rows = ((stub, device, demangle(kernel.mangled)[0], kernel.object) for stub, device, kernel in kernels)
    database.executemany("INSERT OR IGNORE INTO stubs VALUES (?, ?, ?, ?)", rows)


def store_source_paths(paths: Iterable[str], database: sqlite3.Connection) -> None:
    rows = ((path.rpartition("/")[2], path) for path in paths)
    database.executemany("INSERT OR IGNORE INTO named_files VALUES (?, ?)", rows)


def _read_table(library: ElfFile) -> tuple[list[CompiledFunction], dict[int, str], list[tuple[int, str]]]:
    """PyTorch's functions, each stub's slot for its kernel, and each local function's address and object."""
    names = library.section(".strtab")
    functions, slots, anchors, source = [], {}, [], ""
    for start, info, section, address, size in library.symbols():
        kind = info & TYPE_BITS
        if kind == FILE:
            source = _source_name(name_at(names, start))
        elif kind == FUNCTION and section:
            own_source = "" if info & _IS_GLOBAL else source
            if own_source:
                anchors.append((address, own_source))
            if is_kept(names, start):
                functions.append(CompiledFunction(name_at(names, start), address, size, own_source))
        elif kind == OBJECT and names.startswith(_STUB_SLOT, start):
            stub = stub_of_slot(name_at(names, start))
            if stub:
                slots[address] = stub
    return functions, slots, sorted(anchors)


def is_kept(names: bytes, start: int = 0) -> bool:
    """Whether the symbol at `start` is of a function that a trail may hold."""
    is_in_namespace = names.startswith(_KEPT, start) and not names.startswith(_NOT_KEPT, start)
    return is_in_namespace or bool(_BINDING.match(names, start))


def stub_of_slot(mangled: str) -> str | None:
    """The stub in `DispatchStub<Signature, stub>::DEFAULT`: the last name, which its length precedes."""
    if not (mangled.endswith(_SLOT_END) and mangled.encode().startswith(_STUB_SLOT)):
        return None
    head = mangled.removesuffix(_SLOT_END)
    for length in re.finditer(r"\d+", head):
        name = head[length.end() :].removesuffix("E")
        if int(length[0]) == len(name):
            return name.removesuffix("_DECLARE_DISPATCH_type")
    return None


def _source_name(written: str) -> str:
    """`Sort.cpp`, with the folder in front where the name tells it."""
    if written in _LAST_OBJECTS:
        return ""
    if copy := _COPY.fullmatch(written):
        return f"cpu/{copy['cpu']}" if copy["cpu"] else f"{copy['cuda']}.cu"
    return written


def placed(functions: list[CompiledFunction], anchors: list[tuple[int, str]]) -> Iterator[CompiledFunction]:
    """An exported function is in the object of its cold half, or else of the local ones on both its sides."""
    by_cold_half = {one.mangled.partition(".")[0]: one.object for one in functions if ".cold" in one.mangled}
    for one in functions:
        if ".cold" in one.mangled:
            continue
        source = one.object or by_cold_half.get(one.mangled, "")
        after = 0 if source else bisect_left(anchors, (one.address, ""))
        if 0 < after < len(anchors) and anchors[after - 1][1] == anchors[after][1]:
            source = anchors[after][1]
        yield one._replace(object=source)


def _described(function: CompiledFunction) -> tuple[str, str, int, str, int, int]:
    name, qualified = demangle(function.mangled)
    marks = Mark.LOCAL if "(anonymous" in qualified or f"L{len(name)}{name}" in function.mangled else 0
    if "::structured_" in qualified:
        marks |= Mark.IMPL if qualified.endswith("::impl") else Mark.META
    return name, qualified.rpartition("::")[0], marks, function.object, function.address, function.size


def by_address(functions: list[CompiledFunction]) -> dict[int, list[CompiledFunction]]:
    found: dict[int, list[CompiledFunction]] = {}
    for function in functions:
        found.setdefault(function.address, []).append(function)
    return found


def _stub_kernels(
    library: ElfFile, slots: dict[int, str], functions: list[CompiledFunction]
) -> Iterator[tuple[str, str, CompiledFunction]]:
    """The loader fills a stub's slot with the address of its kernel."""
    kernels = by_address(functions)
    exported = [address for _, _, _, address, _ in library.symbols(".dynsym")] if slots else []
    for slot, symbol, addend in library.relocations(".rela.dyn") if slots else ():
        if slot in slots:
            for kernel in kernels.get(exported[symbol] + addend, ()):
                yield slots[slot], "cpu", kernel


def _call_targets(library: ElfFile) -> Iterator[tuple[int, str]]:
    """The addresses that x86 code uses for an operator, a stub or a native function, and how C++ names it."""
    names = library.section(".dynstr")
    symbols = list(library.symbols(".dynsym"))
    called = {}
    for index, (start, _, section, address, _) in enumerate(symbols):
        if names.startswith((b"_ZN2at4_ops", b"_ZN2at6native"), start) and (
            name := called_name(name_at(names, start))
        ):
            called[index] = name
            yield from [(address, name)] if section else []
    slots = {
        slot: called[symbol]
        for table in (".rela.plt", ".rela.dyn")
        for slot, symbol, _ in library.relocations(table)
        if symbol in called
    }
    yield from slots.items()
    for table in (".plt", ".plt.sec", ".plt.got"):
        for jump in _JUMP_THROUGH_SLOT.finditer(library.section(table)):
            base = library.sections[table].address
            if name := slots.get(base + jump.end() + struct.unpack("<i", jump[1])[0]):
                entry = (
                    jump.start()
                    if table == ".plt.got"
                    else jump.start() // _PLT_ENTRY_BYTES * _PLT_ENTRY_BYTES
                )
                yield base + entry, name


def called_name(mangled: str) -> str | None:
    if mangled.startswith("_ZN2at4_ops"):
        operator = _OPERATOR_CALL.match(mangled)
        return f"at::_ops::{operator[1]}::call" if operator else None
    parts = qualified_name(mangled) if mangled.startswith("_ZN2at6native") else ()
    return parts[2] if len(parts) == 3 and parts[2].islower() else None
