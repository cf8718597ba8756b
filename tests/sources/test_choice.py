import json
import os
import shutil

import pytest

from opfinder.errors import SourceError
from opfinder.sources.cache import fetched_folder
from opfinder.sources.versions import source_name
from opfinder.sources.wheel import installed_torch
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import (
    CPU,
    OPS,
    assert_refused,
    commit,
    defining_files,
    first_hit,
    wait_until_settled,
    write,
)


def test_the_first_source_that_applies_is_chosen(tmp_path, monkeypatch, install_torch):
    def chosen(source=None):
        found = open_workspace(source).source
        return found.kind, found.root

    install_torch("2.9.1+cu128")
    monkeypatch.chdir(tmp_path)
    write(fetched_folder("2.8.0"))
    assert chosen() == ("installed", tmp_path / "site-2.9.1+cu128")
    fetched = write(fetched_folder("2.9.1"))
    assert chosen() == ("fetched", fetched)
    monkeypatch.chdir((write(tmp_path / "around") / OPS).parent)
    assert chosen() == ("checkout", tmp_path / "around")
    monkeypatch.setenv("OPFINDER_SOURCE", str(write(tmp_path / "variable")))
    assert chosen() == ("folder", tmp_path / "variable")
    assert chosen(write(tmp_path / "option")) == ("folder", tmp_path / "option")
    assert chosen("v2.8") == ("fetched", fetched_folder("2.8.0"))
    assert chosen("bundled") == chosen("2.6.0") == ("bundled", None)


@pytest.mark.parametrize(
    "name", ["with spaces", "-dash", "q?mode=ro#%41", "naïve [x]", os.fsdecode(b"caf\xe9")]
)
def test_any_folder_name_works_for_the_tree_and_the_cache(tmp_path, monkeypatch, name):
    try:
        tree = write(tmp_path / name)
    except OSError:
        pytest.skip("this file system refuses the name")
    monkeypatch.setenv("OPFINDER_CACHE", str(tmp_path / f"{name} cache"))
    wait_until_settled(tree)
    for _ in ("cold", "warm"):
        workspace = open_workspace(tree)
        assert defining_files(workspace.index, "halve_kernel") == [CPU]
        assert workspace.index_notices == []
    assert workspace.index.layers[0].file


def test_a_link_and_its_target_share_one_index(tree, tmp_path, cache):
    (tmp_path / "link").symlink_to(tree)
    assert open_workspace(tmp_path / "link").source.root == open_workspace(tree).source.root == tree
    assert len(list(cache.rglob("*.sqlite"))) == 1


def test_a_checkout_is_never_written_to(tree, cli):
    def state():
        return {path: path.stat().st_ctime_ns for path in (tree, *tree.rglob("*"))}

    commit(tree)
    before = state()
    assert first_hit(cli("where", "--json", "halve", cwd=tree))["path"] == CPU
    assert state() == before


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("pytorch/docs", "did you mean"),
        (".", "did you mean"),
        ("other", "it has no aten/src/ATen/native/native_functions.yaml"),
        ("site/torch", "without its dist-info folder; reinstall it"),
        ("missing", "no such file"),
        ("loop", "symbolic links"),
        ("pipe", "not a folder or a regular file"),
        ("x" * 5000, "name too long"),
        ("2.9", "run: opfinder fetch 2.9.0"),
        ("", "not a path"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_a_source_is_refused_with_the_next_step(tree, tmp_path, monkeypatch, source, words):
    write(tmp_path, {"other/main.cpp": "", "site/torch/torch_version.py": ""})
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SourceError) as caught:
        open_workspace(source)
    assert words in str(caught.value)


def test_a_bad_source_is_an_error_in_json_too(tmp_path, cli):
    result = cli("where", "--json", "div", env={"OPFINDER_SOURCE": str(tmp_path)})
    assert_refused(result, "OPFINDER_SOURCE", "not a PyTorch source tree")
    assert "not a PyTorch source tree" in json.loads(result.stdout)["error"]


def test_an_extension_must_be_a_folder_with_code(tree, tmp_path):
    with pytest.raises(SourceError, match="is not a folder"):
        open_workspace(tree, [tmp_path / "missing"])
    assert open_workspace(tree, [tree / "docs"]).index_notices == [
        f"--extra {tree}/docs holds no source files"
    ]


def test_a_deleted_working_directory_falls_back_to_the_installed_torch(tree, monkeypatch):
    monkeypatch.chdir(tree)
    shutil.rmtree(tree)
    assert open_workspace().source.kind == "installed"
    assert open_workspace("bundled").source.kind == "bundled"


@pytest.mark.parametrize(
    ("folder", "stated", "tag", "expected"),
    [
        ("pytorch", "2.6.0a0\n", None, ("2.6.0", False)),
        ("pytorch-v1.13.1", "1.13.0a0\n", None, ("1.13.1", False)),
        ("cuda-12.4.1", "2.6.0a0\n", None, ("2.6.0", False)),
        ("pytorch", "1.13.0a0\n", "v1.13.1", ("1.13.1", True)),
        ("pytorch", "2.6.0a0\n", "v2.6.0-rc2", ("2.6.0-rc2", True)),
        ("pytorch", "\0garbage", None, ("unknown", False)),
    ],
)
def test_the_version_is_as_exact_as_the_tree_allows(tmp_path, folder, stated, tag, expected):
    tree = write(write(tmp_path / folder), {"version.txt": stated})
    if tag:
        commit(tree, tag)
    assert open_workspace(tree).version[:2] == expected


@pytest.mark.parametrize(
    ("installed", "source", "command"),
    [
        ("2.6.0+cu124", "bundled", None),
        ("2.6.1", "bundled", None),
        ("2.6.1", "tree", None),  # version.txt cannot tell one patch release from another
        ("2.13.0+cpu", "tree", "opfinder fetch 2.13.0"),
        ("2.7.0.dev20250101+cu126", "tree", "opfinder fetch"),
    ],
)
def test_one_notice_says_when_the_installed_torch_differs(tree, install_torch, installed, source, command):
    install_torch(installed)
    notices = open_workspace(tree if source == "tree" else source).notices
    assert [notice.rpartition("run: ")[2] for notice in notices] == ([command] if command else [])


@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("2.6.0+cu124", "2.6.0"),
        ("v2.6", "2.6.0"),
        ("2.5.1.post303", "2.5.1"),
        ("2.7.0rc3", "2.7.0-rc3"),
        ("2.7.0.dev20250101+rocm6.3", "2.7.0.dev20250101"),
        ("2.7.0a0+git1a2b3c4", "2.7.0a0+git1a2b3c4"),
        ("2.8.0+rocm6.4", "2.8.0"),
        ("2.8.0+rocm7.0.2.lw.git245bf6ed", "2.8.0+rocm7.0.2.lw.git245bf6ed"),
    ],
)
def test_builds_of_one_source_share_a_name(version, name):
    assert source_name(version) == name


def test_a_torch_installed_without_a_wheel_is_found(tmp_path, monkeypatch):
    files = {
        "torch.egg-info/PKG-INFO": "Name: torch\nVersion: 2.7.0a0+gitabc\n",
        "torch-tools-1.dist-info/x": "",
    }
    monkeypatch.syspath_prepend(write(tmp_path / "site", files))
    assert installed_torch().version == "2.7.0a0+gitabc"
