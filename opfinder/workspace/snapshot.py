"""Joins a chosen source with its index: everything that a query reads."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from opfinder.index.store import BUNDLED_VERSION, Index, bundled_layer
from opfinder.model import Place, Source
from opfinder.sources.cache import index_file
from opfinder.sources.choice import Choice, choose, extension_folders
from opfinder.sources.history import History
from opfinder.sources.history_cache import checkout_history
from opfinder.sources.tree import tree_version
from opfinder.sources.versions import Version, release, source_name
from opfinder.sources.wheel import InstalledTorch, installed_torch
from opfinder.workspace.notices import index_notices, version_mismatch
from opfinder.workspace.permalinks import Permalinks

if TYPE_CHECKING:
    from opfinder.sources.build_outputs import GeneratedFiles

Progress = Callable[[int, int], None]


class Workspace:
    """One snapshot of a source. Open another to see later edits."""

    def __init__(
        self,
        choice: Choice,
        extras: Sequence[Path],
        index: Index,
        torch: InstalledTorch | None,
        unsaved: str | None = None,
    ) -> None:
        self.index = index
        self.torch = torch
        self.history = checkout_history(choice.root) if choice.root else History()
        self.version = _version(choice, self.history)
        self.source = Source(self.version.number, choice.kind, choice.root, choice.reason, tuple(extras))
        self.index_notices = index_notices(index, extras, unsaved)
        self._permalinks = Permalinks(self.source, self.history, index)

    @property
    def notices(self) -> list[str]:
        """What the user should know before trusting an answer, one line each."""
        if not self.torch or self.matches(self.torch):
            return list(self.index_notices)
        installed = self.torch.version
        mismatch = version_mismatch(self.version.number, installed, self.fetch_hint(installed))
        return [mismatch, *self.index_notices]

    @property
    def link_base(self) -> str | None:
        """What the permalinks of unchanged files start with."""
        return self._permalinks.base

    def permalink(self, path: str, line: int) -> str | None:
        """A link to GitHub; None unless the published file is known to be the very text that was indexed."""
        return self._permalinks.to_line(path, line)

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
    def _generated(self) -> GeneratedFiles | None:
        root = self.source.root
        if not root or not any(
            os.path.isdir(root / path) for path in ("build", "torch/csrc/autograd/generated")
        ):
            return None
        from opfinder.sources.build_outputs import GeneratedFiles

        return GeneratedFiles(root)


def open_workspace(
    source: str | os.PathLike[str] | None = None, extra: Sequence[Path] = (), progress: Progress | None = None
) -> Workspace:
    """Chooses the source, and indexes whatever changed in it and in the `extra` folders."""
    extras = extension_folders(extra)
    torch = installed_torch()
    choice = choose(source, torch)
    if not choice.root and not extras:
        return Workspace(choice, extras, Index([bundled_layer()]), torch)

    from opfinder.index.cached import OpenedLayer, open_layer

    if choice.root:
        opened = [open_layer(choice.root, index_file(choice.root), progress=progress)]
    else:
        opened = [OpenedLayer(bundled_layer())]
    macros_from = opened[0].layer if choice.root else None  # the bundled index holds no macros
    for folder in extras:
        file = index_file(folder, beside=choice.root or Path("bundled"))
        opened.append(open_layer(folder, file, is_extension=True, macros_from=macros_from, progress=progress))
    unsaved = next((one.unsaved for one in opened if one.unsaved), None)
    return Workspace(choice, extras, Index([one.layer for one in opened]), torch, unsaved)


def _version(choice: Choice, known: History) -> Version:
    if not choice.root:
        return Version(BUNDLED_VERSION, True, "the release that the bundled index was built from")
    name = choice.root.name
    if choice.kind == "fetched" and "." in name and name[0].isdigit():
        return Version(source_name(name), True, "the version that was fetched")
    if known.release:
        return Version(known.release, True, f"its commit is tagged v{known.release}")
    return tree_version(choice.root, "" if known.commit else name)
