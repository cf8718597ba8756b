"""Downloads one commit of the indexed folders with git. The only part of opfinder that uses the network."""

import io
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from opfinder.errors import SourceError, UsageError
from opfinder.indexers import corpus
from opfinder.sources.cache import fetched_folder
from opfinder.sources.git import GitError, ask_git, find_commit, git_environment, tree_blobs
from opfinder.sources.history import UPSTREAM
from opfinder.sources.staging import staged
from opfinder.sources.tree import is_tree
from opfinder.sources.versions import release, source_name
from opfinder.sources.wheel import installed_torch
from opfinder.support.processes import worker_process

_REF = r"\w[\w.+/-]{0,199}"  # no leading dash, so never an option; no colon or star, so never a refspec
_BUILT_FROM = re.compile(r"(\d+\.\d+)\.\d+\w*\+(?:git)?([0-9a-f]{7,40})\b")  # 2.7.0a0+ecf3bae40a.nv25.2
_PROGRESS = re.compile(r"(?:Receiving|Unpacking) objects: +\d+% \((\d+)/(\d+)\)")
_FETCH = ("fetch", "--progress", "--no-tags", "--no-recurse-submodules")
_ROOT_FILES = ("version.txt", ".gitignore", ".gitattributes")  # git status reads the last two
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.autocrlf=false",
    "fetch.negotiationAlgorithm=noop",
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",  # give up on a dead connection after a minute
    "http.lowSpeedTime=60",
)


@dataclass(frozen=True)
class Fetched:
    """A tree that `fetch` has put in the cache."""

    name: str  # what `--source` calls it
    root: Path
    commit: str
    downloaded: bool  # False if the cache had it already
    is_installed: bool  # it is the source of the installed torch, and so the default


class _MissingRevisionError(SourceError):
    """The repository has no such tag, branch or commit."""


class _Revision(NamedTuple):
    name: str
    refspec: str
    is_branch: bool = False
    commit: str | None = None  # to take if the tag does not exist yet
    short_id: str | None = None  # to look for in the history, in place of `refspec`


def fetch(
    version: str | None = None,
    *,
    repo: str | None = None,
    tests: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Fetched:
    """`version` is a release, a full commit id or a branch; by default, that of the installed torch.

    `tests` brings the test folder too.
    """
    revision, address = _revision(version), _address(repo)
    if not shutil.which("git"):
        raise SourceError("fetch needs git; install it, or pass a release tarball to --source")
    root = fetched_folder(revision.name)
    has_tests = (root / corpus.TESTS).is_dir()
    try:
        is_cached = is_tree(root) and not revision.is_branch and (has_tests or not tests)
        downloaded = not is_cached or bool(repo and _origin(root) != address)
        if downloaded:
            with staged(root) as folder:
                _Download(folder, address, revision, progress).run(with_tests=tests or has_tests)
        commit = ask_git(root, "rev-parse", "--verify", "HEAD")
    except GitError as error:
        raise SourceError(f"cannot fetch into {root}: {error}; move that folder, and try again") from None
    torch = installed_torch()
    is_installed = bool(torch and source_name(torch.version) == revision.name)
    return Fetched(root.name, root, commit, downloaded, is_installed)


def _origin(root: Path) -> str:
    return ask_git(root, "config", "remote.origin.url", optional=True)


def _revision(version: str | None) -> _Revision:
    torch = installed_torch()
    if version is None:
        if not torch:
            raise UsageError("torch is not installed, so name a version: opfinder fetch 2.6.0")
        version = torch.version
    if not re.fullmatch(_REF, version, re.ASCII) or ".." in version:
        raise UsageError(f"{version[:80]!r} is not a version, commit or branch; try: opfinder fetch 2.6.0")
    commit = torch and torch.commit()
    is_installed = torch and (source_name(version) == source_name(torch.version) or version.lower() == commit)
    if number := release(version):
        return _Revision(
            number, f"refs/tags/v{number}:refs/tags/v{number}", commit=commit if is_installed else None
        )
    if torch and commit and is_installed:
        return _Revision(source_name(torch.version), commit)
    if built_from := _BUILT_FROM.match(version):
        # Such a build is of main, or of the release branch of its series. A pattern may match nothing.
        branches = f"+HEAD:refs/history/main +refs/heads/release/{built_from[1]}*:refs/history/release*"
        return _Revision(source_name(version), branches, short_id=built_from[2])
    if re.fullmatch("[0-9a-fA-F]{40}", version):
        return _Revision(source_name(version), version.lower())
    if re.match(r"\d+\.\d+\.\d+(?:\.dev|[ab]\d|\+git)", version):
        raise UsageError(
            f"torch {version} has no tag, and its commit is not known here; "
            "pass the commit that its torch.version.git_version prints"
        )
    return _Revision(version, version, is_branch=True)


def _address(repo: str | None) -> str:
    if repo is None:
        return f"{UPSTREAM}.git"
    if repo and os.path.exists(local := os.path.expanduser(repo)):
        return os.path.abspath(local)
    if not repo.isprintable() or not re.match(
        r"(?:file|git|https?|ssh)://(?!-)|\w[\w.@-]*:(?![:-]|//)", repo
    ):
        raise UsageError(f"--repo {_without_secrets(repo)!r} is neither a folder nor a git, ssh or https URL")
    return repo


def _without_secrets(text: str) -> str:
    return re.sub(r"://[^/\s]+@", "://", text)


class _Download:
    def __init__(
        self, folder: Path, address: str, revision: _Revision, progress: Callable[[int, int], None] | None
    ):
        self._folder, self._address, self._revision, self._progress = folder, address, revision, progress

    def run(self, with_tests: bool) -> None:
        self._git("init", "--quiet", "--template=")
        self._git("remote", "add", "--", "origin", self._address)
        self._git("config", "core.sparseCheckout", "true")
        self._git("config", "core.symlinks", "false")  # a link in a stranger's fork could point anywhere
        wanted = (*corpus.FOLDERS, *_ROOT_FILES, *[corpus.TESTS, "pytest.ini"] * with_tests)
        (self._folder / ".git/info").mkdir(exist_ok=True)
        (self._folder / ".git/info/sparse-checkout").write_text("".join(f"/{path}\n" for path in wanted))

        download = (*_FETCH, "--filter=blob:none")
        refspec = self._whole_id() if self._revision.short_id else self._revision.refspec
        try:
            self._git(*download, "--depth=1", "--", "origin", refspec)
        except _MissingRevisionError:
            if not self._revision.commit:
                raise
            self._git(*download, "--depth=1", "--", "origin", self._revision.commit)
        commit = ask_git(self._folder, "rev-parse", "--verify", "FETCH_HEAD^{commit}")
        files = tree_blobs(self._folder, commit, *wanted)
        blobs = set(files.values())
        if corpus.OPERATOR_TABLE not in files:
            raise SourceError(
                f"{self._revision.name} of {_without_secrets(self._address)} is not PyTorch: "
                f"it has no {corpus.OPERATOR_TABLE}; check --repo"
            )
        # The checkout would download these by itself, but in silence. An old git leaves it to do so.
        self._git(*download, "--no-write-fetch-head", "--stdin", "origin", feed="\n".join(blobs), check=False)
        self._git("checkout", "--quiet", "--detach", commit)
        if not is_tree(self._folder) or ask_git(self._folder, "ls-files", "--deleted"):
            raise SourceError("git could not write every file; free some space and try again")

    def _whole_id(self) -> str:
        """No server gives a commit by a short id, so this reads the history, without its files, elsewhere."""
        folder = self._folder.parent / "history"
        folder.mkdir()
        history = _Download(folder, self._address, self._revision, self._progress)
        history._git("init", "--quiet", "--template=")
        history._git("remote", "add", "--", "origin", self._address)
        history._git(*_FETCH, "--filter=tree:0", "--", "origin", *self._revision.refspec.split())
        if commit := find_commit(folder, str(self._revision.short_id)):
            return commit
        raise SourceError(
            f"the commit {self._revision.short_id} of torch {self._revision.name} is on neither main nor its "
            f"release branch in {_without_secrets(self._address)}; name a fork with --repo, or a release"
        )

    def _git(self, *arguments: str, feed: str = "", check: bool = True) -> None:
        command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
        environment = {
            **git_environment(self._folder),
            "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
            "GIT_DEFAULT_HASH": "sha1",  # that of PyTorch's repository, whatever the user's default
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_LFS_SKIP_SMUDGE": "1",
        }
        (input_file := self._folder.parent / "input").write_text(feed)  # a pipe could fill up and stall
        messages = []
        with (
            input_file.open() as stdin,
            worker_process(
                command, environment, cwd=self._folder, stdin=stdin, stdout=DEVNULL, stderr=PIPE
            ) as process,
        ):
            assert process.stderr
            for line in io.TextIOWrapper(process.stderr, errors="replace"):  # splits at "\r" too
                if not (step := _PROGRESS.match(line)):
                    messages.append(line.strip())
                elif self._progress:
                    self._progress(int(step[1]), int(step[2]))
            failed = process.wait()
        if failed and check:
            raise self._explain(messages)

    def _explain(self, messages: list[str]) -> SourceError:
        text, name, repo = "\n".join(messages), self._revision.name, _without_secrets(self._address)
        if re.search("couldn't find remote ref|not our ref|unadvertised object|invalid refspec", text):
            if re.fullmatch("[0-9a-f]{7,39}", self._revision.refspec):
                return SourceError(f"git cannot fetch the short commit id {name}; give all 40 characters")
            missing = self._revision.refspec.rpartition(":")[2].replace("refs/tags/", "tag ")
            return _MissingRevisionError(
                f"{repo} has no {missing}; check the version, or name a fork with --repo"
            )
        causes = [
            line.partition(": ")[2] for line in messages if line.startswith(("fatal: ", "error: ", "ssh: "))
        ]
        cause = _without_secrets(causes[0] if causes else "git failed").rstrip(".")
        if re.search("No space left|quota exceeded|File too large", text):
            return SourceError(f"cannot fetch {name}: {cause}; free some space, or set OPFINDER_CACHE")
        return SourceError(
            f"cannot fetch {name} from {repo}: {cause}; check the address and your connection, "
            "or pass a release tarball to --source"
        )
