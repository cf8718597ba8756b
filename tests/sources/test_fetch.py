"""Every fetch here names a repository that the test made."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from opfinder.errors import SourceError, UsageError
from opfinder.index.listing import list_tree
from opfinder.sources.fetch import fetch
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import CPU, FILES, YAML, assert_refused, commit, edit, first_hit, git, write


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def commits(tree):
    """The release 2.5.1, then a later commit on main."""
    release = commit(write(tree, {"version.txt": "2.5.0a0\n"}), "v2.5.1")
    edit(tree, CPU, "halve_kernel", "later_kernel")
    return release, commit(tree)


@pytest.fixture
def repo(tree, commits):
    return str(tree)


def test_the_default_is_the_installed_release_and_queries_then_use_it(repo, commits, install_torch, cli):
    install_torch("2.5.1+cu124")
    fetched = json.loads(cli("fetch", "--json", "--repo", repo).stdout)
    assert (fetched["commit"], fetched["downloaded"]) == (commits[0], True)
    result = cli("where", "--json", "halve")
    assert first_hit(result)["name"] == "halve_kernel"
    assert json.loads(result.stdout)["source"] == fetched["source"]
    assert (fetched["source"]["version"], fetched["source"]["kind"], result.stderr) == (
        "2.5.1",
        "fetched",
        "",
    )


def test_a_nightly_is_fetched_by_its_commit(repo, commits, install_torch):
    install_torch("2.6.0.dev20241101+cu124", commits[1])
    assert fetch(repo=repo).commit == commits[1]
    workspace = open_workspace()
    assert (workspace.source.kind, workspace.source.version) == ("fetched", "2.6.0.dev20241101")
    assert workspace.notices == []


def test_a_build_whose_commit_is_unknown_asks_for_it(repo, install_torch):
    install_torch("2.6.0.dev20241101+cu124")
    with pytest.raises(UsageError, match="git_version"):
        fetch(repo=repo)


def test_a_build_that_names_a_short_commit_in_its_version_is_fetched(repo, commits, install_torch):
    install_torch(f"2.6.0a0+{commits[0][:10]}.nv24.12")
    fetched = fetch(repo=repo)
    assert (fetched.commit, fetched.is_installed, open_workspace().source.kind) == (
        commits[0],
        True,
        "fetched",
    )
    assert fetch(repo=repo).downloaded is False
    with pytest.raises(SourceError, match="neither main nor its release branch"):
        fetch("2.6.0a0+0123456789.nv24.12", repo=repo)


def test_a_release_whose_tag_does_not_exist_yet_is_fetched_by_its_commit(repo, commits, install_torch):
    install_torch("2.7.0+cu126", commits[1])
    assert fetch(repo=repo).commit == commits[1]


def test_a_git_that_defaults_to_sha256_can_fetch(repo, commits, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    assert fetch("2.5.1", repo=repo).commit == commits[0]


def test_only_one_commit_of_the_indexed_folders_is_downloaded(tree, repo, commits):
    steps = []
    root = fetch(commits[1], repo=tree.as_uri(), progress=lambda *step: steps.append(step)).root
    assert not (root / "docs").exists()
    objects = git(root, "cat-file", "--batch-check", "--batch-all-objects")
    assert git(tree, "rev-parse", f"HEAD:{CPU}") in objects
    assert git(tree, "rev-parse", "HEAD:docs/notes.md") not in objects
    assert commits[0] not in objects
    assert steps[-1] == (len(FILES) - 1, len(FILES) - 1)
    assert open_workspace(commits[1]).source.root == root


def test_a_server_that_cannot_filter_works_too(tree, repo):
    git(tree, "config", "uploadpack.allowFilter", "false")
    root = fetch("2.5.1", repo=repo).root
    assert (root / CPU).read_text() == FILES[CPU]
    assert not (root / "docs").exists()


def test_a_release_is_fetched_once_but_a_branch_or_another_fork_again(tree, repo, tmp_path):
    assert [fetch("2.5.1", repo=repo).downloaded for _ in range(2)] == [True, False]
    fetch("main", repo=repo)
    newest = commit(write(tree, {"torch/new.py": ""}))
    assert fetch("main", repo=repo).commit == newest
    forked = commit(write(tmp_path / "fork"), "v2.5.1")
    assert fetch("2.5.1", repo=str(tmp_path / "fork")).commit == forked


def test_fetching_again_never_loses_edits_or_the_old_tree(repo, tmp_path):
    root = fetch("main", repo=repo).root
    with pytest.raises(SourceError, match="cannot fetch"):
        fetch("main", repo=(tmp_path / "gone").as_uri())
    edit(root, CPU, "a / 2", "a / 3")
    with pytest.raises(SourceError, match="lose your edits"):
        fetch("main", repo=repo)
    assert "a / 3" in (root / CPU).read_text()


@pytest.mark.parametrize(
    ("version", "words"),
    [
        ("9.9", "has no tag v9.9.0"),
        ("nothing", "has no nothing"),
        ("1a2b3c4", "all 40"),
        ("f" * 40, "has no fff"),
    ],
)
def test_an_unknown_version_leaves_no_tree(repo, cache, cli, version, words):
    result = cli("fetch", "--json", "--repo", repo, version)
    assert_refused(result, words)
    assert words in json.loads(result.stdout)["error"]
    assert list(cache.glob("*/*")) == []


def test_another_project_is_refused(tree, repo, cache):
    (tree / YAML).unlink()
    commit(tree)
    with pytest.raises(SourceError, match="is not PyTorch"):
        fetch("main", repo=repo)
    assert list(cache.glob("*/*")) == []


def test_without_git(repo, cli):
    assert_refused(cli("fetch", "2.5.1", "--repo", repo, env={"PATH": ""}), "needs git")


def test_offline_names_the_cause_but_not_the_password(cache, cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = cli("fetch", "2.5.1", "--repo", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/x")
    assert_refused(result, "cannot fetch 2.5.1", "connection")
    assert "secret" not in result.stderr
    assert list(cache.glob("*/*")) == []


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_tree_and_no_git(cache, sent):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        url = f"git://127.0.0.1:{silent.getsockname()[1]}/x"
        with subprocess.Popen(
            [sys.executable, "-m", "opfinder", "fetch", "2.5.1", "--repo", url],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            connection, _ = silent.accept()
            process.send_signal(sent)
            complaints = process.communicate(timeout=60)[1]
        with connection:
            connection.settimeout(60)
            while connection.recv(4096):  # ends only when git has gone
                pass
    assert process.returncode == 128 + sent
    assert complaints == "opfinder: the download was interrupted; nothing was kept\n"
    assert list(cache.glob("*/*")) == []


@pytest.mark.parametrize(
    "version", ["--upload-pack=touch ran", "-x", "main:other", "../up", "a/../b", "a b", "", "*"]
)
def test_a_version_never_becomes_an_option_or_a_path(repo, cache, version):
    with pytest.raises(UsageError, match="is not a version"):
        fetch(version, repo=repo)
    assert not cache.exists()


@pytest.mark.parametrize(
    "address", ["--upload-pack=touch ran", "ext::touch ran", "ssh://-oProxyCommand=x/y", "", "a:-b"]
)
def test_a_repository_never_becomes_an_option_or_a_command(cache, address):
    with pytest.raises(UsageError, match="--repo"):
        fetch("2.5.1", repo=address)
    assert not cache.exists()


def test_a_folder_named_like_an_option_is_only_a_folder(tree, repo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree.rename("--upload-pack=touch ran")
    assert fetch("2.5.1", repo="--upload-pack=touch ran").downloaded
    assert not list(tmp_path.rglob("ran"))


def test_a_link_in_a_fork_is_not_made(tree, repo, tmp_path):
    (tree / "aten/src/ATen/outside").symlink_to(tmp_path)
    commit(tree)
    assert not (fetch("main", repo=repo).root / "aten/src/ATen/outside").is_symlink()


def test_a_real_tree_arrives_whole(real_tree, tmp_path):
    git(tmp_path, "init", "--bare", bare := tmp_path / "pytorch.git")
    options = ["--git-dir", bare, "--work-tree", real_tree, "-c", "core.compression=0"]
    paths = [*list_tree(real_tree).files, "version.txt", "tools/build_libtorch.py"]
    git(real_tree, *options, "update-index", "--add", "--", *paths)
    git(real_tree, *options, "commit", "--message", "2.6.0")
    git(bare, "tag", "v2.6.0")
    git(bare, "config", "pack.window", "0")  # the search for deltas would take most of the time
    git(bare, "config", "uploadpack.allowFilter", "true")
    root = fetch("2.6.0", repo=str(bare)).root
    sizes = [{path: stamp[2] for path, stamp in list_tree(tree).files.items()} for tree in (root, real_tree)]
    assert sizes[0] == sizes[1]
    assert os.listdir(root / "tools") == ["autograd"]
    shutil.rmtree(tmp_path)


def test_the_test_folder_comes_only_when_it_is_asked_for(tree, repo):
    write(tree, {"test/test_halves.py": "def test_halve(): ...\n"})
    head = commit(tree)
    assert not (fetch(head, repo=repo).root / "test").exists()
    assert (fetch(head, repo=repo, tests=True).root / "test/test_halves.py").is_file()
    assert not fetch(head, repo=repo, tests=True).downloaded
