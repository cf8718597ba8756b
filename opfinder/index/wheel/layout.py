"""Where a wheel keeps the files of PyTorch's repository."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from opfinder.indexers.corpus import HEADERS, wanted_file

# The start of a path in the repository, and what stands for it in site-packages. The first that fits decides.
_PACKAGED = (
    ("aten/src/ATen/templates/", "torchgen/packaged/ATen/templates/"),
    ("tools/autograd/", "torchgen/packaged/autograd/"),
    ("aten/src/ATen/native/native_functions.yaml", "torchgen/packaged/ATen/native/native_functions.yaml"),
)
_HEADERS = (("aten/src/", "torch/include/"), ("", "torch/include/"))
_GENERATED = b"@generated"
_HEAD_BYTES = 400
# Newer wheels put this line before each header's own.
_ADDED_GUARD = b"#if !defined(TORCH_STABLE_ONLY)"


class WheelLayout:
    """The files of one site-packages folder, by their paths in the repository."""

    def __init__(self, site: Path) -> None:
        self.site = site
        self.file = cache(self._file)
        self._names_in = cache(self._list)

    def has_package(self, name: str) -> bool:
        return name.isidentifier() and os.path.isfile(f"{self.site}/{name}/__init__.py")

    def has_module(self, path: str) -> bool:
        """Whether it ships a Python file. Asked of a thousand at once, so it lists each folder only once."""
        folder, _, name = path.rpartition("/")
        return name in self._names_in(folder)

    def added_lines(self, path: str) -> int:
        """How many lines the wheel's copy of a file has before the repository's first."""
        file = self.file(path)
        return int(file is not None and path.endswith(HEADERS) and _head(file).startswith(_ADDED_GUARD))

    def is_generated(self, path: str) -> bool:
        file = self.file(path)
        return file is not None and "/include/" in file.as_posix() and _GENERATED in _head(file)

    def python_files(self, folder: str) -> Iterator[str]:
        """Those of a package, without the ones that the index leaves out of torch."""
        paths = (path for path in self._walk(folder) if path.endswith(".py"))
        return (path for path in paths if wanted_file(path) or not path.startswith("torch/"))

    def headers(self) -> Iterator[str]:
        # conda makes each top folder a link, which a walk follows only if it starts there.
        tops = (f"torch/include/{top.name}" for top in sorted(self.site.glob("torch/include/*")))
        for path in (path for top in tops for path in self._walk(top)):
            path = path.removeprefix("torch/include/")
            path = f"aten/src/{path}" if path.startswith("ATen/") else path
            if wanted_file(path):
                yield path

    def _file(self, path: str) -> Path | None:
        """None if the wheel does not ship it."""
        places = (
            *_PACKAGED,
            *(_HEADERS if path.endswith(HEADERS) else [("", "")] if path.endswith(".py") else ()),
        )
        for start, packaged in places:
            if path.startswith(start):
                file = f"{self.site}/{packaged}{path[len(start) :]}"
                return Path(file) if os.path.isfile(file) else None
        return None

    def _list(self, folder: str) -> set[str]:
        try:
            return set(os.listdir(f"{self.site}/{folder}"))
        except OSError:
            return set()

    def _walk(self, folder: str) -> Iterator[str]:
        for parent, folders, names in os.walk(self.site / folder):
            # ATen/ops holds three generated headers for each operator.
            folders[:] = sorted(
                name
                for name in folders
                if name != "__pycache__" and (name, os.path.basename(parent)) != ("ops", "ATen")
            )
            relative = Path(parent).relative_to(self.site).as_posix()
            yield from (f"{relative}/{name}" for name in sorted(names))


def _head(file: Path) -> bytes:
    try:
        with open(file, "rb") as stream:
            return stream.read(_HEAD_BYTES)
    except OSError:
        return b""
