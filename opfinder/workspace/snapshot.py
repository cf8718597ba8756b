"""Joins a chosen source with its index: everything that a query reads."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from opfinder.index.store import BUNDLED, BUNDLED_VERSION, Index, Layer, bundled_layer
from opfinder.indexers.corpus import OPERATOR_TABLE
from opfinder.model import Place, Source
from opfinder.sources.cache import cache_folder, index_file
from opfinder.sources.choice import Choice, choose, extension_folders
from opfinder.sources.history import UPSTREAM, History, history
from opfinder.sources.versions import Version, release, source_name, tree_version
from opfinder.sources.wheel import InstalledTorch, installed_torch

if TYPE_CHECKING:
    from opfinder.sources.build_outputs import GeneratedFiles

Progress = Callable[[int, int], None]
_RELEASE_LINKS = f"{UPSTREAM}/blob/v{BUNDLED_VERSION}"
_PROBLEMS_SHOWN = 3


class Workspace:
    """One snapshot of a source. Open another to see later edits."""

    def __init__(self, choice: Choice, extras: Sequence[Path], index: Index, torch: InstalledTorch | None):
        self.index = index
        self.torch = torch
        self.history = history(choice.root) if choice.root else History()
        self.version = _version(choice, self.history)
        self.source = Source(self.version.number, choice.kind, choice.root, choice.reason, tuple(extras))
        self.index_notices = self._problems()
        self._file_links: dict[str, str | None] = {}

    @property
    def notices(self) -> list[str]:
        """What the user should know before trusting an answer, one line each."""
        return [*self._mismatch(), *self.index_notices]

    def permalink(self, path: str, line: int) -> str | None:
        """None unless the published file is known to be the very text that was indexed."""
        if path not in self._file_links:
            self._file_links[path] = f"{self.link_base}/{quote(path)}" if self._is_published(path) else None
        link = self._file_links[path]
        return link and f"{link}#L{line}"

    def built(self, name: str, globs: Sequence[str]) -> Place | None:
        """In a built checkout, where a generated file that matches `globs` defines `name`."""
        return self._generated.definition(name, globs) if self._generated else None

    def fetch_hint(self, torch_version: str) -> str:
        """The command that gets the source of that build of torch."""
        if not release(torch_version) and not (self.torch and self.torch.version == torch_version):
            return "opfinder fetch COMMIT"  # only that build's `torch.version.git_version` knows which
        return f"opfinder fetch {release(torch_version) or ''}".rstrip()

    def matches(self, torch: InstalledTorch) -> bool:
        """Whether, as far as is known, this is the source of that torch."""
        commit = self.history.commit
        return self.version.describes(torch.version) or bool(commit and commit == torch.commit())

    @cached_property
    def link_base(self) -> str | None:
        """What the permalinks of unchanged files start with."""
        return self.history.link_base or (_RELEASE_LINKS if self._release else None)

    def _is_published(self, path: str) -> bool:
        digest = self.index.digest(path)
        if not digest:
            return False
        if self.history.link_base:
            return self.history.blobs.get(path) == digest.hex()
        return bool(self._release and self._release.digest(path) == digest)

    @cached_property
    def _release(self) -> Layer | None:
        """The bundled index knows each file of its release, and so vouches for a copy that has no git."""
        if self.source.kind == "bundled":
            return self.index.layers[0]
        return bundled_layer() if self.version.number == BUNDLED_VERSION and BUNDLED.exists() else None

    @cached_property
    def _generated(self) -> GeneratedFiles | None:
        root = self.source.root
        if not root or not any(
            os.path.isdir(root / path) for path in ("build", "torch/csrc/autograd/generated")
        ):
            return None
        from opfinder.sources.build_outputs import GeneratedFiles

        return GeneratedFiles(root)

    def _mismatch(self) -> list[str]:
        torch = self.torch
        if not torch or self.matches(torch):
            return []
        return [
            f"showing PyTorch {self.version.number}, but torch {torch.version} is installed; "
            f"for its source run: {self.fetch_hint(torch.version)}"
        ]

    def _problems(self) -> list[str]:
        problems = sorted(self.index.problems(), key=lambda problem: problem[0] != OPERATOR_TABLE)
        shown = [f"{path}: {message}" for path, message in problems[:_PROBLEMS_SHOWN]]
        if hidden := len(problems) - len(shown):
            shown.append(f"and {hidden} more; to list them run: opfinder doctor")
        return shown


def open_workspace(
    source: str | os.PathLike[str] | None = None, extra: Sequence[Path] = (), progress: Progress | None = None
) -> Workspace:
    """Chooses the source, and indexes whatever changed in it and in the `extra` folders."""
    extras = extension_folders(extra)
    torch = installed_torch()
    choice = choose(source, torch)
    layers = [] if choice.root else [bundled_layer()]
    unsaved = None
    if choice.root or extras:
        from opfinder.index.cached import open_layer

        lender = None
        if choice.root:
            lender, unsaved = open_layer(choice.root, index_file(choice.root), progress=progress)
            layers.append(lender)
        for folder in extras:
            file = index_file(folder, beside=choice.root or Path("bundled"))
            opened = open_layer(folder, file, is_extension=True, lender=lender, progress=progress)
            layers.append(opened.layer)
            unsaved = unsaved or opened.unsaved

    workspace = Workspace(choice, extras, Index(layers), torch)
    for folder, layer in zip(extras, layers[1:], strict=True):
        if not layer.select("SELECT 1 FROM files LIMIT 1"):
            workspace.index_notices.append(f"--extra {folder} holds no source files")
    if unsaved:
        workspace.index_notices.append(
            f"cannot save the index in {cache_folder()} ({unsaved}), so the next query will be slow too; "
            "free some space, or point OPFINDER_CACHE at another folder"
        )
    return workspace


def _version(choice: Choice, known: History) -> Version:
    if not choice.root:
        return Version(BUNDLED_VERSION, True, "the release that the bundled index was built from")
    name = choice.root.name
    if choice.kind == "fetched" and "." in name and name[0].isdigit():
        return Version(source_name(name), True, "the version that was fetched")
    if known.release:
        return Version(known.release, True, f"its commit is tagged v{known.release}")
    return tree_version(choice.root, "" if known.commit else name)
