"""What a wheel's libraries prove about its C++, whose source it does not ship."""

from __future__ import annotations

import re
import sqlite3
import struct
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from opfinder.index.wheel.cache import WheelCache
from opfinder.indexers.facts import Function, Mark

CPU, CUDA, PYTHON = "libtorch_cpu.so", "libtorch_cuda.so", "libtorch_python.so"
HIP = "libtorch_hip.so"  # a ROCm build's translation of the CUDA sources
MACOS_SUFFIX = ".dylib"  # there, in place of .so
# x86 instructions that end in a relative address: a call, a jump, and the load of a global's address.
_REFERENCE = rb"(?s)(?=(?:[\xe8\xe9]|[\x48\x4c][\x8b\x8d][\x05\x0d\x15\x1d\x25\x2d\x35\x3d])(....))"
_MAY_LEAVE_NO_SYMBOL = (
    Mark.LOCAL | Mark.INLINE | Mark.METHOD | Mark.CLASS | Mark.JITERATOR | Mark.GLOBAL | Mark.OTHER_BUILD
)
COMPILED = (".cpp", ".cu", ".mm")
_HALVES = Mark.IMPL | Mark.META
_KINDS_OF_KERNEL = r"sparse|quantized|nested|mkldnn|mkl|xnnpack|transformers|cudnn|miopen"


class Symbol(NamedTuple):
    """A function in a library."""

    name: str
    library: str
    scope: str
    marks: int
    object: str  # the name of its source file; empty if that is not known
    offset: int
    address: int
    size: int


class Binary:
    """Reads each library on first use. `known_paths` gives the bundled files that have a name."""

    def __init__(self, folder: Path, store: WheelCache, known_paths: Callable[[str], Sequence[str]]) -> None:
        self.problems: list[tuple[str, str]] = []
        self._folder = folder
        self._store = store
        self._known_paths = known_paths
        self.symbols = cache(self._symbols)
        self.has_symbols = cache(self._has_symbols)

    @cached_property
    def has_mps(self) -> bool:
        """Whether this is a wheel for macOS, with symbols."""
        return self._file(CPU).suffix == MACOS_SUFFIX and self.has_symbols(CPU)

    def read_ahead(self) -> None:
        for library in (CPU, CUDA, PYTHON):
            if self.has_symbols(library):
                self._read(library, "paths")

    def of_function(self, path: str, function: Function) -> list[Symbol] | None:
        """The symbols that may be a bundled function's; None if this wheel's build cannot tell."""
        library = library_of(path) if self.has_mps or not path.endswith(".mm") else None
        if library == CUDA and self.has_symbols(HIP):
            # The translation renames files and functions and leaves some out, so a lack proves nothing.
            return [one for one in self._namesakes(function, HIP) if is_in(one, path)] or None
        return self._namesakes(function, library) if library and self.has_symbols(library) else None

    def _namesakes(self, function: Function, library: str) -> list[Symbol]:
        return [
            one
            for one in self.symbols(function.name, library)
            if one.marks & _HALVES == function.marks & _HALVES and _is_same_namespace(one, function)
        ]

    def is_gone(self, path: str, function: Function) -> bool:
        """Whether a function that would have left a symbol has none."""
        is_native = function.scope == "at::native" and path.startswith("aten/src/ATen/native/")
        return (
            is_native and not function.marks & _MAY_LEAVE_NO_SYMBOL and self.of_function(path, function) == []
        )

    def new_path(self, path: str, function: Function) -> str | None:
        """The file that a bundled function has moved to."""
        symbols = self.of_function(path, function)
        if not symbols or function.marks & _MAY_LEAVE_NO_SYMBOL or any(is_in(one, path) for one in symbols):
            return None
        elsewhere = [one for one in symbols if one.object.endswith(COMPILED) and not one.marks & Mark.LOCAL]
        return self.path_of(elsewhere[0].object, elsewhere[0].library, function.name) if elsewhere else None

    def path_of(self, source: str, library: str, function: str) -> str | None:
        """The path of an object's source. The library and the function's name tell namesakes apart."""
        self._read(library, "paths")
        name = source.rpartition("/")[2]
        named = self._store.layer.select("SELECT path FROM named_files WHERE name = :name", name=name)
        paths = [
            path
            for path in (*(path for (path,) in named), *self._known_paths(name))
            if library_of(path) == library and ("/cpu/" in path or not source.startswith("cpu/"))
        ]

        def unlikeness(path: str) -> tuple[int, ...]:
            kinds = re.findall(_KINDS_OF_KERNEL, path)
            fits = [kind for kind in kinds if kind in function.lower()]
            return not path.startswith("aten/"), -len(fits), len(kinds), path.count("/")

        return min(paths, key=unlikeness, default=name or None)

    def stub_kernels(self, stub: str, device: str = "cpu") -> list[tuple[str, str]]:
        """The name and the object of a stub's CPU or MPS kernel. The linker merges identical functions."""
        sql = "SELECT kernel, object FROM stubs WHERE stub = :stub AND device = :device"
        return self._store.layer.select(sql, stub=stub, device=device) if self.has_symbols(CPU) else []

    def lacks_mps_registration(self, operator: str) -> bool:
        """Whether the library is known not to register `linalg_svd.U`, or the like, for MPS by hand."""
        names = self._store.layer.select("SELECT name FROM mps_registered") if self.has_mps else []
        return bool(names) and (operator,) not in names

    def calls(self, symbol: Symbol) -> list[str]:
        """The operators, stubs and exported functions that a function's machine code refers to, in order."""
        try:
            with open(library := self._file(symbol.library), "rb") as file:
                file.seek(symbol.offset)
                code = file.read(symbol.size)
        except OSError:
            return []
        if library.suffix == MACOS_SUFFIX:
            from opfinder.aten.arm64 import references

            addresses = [one.address for one in references(code, symbol.address)]
        else:
            found = re.finditer(_REFERENCE, code)
            addresses = [symbol.address + one.end(1) + struct.unpack("<i", one[1])[0] for one in found]
        listed = ",".join(map(str, addresses))
        sql = f"SELECT address, name FROM targets WHERE library = :library AND address IN ({listed})"
        names = dict(self._store.layer.select(sql, library=symbol.library))
        return list(dict.fromkeys(names[address] for address in addresses if address in names))

    def _file(self, library: str) -> Path:
        on_macos = (self._folder / library).with_suffix(MACOS_SUFFIX)
        return on_macos if on_macos.is_file() else self._folder / library

    def _has_symbols(self, library: str) -> bool:
        self._read(library, "symbols")
        return bool(
            self._store.layer.select("SELECT 1 FROM done WHERE job = :job", job=f"has symbols {library}")
        )

    def _symbols(self, name: str, library: str) -> list[Symbol]:
        sql = "SELECT * FROM symbols WHERE name = :name AND library = :library"
        rows = self._store.layer.select(sql, name=name, library=library) if self.has_symbols(library) else []
        return list(map(Symbol._make, rows))

    def _read(self, library: str, part: str) -> None:
        try:
            self._store.once(f"{part} {library}", partial(self._fill, library, part))
        except (OSError, ValueError, LookupError, struct.error) as error:
            self.problems.append(
                (
                    f"torch/lib/{self._file(library).name}",
                    f"its symbols cannot be read ({error}); reinstall torch",
                )
            )

    def _fill(self, library: str, part: str, database: sqlite3.Connection) -> None:
        from opfinder.index.wheel.libraries import read_source_paths, read_symbols
        from opfinder.index.wheel.macos import read_library

        if (file := self._file(library)).suffix == MACOS_SUFFIX:
            if part == "symbols":  # which needs the paths, so it stores them too
                read_library(file, library, database)
        elif file.is_file():
            (read_symbols if part == "symbols" else read_source_paths)(file, database)
        if (
            part == "symbols"
            and database.execute("SELECT 1 FROM symbols WHERE library = ?", (library,)).fetchone()
        ):
            database.execute("INSERT INTO done VALUES (?)", (f"has symbols {library}",))


def _is_same_namespace(symbol: Symbol, function: Function) -> bool:
    """`at::detail::empty_cpu` is not `at::native::empty_cpu`. Inner namespaces are often left out."""
    outer = zip(symbol.scope.split("::")[:2], function.scope.split("::"), strict=False)
    return all(ours == theirs or not theirs for ours, theirs in outer)


def library_of(path: str) -> str | None:
    """The library that a source file is built into, if its symbols are read."""
    if path.endswith(".mm") and path.startswith("aten/"):
        return CPU
    if not path.endswith((".cpp", ".cu")) or re.search(r"/(?:mps|xpu|linalg|templates)/", path):
        return None
    if path.endswith(".cu") or re.search(r"^aten/.*/(?:cuda|cudnn|miopen)/|NCCL", path):
        return CUDA
    return PYTHON if re.search(r"^torch/csrc/(?:\w+\.|cuda/|utils/|.*(?:python_\w+|init)\.)", path) else CPU


def is_in(symbol: Symbol, path: str) -> bool:
    """Whether a symbol may be from a file."""
    stem = symbol.object.rpartition("/")[2].partition(".")[0]
    return not stem or stem == path.rpartition("/")[2].partition(".")[0]
