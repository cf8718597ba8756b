"""PyTorch's version numbers: which release a build is of.

Read by pattern, since every query needs them and `packaging` is slow to import.
"""

import re
from typing import NamedTuple

UNKNOWN = "unknown"
_RELEASE = r"v?(\d+\.\d+)(\.\d+)?(?:-?(rc\d+))?(?:\.post\d+)?(?:\+[\w.]+)?"


class Version(NamedTuple):
    """The version of a source."""

    number: str
    exact: bool  # False where only the series is known: 1.13.1 has 1.13.0a0 in its version.txt
    basis: str  # how it is known

    def describes(self, torch_version: str) -> bool:
        """Whether, as far as is known, that build of torch was made from this source."""
        if self.exact:
            return self.number == source_name(torch_version)
        return self.number == UNKNOWN or series(self.number) == series(torch_version)


def release(version: str) -> str | None:
    """`v2.6`, `2.6.0+cu124` -> `2.6.0`. None for a nightly or a build of a commit, which have no tag.

    AMD's builds name their commit last, as in `2.8.0+rocm7.0.2.lw.git245bf6ed`.
    """
    match = re.fullmatch(_RELEASE, version, re.ASCII)
    if not match or re.search(r"[+.]git", version):
        return None
    return match[1] + (match[2] or ".0") + (f"-{match[3]}" if match[3] else "")


def source_name(version: str) -> str:
    """One name for all builds of the same source, whatever accelerator they are for; or a short commit."""
    if re.fullmatch("[0-9a-fA-F]{40}", version):
        return version[:12].lower()
    if number := release(version):
        return number
    return version.partition("+")[0] if ".dev" in version else version


def series(version: str) -> list[str]:
    """The major and minor numbers."""
    return version.split(".")[:2]
