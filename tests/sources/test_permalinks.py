"""A link is given only where the published file is the text that was indexed. No test contacts GitHub."""

import shutil

import pytest

from opfinder.sources.git import github_page
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import CPU, CUDA, OPS, commit, edit, git, wait_until_settled, write

UPSTREAM = "https://github.com/pytorch/pytorch"


def link(tree, path=CPU):
    return open_workspace(tree).permalink(path, 3)


def clone(origin, folder, url, *options):
    git(origin, "clone", *options, origin.as_uri(), folder)
    git(folder, "remote", "set-url", "origin", url)
    return folder


@pytest.fixture
def published(tree):
    return commit(tree, "v2.6.0")


@pytest.fixture
def checkout(tree, published, tmp_path):
    return clone(tree, tmp_path / "checkout", f"{UPSTREAM}.git")


def test_a_clean_checkout_links_to_its_commit(checkout, published):
    assert link(checkout) == f"{UPSTREAM}/blob/{published}/{CPU}#L3"


@pytest.mark.parametrize("options", [["--depth=1", "--branch=v2.6.0"], ["--config=core.autocrlf=true"]])
def test_a_shallow_or_crlf_clone_of_a_fork_links_to_the_fork(tree, published, tmp_path, options):
    fork = clone(tree, tmp_path / "fork", "git@github.com:someone/pytorch.git", *options)
    assert link(fork) == f"https://github.com/someone/pytorch/blob/{published}/{CPU}#L3"


def test_a_worktree_links_like_its_checkout(checkout, published, tmp_path):
    git(checkout, "worktree", "add", tmp_path / "second")
    assert published in link(tmp_path / "second")


def test_edited_and_new_files_lose_their_links_until_they_are_pushed(checkout, published):
    new = OPS.replace("Ops", "New")
    edit(checkout, CPU, "void", "\nvoid")
    write(checkout, {new: "void fresh() {}\n"})
    assert (link(checkout), link(checkout, new)) == (None, None)
    assert published in link(checkout, CUDA)

    local = commit(checkout)
    wait_until_settled(checkout)
    assert (link(checkout), link(checkout, new)) == (None, None)
    assert published in link(checkout, CUDA)

    git(checkout, "update-ref", "refs/remotes/origin/main", local)  # as a push does
    assert local in link(checkout)
    assert local in link(checkout, new)


def test_git_runs_again_only_when_a_ref_moves(checkout, published, monkeypatch):
    wait_until_settled(checkout)
    link(checkout)
    monkeypatch.setattr("opfinder.sources.git.read_history", lambda root: pytest.fail("git ran again"))
    assert published in link(checkout)


def test_no_link_without_a_commit_that_github_has(tree, published, tmp_path, checkout):
    assert link(tree) is None
    git(tree, "remote", "add", "origin", UPSTREAM)
    assert link(tree) is None
    assert link(clone(tree, tmp_path / "private", "https://git.example.invalid/pytorch/pytorch")) is None
    assert link(write(checkout / "vendored")) is None


def test_a_checkout_works_without_git_or_with_a_broken_one(checkout, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert link(checkout) is None
    shutil.rmtree(checkout / ".git/objects")
    assert link(checkout) is None


def test_a_hooks_repository_is_not_mistaken_for_the_tree(checkout, published, tmp_path, monkeypatch):
    commit(other := write(tmp_path / "other", {"a": "b"}))
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    assert published in link(checkout)


def test_a_copy_of_the_bundled_release_links_the_files_that_are_unchanged(tree, real_tree):
    path = "aten/src/ATen/native/Fill.cpp"
    shutil.copy(real_tree / path, tree / path)
    assert link(tree, path) == f"{UPSTREAM}/blob/v2.6.0/{path}#L3"
    edit(tree, path, "namespace at", "\nnamespace at")
    assert link(tree, path) is None


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("https://me:secret@github.com/me/torch.git", "https://github.com/me/torch"),
        ("ssh://git@github.com:22/me/torch/", "https://github.com/me/torch"),
        ("https://github.com.example.invalid/me/torch", None),
        ("/home/me/github.com/me/torch", None),
    ],
)
def test_remote_addresses(url, page):
    assert github_page(url) == page
