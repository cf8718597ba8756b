"""The installed torch, as its package metadata describes it. torch itself is never imported."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class InstalledTorch(NamedTuple):
    version: str  # as pip shows it: 2.6.0+cu124
    folder: Path

    def commit(self) -> str | None:
        """The commit that it was built from, if it says."""
        try:
            text = (self.folder / "version.py").read_text(errors="replace")
        except OSError:
            return None
        match = re.search(r"""^git_version\b.*['"]([0-9a-f]{40})['"]""", text, re.MULTILINE)
        return match[1] if match else None

    def checkout(self) -> Path:
        """Where an editable install has its source. Of any other, this is a folder that is no tree."""
        if os.path.isdir(self.folder):
            return self.folder.parent
        from importlib.metadata import Distribution
        from json import loads
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        try:
            origin = Distribution.at(self.folder.with_name(f"torch-{self.version}.dist-info"))
            return Path(url2pathname(urlsplit(loads(origin.read_text("direct_url.json") or "")["url"]).path))
        except (OSError, ValueError, LookupError, TypeError):
            return self.folder.parent

    def damage(self) -> str | None:
        """What keeps it from being a source."""
        for name in ("__init__.py", "version.py", "nn/functional.py"):
            if not os.access(self.folder / name, os.R_OK) or not os.path.getsize(self.folder / name):
                return f"torch/{name} is missing or empty"
        table = self.folder.with_name("torchgen") / "packaged/ATen/native/native_functions.yaml"
        is_lost = not os.access(table, os.R_OK) or not os.path.getsize(table)
        return f"{table.name} is missing or empty" if is_lost and os.path.isdir(table.parents[3]) else None


def torch_at(path: Path) -> InstalledTorch | None:
    """The torch of a virtual environment or a site-packages folder, or that `torch` folder itself."""
    sites = [path, *sorted(path.glob("lib*/python*/*-packages")), path / "Lib/site-packages"]
    return installed_torch([*map(str, sites), *([str(path.parent)] if path.name == "torch" else [])])


def installed_torch(folders: Sequence[str] | None = None) -> InstalledTorch | None:
    """Reads a wheel's version from its folder name, since `importlib.metadata` is slow to import."""
    for entry in sys.path if folders is None else folders:
        try:
            names = [name for name in os.listdir(entry or ".") if name.startswith(("torch-", "torch.egg"))]
        except OSError:
            continue
        for name in sorted(names):
            if name.endswith(".dist-info") and name.removeprefix("torch-")[0].isdigit():
                version = name.removeprefix("torch-").removesuffix(".dist-info")
                return InstalledTorch(version, Path(entry, "torch").absolute())
            if name.endswith(".egg-info"):  # conda, Debian and `setup.py develop`
                from importlib.metadata import Distribution

                if version := Distribution.at(Path(entry, name)).version:
                    return InstalledTorch(version, Path(entry, "torch").absolute())
    return None
