"""What git knows about a checkout, remembered until its refs move, so that a query need not run git."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from opfinder.index.stamps import is_settled, stamp, summary
from opfinder.sources.cache import history_file

UPSTREAM = "https://github.com/pytorch/pytorch"


class History(NamedTuple):
    commit: str | None = None
    release: str | None = None  # the release that is tagged at this commit
    link_base: str | None = None  # the newest commit at or before it that GitHub is known to have
    blobs: Mapping[str, str] = {}  # the id of each file in that published commit


def history(root: Path) -> History:
    """Empty unless `root` is the top of a repository: a tree inside another one has no commit of its own."""
    if not os.path.exists(root / ".git"):
        return History()
    stamps = [stamp(path) for path in _ref_files(root)]
    state, file = summary(stamps), history_file(root)
    with suppress(OSError, ValueError, TypeError):
        remembered_state, remembered = json.loads(file.read_bytes())
        if remembered_state == state:
            return History(**remembered)

    from opfinder.sources.git import read_history

    settled = all(map(is_settled, stamps))
    found = read_history(root)
    if settled and found.commit:
        with suppress(OSError):  # a file cut short is not valid JSON, so it is never believed
            file.write_text(json.dumps([state, found._asdict()]))
    return found


def _ref_files(root: Path) -> list[Path]:
    """Git replaces a ref by renaming a file, which changes the stamp of the folder around it."""
    own = (
        root / _first_line(root / ".git").removeprefix("gitdir: ")
        if (root / ".git").is_file()
        else root / ".git"
    )
    shared = own / _first_line(own / "commondir")  # a worktree shares its refs with the main checkout
    branch = _first_line(own / "HEAD").removeprefix("ref: ").removeprefix("refs/heads/")
    remotes = sorted(shared.glob("refs/remotes/*"))
    return [
        *(own / name for name in ("HEAD", "FETCH_HEAD", "reftable")),
        *(shared / name for name in ("config", "packed-refs", "shallow", "reftable", "refs/tags")),
        *(folder / branch for folder in (shared / "refs/heads", *remotes)),
        *remotes,
    ]


def _first_line(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).partition("\n")[0].partition("\0")[0].strip()
    except OSError:
        return ""
