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
from opfinder.sources.tree import tree_version
from opfinder.sources.versions import Version, release, source_name
from opfinder.sources.wheel import InstalledTorch, installed_torch
from opfinder.workspace.notices import index_notices, version_mismatch
from opfinder.workspace.permalinks import Permalinks, WheelLinks

if TYPE_CHECKING:
    from opfinder.index.wheel.layout import WheelLayout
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
        unsaved: Callable[[], str | None] = lambda: None,
        wheel: WheelLayout | None = None,
    ) -> None:
        self.index = index
        self.torch = torch
        self.choice = choice
        self.history = History()
        if choice.root and not wheel:
            from opfinder.sources.history_cache import checkout_history

            self.history = checkout_history(choice.root)
        self.version = _version(choice, self.history)
        self.source = Source(
            self.version.number,
            choice.kind,
            choice.root,
            choice.reason,
            tuple(extras),
            wheel.file if wheel else None,
        )
        self._unsaved = unsaved  # why the index is not in the cache; a wheel's may fail at any lookup
        self._permalinks: Permalinks | WheelLinks = (
            WheelLinks(choice.wheel, wheel)
            if wheel and choice.wheel
            else Permalinks(self.source, self.history, index)
        )

    @property
    def index_notices(self) -> list[str]:
        """What is wrong with the source or its index. A wheel is read bit by bit, so the list can grow."""
        found = index_notices(self.index, self.source.extras, self._unsaved())
        return [self.choice.notice, *found] if self.choice.notice else found

    @property
    def notices(self) -> list[str]:
        """What the user should know before trusting an answer, one line each."""
        if not self.torch or self.source.kind in ("bundled", "installed") or self.matches(self.torch):
            return self.index_notices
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
        if self.choice.wheel:
            return self.choice.wheel.version == torch.version
        return self.version.describes(torch.version) or bool(commit and commit == torch.commit())

    @cached_property
    def _generated(self) -> GeneratedFiles | None:
        root = self.source.root
        if (
            not root
            or self.choice.wheel
            or not any(os.path.isdir(root / path) for path in ("build", "torch/csrc/autograd/generated"))
        ):
            return None
        from opfinder.sources.build_outputs import GeneratedFiles

        return GeneratedFiles(root)


def open_workspace(
    source: str | os.PathLike[str] | None = None, extra: Sequence[Path] = (), progress: Progress | None = None
) -> Workspace:
    """Chooses the source, and indexes whatever changed in it and in the `extra` folders."""
    torch = installed_torch()
    return open_choice(choose(source, torch), extension_folders(extra), torch, progress)


def open_choice(
    choice: Choice, extras: Sequence[Path], torch: InstalledTorch | None, progress: Progress | None = None
) -> Workspace:
    if not choice.root and not extras:
        return Workspace(choice, extras, Index([bundled_layer()]), torch)

    from opfinder.index.cached import OpenedLayer, open_layer

    tree = None if choice.wheel else choice.root
    opened = [open_layer(tree, index_file(tree), progress=progress) if tree else OpenedLayer(bundled_layer())]
    macros_from = opened[0].layer if tree else None  # the bundled index holds no macros
    for folder in extras:
        file = index_file(folder, beside=tree or Path("bundled"))
        opened.append(open_layer(folder, file, is_extension=True, macros_from=macros_from, progress=progress))
    unsaved = next((one.unsaved for one in opened if one.unsaved), None)
    layers = [one.layer for one in opened]
    if not choice.wheel:
        return Workspace(choice, extras, Index(layers), torch, lambda: unsaved)

    from opfinder.index.wheel.cache import WheelCache
    from opfinder.index.wheel.layout import WheelLayout
    from opfinder.index.wheel.overlay import WheelIndex

    layout = WheelLayout(choice.wheel.folder.parent)
    store = WheelCache(layout, choice.wheel.version, index_file(choice.wheel.folder), progress)
    index = WheelIndex(layers[0], layout, store, layers[1:])
    return Workspace(choice, extras, index, torch, lambda: unsaved or store.unsaved, layout)


def _version(choice: Choice, known: History) -> Version:
    if choice.wheel:
        return Version(choice.wheel.version, True, "the version of the wheel")
    if not choice.root:
        return Version(BUNDLED_VERSION, True, "the release that the bundled index was built from")
    name = choice.root.name
    if choice.kind == "fetched" and "." in name and name[0].isdigit():
        return Version(source_name(name), True, "the version that was fetched")
    if known.release:
        return Version(known.release, True, f"its commit is tagged v{known.release}")
    return tree_version(choice.root, "" if known.commit else name)
