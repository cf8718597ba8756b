"""Links to GitHub, given only for a file whose published text is known to be the one that was indexed."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from opfinder.index.store import BUNDLED, BUNDLED_VERSION, Index, Layer, bundled_layer
from opfinder.model import Source
from opfinder.sources.history import UPSTREAM, History
from opfinder.sources.versions import release
from opfinder.sources.wheel import InstalledTorch

if TYPE_CHECKING:
    from opfinder.index.wheel.layout import WheelLayout

_RELEASE_LINKS = f"{UPSTREAM}/blob/v{BUNDLED_VERSION}"
_LONGEST_INSTALL_SECONDS = 900  # a file that changed later than that was edited


class Permalinks:
    """The links of one source."""

    def __init__(self, source: Source, history: History, index: Index) -> None:
        self._source = source
        self._history = history
        self._index = index
        self._file_links: dict[str, str | None] = {}

    @cached_property
    def base(self) -> str | None:
        """What the links of unchanged files start with."""
        if self._history.link_base:
            return self._history.link_base
        return _RELEASE_LINKS if self._release else None

    def to_line(self, path: str, line: int) -> str | None:
        if path not in self._file_links:
            self._file_links[path] = f"{self.base}/{quote(path)}" if self._is_published(path) else None
        link = self._file_links[path]
        return f"{link}#L{line}" if link else None

    def _is_published(self, path: str) -> bool:
        digest = self._index.digest(path)
        if not digest:
            return False
        if self._history.link_base:
            return self._history.blobs.get(path) == digest.hex()
        return bool(self._release and self._release.digest(path) == digest)

    @cached_property
    def _release(self) -> Layer | None:
        """The bundled index, if it is of this version: its digests vouch for a copy that has no git."""
        if self._source.kind == "bundled":
            return self._index.layers[0]
        return bundled_layer() if self._source.version == BUNDLED_VERSION and BUNDLED.exists() else None


class WheelLinks:
    """An installed torch's links: at its tag or commit, and for a borrowed line at the bundled release."""

    def __init__(self, torch: InstalledTorch, layout: WheelLayout) -> None:
        self._torch = torch
        self._layout = layout

    @cached_property
    def base(self) -> str | None:
        tag = release(self._torch.version)
        reference = f"v{tag}" if tag and "rc" not in tag else self._torch.commit()
        return f"{UPSTREAM}/blob/{reference}" if reference else None

    def to_line(self, path: str, line: int) -> str | None:
        if not path.startswith(("aten/", "c10/", "caffe2/", "tools/", "torch/", "torchgen/")):
            return None
        if not (file := self._layout.file(path)):
            if line:
                return f"{_RELEASE_LINKS}/{quote(path)}#L{line}"
            return self.base and f"{self.base}/{quote(path)}"
        if not self.base or os.path.getmtime(file) > self._installed_at + _LONGEST_INSTALL_SECONDS:
            return None
        return f"{self.base}/{quote(path)}#L{line - self._layout.added_lines(path)}"

    @cached_property
    def _installed_at(self) -> float:
        return os.path.getmtime(self._torch.folder / "version.py")
