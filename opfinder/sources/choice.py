"""Picks the source to answer from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opfinder.errors import SourceError
from opfinder.index.store import BUNDLED_VERSION
from opfinder.indexers.corpus import OPERATOR_TABLE
from opfinder.model import SourceKind
from opfinder.sources.cache import FETCHED, cache_folder, fetched_folder
from opfinder.sources.tree import is_tree
from opfinder.sources.versions import release, source_name
from opfinder.sources.wheel import InstalledTorch, torch_at


class Choice(NamedTuple):
    """A source, and why it was chosen. The bundled one has no root."""

    kind: SourceKind
    root: Path | None
    reason: str
    wheel: InstalledTorch | None = None  # of an installed source, whose root is its site-packages
    notice: str | None = None
    is_named: bool = False


def choose(source: str | os.PathLike[str] | None, torch: InstalledTorch | None) -> Choice:
    """The named source, else the tree around us, else the installed torch's, else the bundled one."""
    if source is not None:
        return _named(os.fspath(source), "named by --source", torch)._replace(is_named=True)
    if from_environment := os.environ.get("OPFINDER_SOURCE"):
        try:
            return _named(from_environment, "named by OPFINDER_SOURCE", torch)._replace(is_named=True)
        except SourceError as error:
            raise SourceError(f"OPFINDER_SOURCE: {error}") from None
    if root := _tree_around_working_directory():
        return Choice(_folder_kind(root, "checkout"), root, "it contains the working directory")
    return (
        for_torch(torch)
        if torch
        else Choice("bundled", None, "no torch is installed, and no tree is at hand")
    )


def for_torch(torch: InstalledTorch) -> Choice:
    """The best source of one torch."""
    if is_tree(fetched := fetched_folder(source_name(torch.version))):
        return Choice("fetched", fetched.resolve(), f"fetched for the installed torch {torch.version}")
    return _installed(torch, "it is the torch that is installed")


def _installed(torch: InstalledTorch, reason: str) -> Choice:
    if is_tree(checkout := torch.checkout()):
        return Choice(_folder_kind(checkout), checkout.resolve(), "torch is installed from it")
    if damage := torch.damage():
        notice = (
            f"torch {torch.version} is damaged ({damage}), so this is PyTorch {BUNDLED_VERSION}; reinstall it"
        )
        return Choice("bundled", None, "the installed torch is damaged", notice=notice)
    return Choice("installed", torch.folder.parent, reason, torch)


def extension_folders(extra: Sequence[Path]) -> list[Path]:
    """The `--extra` folders, checked and absolute."""
    folders = []
    for given in extra:
        if not os.path.isdir(folder := os.path.expanduser(given)):
            raise SourceError(f"--extra {given} is not a folder; name the folder with the extension's source")
        folders.append(Path(os.path.realpath(folder)))
    # A folder inside another would give each of its definitions twice.
    return [folder for folder in dict.fromkeys(folders) if not set(folder.parents).intersection(folders)]


def _named(name: str, reason: str, installed: InstalledTorch | None) -> Choice:
    """`name` is a path; failing that, a fetched version, `installed` or `bundled`."""
    if not name or "\0" in name:
        raise SourceError("the source is not a path; name a PyTorch checkout or release tarball")
    try:
        path = Path(os.path.realpath(os.path.expanduser(name)))
    except OSError:  # the working directory was deleted, so nothing is in it
        path = Path(os.devnull, name)
    if path.suffix == ".whl" and os.path.isfile(path):
        from opfinder.sources.wheel_file import unpacked_wheel

        path = unpacked_wheel(path)
    if os.path.isdir(path):
        if not is_tree(path) and (torch := torch_at(path)):
            return _installed(torch, reason)
        if not is_tree(path):
            raise SourceError(f"{name} is not a PyTorch source tree: {_why_not_a_tree(path)}")
        return Choice(_folder_kind(path), path, reason)
    if os.path.isfile(path):
        from opfinder.sources.tarball import unpacked

        return Choice("tarball", unpacked(path), reason)
    if is_tree(fetched := fetched_folder(source_name(name))):
        return Choice("fetched", fetched.resolve(), reason)
    if name == "installed":
        if not installed:
            raise SourceError("no torch is installed beside opfinder; name another environment's folder")
        return _installed(installed, reason)
    if name == "bundled" or release(name) == BUNDLED_VERSION:
        return Choice("bundled", None, reason)
    if release(name):
        raise SourceError(f"PyTorch {name} has not been fetched; run: opfinder fetch {release(name)}")
    try:
        os.stat(path)
        cause = "not a folder or a regular file"
    except OSError as error:
        cause = str(error.strerror).lower()
    raise SourceError(f"{name}: {cause}; name a PyTorch checkout, a release tarball or a fetched version")


def _folder_kind(root: Path, without_git: SourceKind = "folder") -> SourceKind:
    if str(root.parent) == os.path.realpath(cache_folder() / FETCHED):
        return "fetched"
    return "checkout" if os.path.exists(root / ".git") else without_git


def _tree_around_working_directory() -> Path | None:
    try:
        here = Path.cwd()
    except OSError:  # it was deleted
        return None
    return next(filter(is_tree, (here, *here.parents)), None)


def _why_not_a_tree(folder: Path) -> str:
    if not os.access(folder, os.R_OK | os.X_OK):
        return "you may not read it; check its permissions"
    if nearby := next(filter(is_tree, (*folder.parents, *sorted(folder.glob("*/")))), None):
        return f"did you mean {nearby}?"
    if any(os.path.isfile(folder / file) for file in ("torch_version.py", "torch/torch_version.py")):
        return "it is an installed torch without its dist-info folder; reinstall it, or run: opfinder fetch"
    return f"it has no {OPERATOR_TABLE}. For an extension, use --extra"
