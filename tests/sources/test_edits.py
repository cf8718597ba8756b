"""Neither `fetch` nor `cache clean` removes a tree that is not proved unedited."""

import os
import shutil

import pytest

from opfinder.errors import SourceError
from opfinder.sources import fetch as fetching
from opfinder.sources.cache_contents import clean_cache
from opfinder.sources.fetch import fetch
from tests.sources.trees import CPU, YAML, commit, edit, git, write


@pytest.fixture
def repo(tree):
    commit(write(tree, {".gitignore": "build\n", ".gitattributes": "*.bat text eol=crlf\n"}))
    commit(write(tree, {"torch/make.bat": "one\ntwo\n"}))
    return tree.as_uri()


@pytest.fixture(params=[pytest.param("whole", marks=pytest.mark.slow), "without .gitignore"])
def root(request, repo, monkeypatch):
    """A fetched tree. `git status` fails in one that lacks .gitignore, as earlier releases fetched them."""
    with monkeypatch.context() as patch:
        if request.param != "whole":
            patch.setattr(fetching, "_ROOT_FILES", ("version.txt",))
        return fetch("main", repo=repo).root


def change(root):
    edit(root, CPU, "a / 2", "a / 3")


def commit_change(root, *options):
    change(root)
    git(root, "update-index", CPU)
    parents = [] if "--amend" in options else ["-p", "HEAD"]
    return git(root, "commit-tree", git(root, "write-tree", "--missing-ok"), *parents, "-m", "Mine")


def put_aside(root, ref):
    """Leaves the files as they were fetched, and a commit that only `ref` leads to."""
    git(root, "update-ref", ref, commit_change(root))
    edit(root, CPU, "a / 3", "a / 2")
    git(root, "update-index", CPU)


def amend_without_a_reflog(root):
    git(root, "update-ref", "HEAD", commit_change(root, "--amend"))
    shutil.rmtree(root / ".git/logs")


WORK = {
    "edited": change,
    "untracked": lambda root: write(root, {"torch/mine.py": "1"}),
    "ignored": lambda root: write(root, {"build/mine.txt": "1"}),
    "among bytecode": lambda root: write(root, {"torch/__pycache__/mine.txt": "1"}),
    "outside the sparse checkout": lambda root: write(root, {"docs/notes.md": "mine"}),
    "deleted": lambda root: (root / CPU).unlink(),
    "no longer a tree": lambda root: (root / YAML).unlink(),
    "linked": lambda root: (root / "mine").symlink_to(root / "torch"),
    "assumed unchanged": lambda root: (git(root, "update-index", "--assume-unchanged", CPU), change(root)),
    "only staged": lambda root: (commit_change(root), edit(root, CPU, "a / 3", "a / 2")),
    "committed": lambda root: git(root, "update-ref", "HEAD", commit_change(root)),
    "amended": amend_without_a_reflog,
    "stashed": lambda root: put_aside(root, "refs/stash"),
    "on a branch": lambda root: put_aside(root, "refs/heads/mine"),
    "a worktree": lambda root: git(root, "worktree", "add", "--no-checkout", "--detach", "../../../linked"),
    "no repository": lambda root: shutil.rmtree(root / ".git"),
    "a damaged index": lambda root: (root / ".git/index").write_text("damaged"),
}


@pytest.mark.parametrize("work", WORK)
def test_work_of_any_kind_is_kept(root, repo, work):
    WORK[work](root)
    before = sorted(root.rglob("*"))
    with pytest.raises(SourceError, match="lose your edits"):
        fetch("main", repo=repo)
    assert clean_cache().removed == ()
    assert sorted(root.rglob("*")) == before


def test_an_unedited_tree_is_replaced_and_removed(root, repo):
    write(root, {"torch/__pycache__/a.cpython-311.pyc": ""})
    for path in (CPU, "torch/make.bat"):
        os.utime(root / path, (1e9, 1e9))
    assert fetch("main", repo=repo).downloaded
    assert git(root, "status", "--porcelain") == ""
    assert [entry.path for entry in clean_cache().removed] == [root]


def test_without_git_a_tree_is_kept_and_the_cause_named(root, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (reason,) = clean_cache().kept.values()
    assert "git cannot be run" in reason and root.is_dir()


def test_an_edit_during_the_download_is_kept(root, repo):
    with pytest.raises(SourceError, match=r"you added mine\.txt"):
        fetch("main", repo=repo, progress=lambda *step: write(root, {"mine.txt": "1"}))
    assert (root / "mine.txt").exists()
