"""Asks git about a checkout, without writing to it or using the network."""

import hashlib
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from opfinder.errors import SourceError
from opfinder.indexers import corpus
from opfinder.sources.history import UPSTREAM, History
from opfinder.sources.versions import release

_TIMEOUT_SECONDS = 60
# A hook passes on the first three, for its own repository. The last overrules the options of a diff.
_NOT_INHERITED = ("GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_DIFF_OPTS")
_GITHUB = r"(?:\w+://)?(?:[^@/]+@)?(?:www\.)?github\.com(?::\d+/|[:/])/?([\w.-]+/[\w.-]+?)(?:\.git)?/?"


class GitError(SourceError):
    """git could not answer. The caller adds the next step."""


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


def git_output(root: Path, *arguments: str, optional: bool = False) -> bytes:
    """What git prints. Raises `GitError` if it fails, so an empty result is a true answer.

    `optional` is for look-ups that say "there is none" by exit code 1, as `config` does.
    """
    # A partial clone downloads missing objects on demand, unless it is allowed no protocol.
    environment = {**os.environ, **git_environment(root), "GIT_ALLOW_PROTOCOL": "none"}
    command = f"git {arguments[0]}"
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", *arguments],
            cwd=root,
            # Left alone, git finds the index of a linked worktree too, whose .git is a file.
            env={name: value for name, value in environment.items() if name not in _NOT_INHERITED},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"{command} took more than {_TIMEOUT_SECONDS} s") from None
    complaints = done.stderr.decode(errors="replace")
    causes = re.findall(r"^(?:fatal|error): (.*)", complaints, re.M)
    if done.returncode and not (optional and done.returncode == 1 and not causes):
        cause = causes[-1] if causes else complaints.strip()[-200:] or f"exit code {done.returncode}"
        raise GitError(f"{command} failed: {cause}")
    # git goes on, and succeeds, after skipping a file or folder that it cannot read.
    if skipped := re.search(
        r"could not open directory .*|^(?!warning).*: Permission denied", complaints, re.M
    ):
        raise GitError(f"{command} failed: {skipped[0]}")
    return done.stdout


def ask_git(root: Path, *arguments: str, optional: bool = False) -> str:
    """`git_output` as text, without the last line's end. File names are decoded as `os` does."""
    return os.fsdecode(git_output(root, *arguments, optional=optional)).removesuffix("\n")


def find_commit(root: Path, name: str) -> str:
    """The id of the commit that a name means; empty if there is none."""
    wanted = f"{name}^{{commit}}"
    return ask_git(root, "rev-parse", "--quiet", "--verify", "--end-of-options", wanted, optional=True)


def tree_blobs(root: Path, commit: str, *folders: str) -> dict[str, str]:
    """The blob id of each file in a commit, by path."""
    listed = ask_git(root, "ls-tree", "-r", "-z", commit, "--", *folders).split("\0")
    entries = (
        (about.split(), path) for about, _, path in (entry.partition("\t") for entry in listed) if path
    )
    return {path: blob for (_, kind, blob), path in entries if kind == "blob"}


def holds_blob(file: Path, blob: str) -> bool:
    """Whether a file has the content with this id. A checkout may have turned its line ends into CRLF."""
    if file.is_symlink() or not file.is_file():
        return False
    data = file.read_bytes()
    return any(
        hashlib.sha1(b"blob %d\0%b" % (len(form), form), usedforsecurity=False).hexdigest() == blob
        for form in (data, data.replace(b"\r\n", b"\n"))
    )


def shallow_commits(root: Path) -> list[str]:
    """The commits at which a download with `--depth` cut the history."""
    return _git_file(root, "shallow").split()


def read_history(root: Path) -> History:
    """A checkout's commit, its release tag, and what GitHub has of it. Raises `GitError`."""
    head = find_commit(root, "HEAD")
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
    listed = tree_blobs(root, newest.commit, *corpus.FOLDERS)
    blobs = {path: blob for path, blob in listed.items() if corpus.wanted_file(path)}
    return History(commit=head, release=tag, link_base=f"{newest.page}/blob/{newest.commit}", blobs=blobs)


def github_page(url: str) -> str | None:
    """The web page of a remote, without any password that its address holds."""
    match = re.fullmatch(_GITHUB, url, re.ASCII | re.IGNORECASE)
    return f"https://github.com/{match[1]}" if match else None


def _github_remotes(root: Path) -> dict[str, str]:
    lines = ask_git(root, "config", "--get-regexp", r"^remote\..*\.url$", optional=True).splitlines()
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
    cloned = shallow_commits(root) if remote == "origin" else []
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
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise GitError(f"cannot read git's file {name}: {error.strerror}") from None
