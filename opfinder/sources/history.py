"""What git knows about a checkout."""

from collections.abc import Mapping
from typing import NamedTuple

UPSTREAM = "https://github.com/pytorch/pytorch"


class History(NamedTuple):
    """Empty for a tree that is no repository."""

    commit: str | None = None
    release: str | None = None  # the release that is tagged at this commit
    link_base: str | None = None  # the newest commit at or before it that GitHub is known to have
    blobs: Mapping[str, str] = {}  # the id of each file in that published commit
