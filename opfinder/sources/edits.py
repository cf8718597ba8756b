"""Proves that a tree in the cache holds no work of the user's, before it is removed or replaced."""

import os
from collections.abc import Iterator
from pathlib import Path

from opfinder.sources.cache import FETCHED
from opfinder.sources.git import GitError, ask_git, holds_blob, shallow_commits, tree_blobs
from opfinder.sources.origin import unpacked_at


def reason_to_keep(tree: Path) -> str | None:
    """Why a fetched or unpacked tree may hold the user's work. None only if it is proved not to."""
    try:
        if not os.listdir(tree):
            return None
        return _fetched_edit(tree) if tree.parent.name == FETCHED else _unpacked_edit(tree)
    except GitError as error:
        return f"it cannot be checked for edits ({error})"
    except OSError as error:
        return f"it cannot be checked for edits ({error.filename}: {error.strerror})"


def _fetched_edit(tree: Path) -> str | None:
    # `git status` is not enough: it skips ignored and assume-unchanged files, and it fails where the
    # sparse checkout lacks .gitignore. So each file is compared with the commit.
    blobs = tree_blobs(tree, "HEAD")
    for file in _contents(tree):
        path = file.relative_to(tree).as_posix()
        if file.is_symlink() or not file.is_dir():
            if path not in blobs:
                return f"you added {path}"
            if not holds_blob(file, blobs[path]):
                return f"you edited {path}"
    deleted = ask_git(tree, "ls-files", "-z", "--modified")  # also a changed mode
    if changed := deleted or ask_git(tree, "diff-index", "-z", "--cached", "--name-only", "HEAD", "--"):
        return "you edited " + changed.split("\0")[0]
    # An amended commit leaves the count at one, so the commit is compared with the one that was downloaded.
    commits = ask_git(tree, "rev-list", "--max-count=2", "--all", "--reflog").split()
    if len(commits) != 1 or commits[0] not in shallow_commits(tree):
        return "it holds a commit or a stash of yours"
    if any(tree.glob(".git/worktrees/*")):
        return "a git worktree of yours depends on it"
    return None


def _unpacked_edit(tree: Path) -> str | None:
    """Compares times, since the archive may be gone. A folder's time shows a deleted or moved file."""
    finished = unpacked_at(tree)
    newer = [path for path in (tree, *_contents(tree)) if path.lstat().st_mtime_ns > finished]
    return f"you edited {newer[-1].relative_to(tree).as_posix()}" if newer else None


def _contents(tree: Path, folder: Path | None = None) -> Iterator[Path]:
    """All files and folders but git's own and Python's bytecode. An unreadable folder raises."""
    for path in sorted((folder or tree).iterdir()):
        if path != tree / ".git" and not path.match("__pycache__/*.pyc"):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _contents(tree, path)
