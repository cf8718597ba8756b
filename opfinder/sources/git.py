"""Asks git about a checkout, without writing to it or using the network."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from opfinder.indexers import corpus
from opfinder.sources.history import UPSTREAM, History
from opfinder.sources.versions import release

_TIMEOUT_SECONDS = 20
_GITHUB = r"(?:\w+://)?(?:[^@/]+@)?(?:www\.)?github\.com(?::\d+/|[:/])/?([\w.-]+/[\w.-]+?)(?:\.git)?/?"


class _Published(NamedTuple):
    """A commit that a repository on GitHub has."""

    page: str
    commit: str
    commits_behind: int  # the checkout's HEAD


def git_environment(root: Path) -> dict[str, str]:
    """Pins git to this repository. Inside a hook, inherited settings would point it at another."""
    return {
        "GIT_DIR": str(root / ".git"),
        "GIT_WORK_TREE": str(root),
        "GIT_INDEX_FILE": str(root / ".git/index"),
        "GIT_OPTIONAL_LOCKS": "0",
        "LC_ALL": "C",
    }


def ask_git(root: Path, *arguments: str) -> str:
    """What git prints; empty if it fails or is not installed."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=root,
            # A partial clone downloads missing objects on demand, unless it is allowed no protocol.
            env={**os.environ, **git_environment(root), "GIT_ALLOW_PROTOCOL": "none"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.decode("utf-8", "replace").strip()


def has_edits(fetched: Path) -> bool:
    """Whether the user has changed, added or committed anything in a tree that we fetched."""
    status = ask_git(fetched, "status", "--porcelain", "--", ":!*__pycache__*")
    return bool(status) or ask_git(fetched, "rev-list", "--all", "--count") not in ("", "1")


def read_history(root: Path) -> History:
    head = ask_git(root, "rev-parse", "--verify", "HEAD")
    if not head:
        return History()
    releases = filter(None, map(release, ask_git(root, "tag", "--points-at", head, "v[0-9]*").split()))
    tag = min(releases, key=len, default=None)  # a release, rather than its last candidate
    published = [
        found
        for remote, page in _github_remotes(root).items()
        if (found := _newest_published(root, head, remote, page))
    ]
    if not published:
        return History(commit=head, release=tag)
    newest = min(published, key=lambda one: (one.commits_behind, one.page != UPSTREAM, one.page))
    listed = ask_git(root, "ls-tree", "-r", "-z", newest.commit, "--", *corpus.FOLDERS)
    entries = (entry.partition("\t") for entry in listed.split("\0") if entry)
    blobs = {path: about.split()[2] for about, _, path in entries if corpus.wanted_file(path)}
    return History(commit=head, release=tag, link_base=f"{newest.page}/blob/{newest.commit}", blobs=blobs)


def github_page(url: str) -> str | None:
    """The web page of a remote, without any password that its address holds."""
    match = re.fullmatch(_GITHUB, url, re.ASCII | re.IGNORECASE)
    return f"https://github.com/{match[1]}" if match else None


def _github_remotes(root: Path) -> dict[str, str]:
    lines = ask_git(root, "config", "--get-regexp", r"^remote\..*\.url$").splitlines()
    urls = {
        key[len("remote.") : -len(".url")]: url for key, _, url in (line.partition(" ") for line in lines)
    }
    return {name: page for name, url in urls.items() if (page := github_page(url))}


def _newest_published(root: Path, head: str, remote: str, page: str) -> _Published | None:
    """`head`, or its newest ancestor that the remote is known to have."""
    fetched = [
        line.split()[0]
        for line in _git_file(root, "FETCH_HEAD").splitlines()
        if line.strip() and github_page(line.split()[-1]) == page
    ]
    # `clone --depth 1 --branch TAG` records its commit only as the end of a shallow history.
    cloned = _git_file(root, "shallow").split() if remote == "origin" else []
    known = [commit for commit in (*fetched, *cloned) if re.fullmatch("[0-9a-f]{40}", commit)][:500]
    unpublished = ["--ignore-missing", head, "--not", f"--remotes={remote}", *known]
    if ask_git(root, "rev-list", "--count", *unpublished) == "0":
        return _Published(page, head, commits_behind=0)
    commits = ask_git(root, "rev-list", "--boundary", *unpublished).split()
    boundary = [commit[1:] for commit in commits if commit.startswith("-")]
    return _Published(page, boundary[0], commits_behind=len(commits) - len(boundary)) if boundary else None


def _git_file(root: Path, name: str) -> str:
    try:
        return (root / ask_git(root, "rev-parse", "--git-path", name)).read_text(errors="replace")
    except OSError:
        return ""
