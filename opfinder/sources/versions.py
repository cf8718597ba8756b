"""PyTorch's version numbers: what a build is called, and what a tree says about itself."""

import re
from pathlib import Path
from typing import NamedTuple

UNKNOWN = "unknown"
_RELEASE = r"v?(\d+\.\d+)(\.\d+)?(?:-?(rc\d+))?(?:\.post\d+)?(?:\+[\w.]+)?"


class Version(NamedTuple):
    number: str
    exact: bool  # False where only the series is known: 1.13.1 has 1.13.0a0 in its version.txt
    basis: str  # how it is known

    def describes(self, torch_version: str) -> bool:
        if self.exact:
            return self.number == source_name(torch_version)
        return self.number == UNKNOWN or _series(self.number) == _series(torch_version)


def release(version: str) -> str | None:
    """`v2.6`, `2.6.0+cu124` -> `2.6.0`. None for a nightly or a build from source, which have no tag."""
    match = re.fullmatch(_RELEASE, version, re.ASCII)
    if not match or "+git" in version:
        return None
    return match[1] + (match[2] or ".0") + (f"-{match[3]}" if match[3] else "")


def source_name(version: str) -> str:
    """One name for all builds of the same source, whatever accelerator they are for; or a short commit."""
    if re.fullmatch("[0-9a-fA-F]{40}", version):
        return version[:12].lower()
    return release(version) or (version.partition("+")[0] if ".dev" in version else version)


def tree_version(root: Path, name: str) -> Version:
    """The best that a tree without a release tag can say. `name` is that of its folder."""
    try:
        with open(root / "version.txt", encoding="utf-8-sig", errors="replace") as file:
            stated = re.match(r"(\d+\.\d+\.\d+)[\w.+]*", file.read(64).strip())
    except OSError:
        stated = None
    if not stated:
        return Version(UNKNOWN, False, "the tree has no readable version.txt")
    named = re.search(r"(?<![\d.])\d+\.\d+\.\d+(?!\d)", name)
    if named and named[0] != stated[1] and _series(named[0]) == _series(stated[1]):
        return Version(named[0], False, f"the folder is named {name}; version.txt says {stated[0]}")
    return Version(stated[1], False, f"version.txt says {stated[0]}, as in many commits of that series")


def _series(version: str) -> list[str]:
    return version.split(".")[:2]
