"""The installed torch, as its package metadata describes it. torch itself is never imported."""

import os
import re
import sys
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


def installed_torch() -> InstalledTorch | None:
    """Reads a wheel's version from its folder name, since `importlib.metadata` is slow to import."""
    for entry in sys.path:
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
