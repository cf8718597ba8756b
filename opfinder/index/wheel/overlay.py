"""An index whose files are the wheel's where it ships them, and else the bundled ones."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial

from opfinder.index.store import Index, Layer, Row
from opfinder.index.wheel.binary import COMPILED, CPU, Binary
from opfinder.index.wheel.cache import Progress, WheelCache
from opfinder.index.wheel.layout import WheelLayout
from opfinder.indexers import facts
from opfinder.indexers.corpus import HEADERS, OPERATOR_TABLE, Depth, depth_of, wanted_file

# The files that hold nearly all the facts of a kind.
_TABLES = {
    **dict.fromkeys(
        (facts.ENTRIES.prefix, facts.AUTOGEN.prefix, facts.UNKNOWN_KEYS.prefix), (OPERATOR_TABLE,)
    ),
    **dict.fromkeys(
        (facts.DERIVATIVES.prefix, facts.BACKWARD_NODES.prefix), ("tools/autograd/derivatives.yaml",)
    ),
    facts.BINDINGS.prefix: ("tools/autograd/templates/python_variable_methods.cpp",),
    facts.OPINFOS.prefix: ("torch/testing/_internal/common_methods_invocations.py",),
    facts.RULES.prefix: (
        "aten/src/ATen/autocast_mode.h",
        "torch/_meta_registrations.py",
        *(f"torch/_decomp/{name}.py" for name in ("__init__", "decompositions")),
        *(f"torch/_refs/{name}.py" for name in ("__init__", "fft", "special/__init__", "linalg/__init__")),
        "torch/_refs/nn/functional/__init__.py",
        *(f"torch/_inductor/{name}.py" for name in ("decomposition", "lowering", "kernel/mm", "kernel/bmm")),
    ),
}
_MOST_DISCOVERED = 6
_READ_AHEAD = "read ahead"
_MPS_FALLBACKS = "aten/src/ATen/mps/MPSFallback.mm"
_GENERATED_KERNELS = "UfuncCPU"  # files that a build makes; the trail leads to their template instead


class WheelIndex(Index):
    """A file of the wheel's is indexed when a fact is asked for that it may hold.

    The bundled index says which those are, and a Python name says so itself. `discover` finds any other.
    """

    def __init__(
        self, bundled: Layer, layout: WheelLayout, store: WheelCache, extras: Sequence[Layer]
    ) -> None:
        super().__init__([bundled, *extras])
        self.earlier: Index = Index([bundled])
        self.binary: Binary = Binary(layout.site / "torch/lib", store, self.earlier.paths_named)
        self._layout = layout
        self._store = store
        self._wheel = Index([store.layer])
        self._with_own_messages: set[str] = set()  # the wheel's files when the messages were last given out

    def is_borrowed(self, path: str) -> bool:
        return not path.startswith("/") and not self._layout.file(path)

    def get(self, key: str) -> list[Row]:
        lower = super().get(key)
        if key == facts.MESSAGES_KEY:  # of thousands of files, so `refresh` is asked for those that match
            newer = self._wheel.get(key)
            read = self._with_own_messages = {row.path for row in newer}
            return [
                *newer,
                *(row for row in lower if row.path not in read and not self._is_deleted(row.path)),
            ]
        self._prepare(key)
        rows = self._merged(lower, partial(self._wheel.get, key))
        if key.startswith(facts.FUNCTIONS.prefix):
            return [row for row in rows if not self._is_gone(row)]
        if key.startswith(facts.STUB_KERNELS.prefix):
            return self._with_compiled_kernel(key, "mps", self._with_compiled_kernel(key, "cpu", rows))
        if key.startswith(facts.OP_KERNELS.prefix):
            return [row for row in rows if not self._is_dropped_fallback(row)]
        return rows

    def keys(self, prefix: str, suffix: str = "") -> list[str]:
        """They may include some that the wheel no longer has, for which `get` finds nothing."""
        self._prepare_table(prefix)
        return sorted({*super().keys(prefix, suffix), *self._wheel.keys(prefix, suffix)})

    def scan(self, prefix: str) -> list[Row]:
        self._prepare_table(prefix)
        return self._merged(super().scan(prefix), partial(self._wheel.scan, prefix))

    def in_file(self, path: str) -> list[Row]:
        self._store.read([path])
        return self._merged(super().in_file(path), partial(self._wheel.in_file, path))

    def mentioning(self, name: str) -> list[Row]:
        self._store.read([OPERATOR_TABLE])
        return self._merged(super().mentioning(name), partial(self._wheel.mentioning, name))

    def paths(self) -> list[str]:
        return sorted(
            {*(path for path in super().paths() if not self._is_deleted(path)), *self._wheel.paths()}
        )

    def has_file(self, path: str) -> bool:
        return bool(self._layout.file(path)) or (super().has_file(path) and not self._is_deleted(path))

    def digest(self, path: str) -> bytes | None:
        self._store.read([path])
        return (
            super().digest(path)
            if self.is_borrowed(path)
            else self._wheel.digest(path) or super().digest(path)
        )

    def problems(self) -> list[tuple[str, str]]:
        return [*self._wheel.problems(), *self.binary.problems, *super().problems()]

    def refresh(self, paths: Sequence[str]) -> bool:
        shipped = {path for path in paths if self._layout.file(path)}
        return self._store.read(sorted(shipped)) or not shipped <= self._with_own_messages

    def read_ahead(self, progress: Progress | None = None) -> None:
        """Indexes the headers and the core of the Python, so that an operator's lookup parses no file."""
        if self._store.has_done(_READ_AHEAD) or not self._store.has_room():
            return
        paths = self.earlier.paths()
        tables = (*_TABLES[facts.RULES.prefix], *_TABLES[facts.BINDINGS.prefix], "torch/overrides.py")
        core = (
            path
            for path in paths
            if path.endswith((*HEADERS, "/__init__.py")) or depth_of(path) == Depth.CORE
        )
        self._store.read_ahead([*tables, *core], progress)
        if not self._store.unsaved:
            self.binary.read_ahead()
            self._store.once(_READ_AHEAD, lambda _: None)

    def discover(self, texts: Sequence[str], package: str = "torch") -> bool:
        """Reads every Python file and header, and indexes the few that have the most of the texts."""
        paths = [*self._layout.python_files(package), *(self._layout.headers() if package == "torch" else ())]
        wanted = [text.encode(errors="replace") for text in texts]
        counts = {path: self._count(path, wanted) for path in paths}
        found = sorted((path for path in paths if counts[path]), key=lambda path: -counts[path])
        self._store.read(found[:_MOST_DISCOVERED])
        return bool(found)

    def _count(self, path: str, texts: Iterable[bytes]) -> int:
        try:
            data = file.read_bytes() if (file := self._layout.file(path)) else b""
        except OSError:
            return 0
        return sum(text in data for text in texts)

    def _merged(self, lower: list[Row], newer: partial[list[Row]]) -> list[Row]:
        """The wheel's rows in place of those from the files that it ships or has deleted."""
        self._store.read([row.path for row in lower if not row.path.startswith("/")])
        kept = [
            row
            for row in lower
            if row.path.startswith("/") or (self.is_borrowed(row.path) and not self._is_deleted(row.path))
        ]
        rows = newer()
        if self._store.read([row.path for row in rows]):  # they were edited since
            rows = newer()
        rows = [row for row in rows if self._layout.file(row.path)]
        return sorted([*kept, *rows], key=lambda row: (row.path.startswith("/"), row.path))

    def _is_deleted(self, path: str) -> bool:
        """A wheel ships all of its Python."""
        return path.startswith("torch/") and path.endswith(".py") and not self._layout.has_module(path)

    def _is_gone(self, row: Row) -> bool:
        is_compiled = row.path.endswith(COMPILED) and '"at::native"' in row.payload
        return is_compiled and self.binary.is_gone(row.path, facts.FUNCTIONS.decode(row.payload))

    def _is_dropped_fallback(self, row: Row) -> bool:
        """An operator that has gained an MPS kernel no longer falls back to the CPU."""
        return row.path == _MPS_FALLBACKS and self.binary.lacks_mps_registration(row.key.rpartition("::")[2])

    def _prepare(self, key: str) -> None:
        """Indexes the files that the key itself points to."""
        kind, _, name = key.partition(":")
        self._prepare_table(key)
        if f"{kind}:" == facts.DEFINITIONS.prefix:
            parts = name.split(".")
            modules = ["/".join(parts[:length]) for length in range(len(parts), 0, -1)]
            files = (path for module in modules for path in (f"{module}/__init__.py", f"{module}.py"))
            own = [
                path
                for path in files
                if self._layout.file(path)
                and (parts[0] != "torch" or self.earlier.has_file(path) or wanted_file(path))
            ]
            self._store.read(own[:2] if own and own[0].startswith(modules[0]) else own[:1])
        elif f"{kind}:" == facts.OVERRIDES.prefix:
            self._discover_once("overrides", ["register_op_override("], "torch/_native")
        elif f"{kind}:" == facts.ENTRIES.prefix and not re.match("aten::|$", name):
            namespace, _, operator = name.partition("::")
            if namespace != "torch" and self._layout.has_package(namespace):
                self._discover_once(
                    name, [f"{namespace}::{operator}", f'"{operator}(', f'"{operator}"'], namespace
                )

    def _prepare_table(self, key: str) -> None:
        if tables := _TABLES.get(key.partition(":")[0] + ":"):
            self._store.read(tables)

    def _discover_once(self, job: str, texts: Sequence[str], package: str) -> None:
        if not self._store.has_done(job):
            wanted = [text.encode() for text in texts]
            self._store.read(
                [path for path in self._layout.python_files(package) if self._count(path, wanted)]
            )
            self._store.once(job, lambda _: None)

    def _with_compiled_kernel(self, key: str, device: str, rows: list[Row]) -> list[Row]:
        """Where the library gives a stub another kernel than the bundled source does, that one."""
        stub = key.removeprefix(facts.STUB_KERNELS.prefix)
        compiled = dict(self.binary.stub_kernels(stub, device))
        written = {
            row: found for row in rows if (found := facts.STUB_KERNELS.decode(row.payload)).key == device
        }
        if not compiled or any(facts.last_name(found.kernel) in compiled for found in written.values()):
            return rows
        kernel, source = next(iter(compiled.items()))
        if _GENERATED_KERNELS in source:
            return rows
        registration = facts.Registration(stub, device, kernel, line=0, namespace="native")
        row = Row(
            key, self.binary.path_of(source, CPU, kernel) or "", facts.STUB_KERNELS.encode(registration)
        )
        return [row, *(other for other in rows if other not in written)]
