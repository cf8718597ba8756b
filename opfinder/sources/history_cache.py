"""Remembers a checkout's history until its refs move, so that a query need not run git."""

import json
import os
from contextlib import suppress
from pathlib import Path

from opfinder.index.stamps import is_settled, stamp, summary
from opfinder.sources.cache import history_file
from opfinder.sources.history import History


def checkout_history(root: Path) -> History:
    """Empty unless `root` is the top of a repository: a tree inside another one has no commit of its own."""
    if not os.path.exists(root / ".git"):
        return History()
    stamps = [stamp(path) for path in _ref_files(root)]
    state, file = summary(stamps), history_file(root)
    with suppress(OSError, ValueError, TypeError):
        remembered_state, remembered = json.loads(file.read_bytes())
        if remembered_state == state:
            return History(**remembered)

    from opfinder.sources.git import GitError, read_history  # slow to import, and rarely needed

    settled = all(map(is_settled, stamps))
    try:
        found = read_history(root)
    except GitError:  # this query goes without git's links, and the next one asks again
        return History()
    if settled and found.commit:
        with suppress(OSError):  # a file cut short is not valid JSON, so it is never believed
            file.write_text(json.dumps([state, found._asdict()]))
    return found


def _ref_files(root: Path) -> list[Path]:
    """The files and folders whose stamps change when a ref moves: git renames a new file over it."""
    own = root / ".git"
    if own.is_file():
        own = root / _first_line(own).removeprefix("gitdir: ")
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
