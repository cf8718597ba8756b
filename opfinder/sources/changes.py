"""The files and lines that a checkout has changed, as git tells them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from opfinder.errors import UsageError
from opfinder.sources.git import GitError, ask_git, find_commit, git_output, holds_blob, shallow_commits

_SHARED_BRANCHES = ("main", "master", "viable/strict", "release/*")
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.M)
# These overrule the user's settings and attributes, which could hide a change or blur its lines.
_DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--text")


class FileChange(NamedTuple):
    """How one file differs from the base. A moved file is a deleted one and a new one."""

    lines: Sequence[range] | None = None  # those that are new or rewritten; None for all of them
    old_lines: Sequence[range] | None = ()  # those of `old_text` that are gone or rewritten; None for all
    old_text: bytes | None = None  # None if the file is new, or was not compared


class Base(NamedTuple):
    """The commit that a checkout is compared with."""

    commit: str
    may_hide_commits: bool = False  # it is HEAD, because nothing tells the user's commits from others'


def find_base(root: Path, named: str | None) -> Base:
    """The commit that the user named, or else the one at which their own work starts."""
    if named is not None:
        if commit := find_commit(root, named):
            return Base(commit)
        raise UsageError(f"--base {named} is no commit or branch of {root}; check it with git log")
    if not (head := find_commit(root, "HEAD")):
        raise UsageError(f"{root} has no commit to compare with; name the files, as in FILE or FILE:LINE")
    fork = _fork_point(root, [f"--remotes=*/{branch}" for branch in _SHARED_BRANCHES])
    if fork == head:  # the user may have pushed to the main branch of their own fork
        fork = _fork_point(root, ["refs/remotes/upstream/main", "--remotes=upstream/release/*"]) or head
    if fork:
        return Base(fork)
    # A local main holds the user's own commits too, so it counts only without a remote, from another branch.
    current = ask_git(root, "rev-parse", "--symbolic-full-name", "HEAD")
    mains = [branch for branch in ("refs/heads/main", "refs/heads/master") if branch != current]
    downloaded = ["--tags=v[0-9]*.[0-9]*.[0-9]*", *shallow_commits(root)]
    if fork := _fork_point(root, mains) or _fork_point(root, downloaded):
        return Base(fork)
    return Base(head, may_hide_commits=bool(find_commit(root, "HEAD~")))


def _fork_point(root: Path, others: Sequence[str]) -> str | None:
    """The newest commit that HEAD shares with any of `others`; None if there is none."""
    commits = ask_git(
        root, "rev-list", "--boundary", "--ignore-missing", "HEAD", "--not", *others, "--"
    ).split()
    if not commits:
        return find_commit(root, "HEAD")
    shared = [commit[1:] for commit in commits if commit.startswith("-")]  # several, after a merge
    return min(
        shared, key=lambda one: int(ask_git(root, "rev-list", "--count", f"{one}..HEAD")), default=None
    )


def changed_files(root: Path, base: str, needs_lines: Callable[[str], bool]) -> dict[str, FileChange]:
    """All that differs from the commit `base`, committed or not. Raises `GitError`.

    Each file for which `needs_lines` holds costs two more runs of git.
    """
    fields = ask_git(root, *_DIFF, "--name-status", "-z", base, "--").split("\0")
    changes = {
        path: _compared(root, base, path) if status != "A" and needs_lines(path) else FileChange()
        for status, path in zip(fields[::2], fields[1::2], strict=False)
    }
    for path in (*_untracked(root), *_hidden_edits(root)):
        changes[path] = changes.get(path, FileChange())._replace(lines=None)
    return changes


def _compared(root: Path, base: str, path: str) -> FileChange:
    patch = git_output(root, *_DIFF, "--unified=0", "--inter-hunk-context=0", base, "--", path)
    hunks = [[int(number or 1) for number in hunk] for hunk in _HUNK.findall(patch)]
    old_text = git_output(root, "cat-file", "blob", f"{base}:{path}")
    if not (root / path).exists():
        return FileChange((), None, old_text)
    return FileChange(
        lines=[range(start, start + count) for _, _, start, count in hunks if count],
        old_lines=[range(start, start + count) for start, count, _, _ in hunks if count],
        old_text=old_text,
    )


def _untracked(root: Path) -> list[str]:
    others = ("ls-files", "-z", "--others")
    try:
        listed = ask_git(root, *others, "--exclude-standard")
    except GitError:  # a sparse checkout may lack .gitignore; too many files are better than too few
        listed = ask_git(root, *others, "--exclude=__pycache__")
    return [path for path in listed.split("\0") if path]


def _hidden_edits(root: Path) -> list[str]:
    """The edited files that git was told not to look at, by assume-unchanged or skip-worktree."""
    entries = re.findall(
        r"(?:^|\0)[a-zS] \d+ (\w+) \d\t([^\0]*)", ask_git(root, "ls-files", "-z", "-v", "--stage")
    )
    return [path for blob, path in entries if (root / path).is_file() and not holds_blob(root / path, blob)]
