"""What `affected` takes for a checkout's change. It never says "nothing" for what it did not see."""

import os
import re
import shutil

import pytest

from opfinder import Finder
from opfinder.errors import SourceError
from opfinder.sources.fetch import fetch
from tests.sources.trees import YAML, assert_refused, commit, edit, git, write

NATIVE = "aten/src/ATen/native"
KERNEL = f"{NATIVE}/cpu/BlendKernel.cpp"


@pytest.fixture
def checkout(own_tree):
    commit(own_tree)
    git(own_tree, "update-ref", "refs/remotes/origin/main", "HEAD")
    return own_tree


def changed(root, *places, **options):
    return [node.name for node in Finder(root).affected(places, **options).functions]


def edit_kernel(root):
    edit(root, KERNEL, "(a + b) / 2", "a / 2 + b / 2")


def remove(root, path, pattern):
    text, count = re.subn(pattern, "", (root / path).read_text(), count=1, flags=re.S)
    assert count
    (root / path).write_text(text)


@pytest.mark.slow
def test_changes_since_main_count_whether_committed_or_not(own_tree):
    commit(own_tree)
    git(own_tree, "branch", "-M", "main")
    assert Finder(own_tree).affected().notes == ("nothing has changed",)
    git(own_tree, "checkout", "-q", "-b", "work")
    edit_kernel(own_tree)
    commit(own_tree)
    edit(own_tree, KERNEL, "{ return b; }", "{ return -b; }")
    assert changed(own_tree) == ["blend_kernel", "blend_gloss_kernel"]
    assert changed(own_tree, base="HEAD") == ["blend_gloss_kernel"]


@pytest.mark.parametrize("remote", ["origin", "upstream", "meta"])
def test_a_commit_on_main_counts_until_the_shared_main_has_it(own_tree, remote):
    start = commit(own_tree)
    git(own_tree, "update-ref", f"refs/remotes/{remote}/main", start)
    edit_kernel(own_tree)
    commit(own_tree)
    if remote == "upstream":  # pushed to the user's fork
        git(own_tree, "update-ref", "refs/remotes/origin/main", "HEAD")
    assert changed(own_tree) == ["blend_kernel"] and Finder(own_tree).affected().base == start
    git(own_tree, "update-ref", f"refs/remotes/{remote}/main", "HEAD")
    assert Finder(own_tree).affected().notes == ("nothing has changed",)


def test_without_a_remote_commits_count_from_a_release_or_are_said_to_be_left_out(own_tree):
    start = commit(own_tree)
    edit_kernel(own_tree)
    commit(own_tree)
    (note,) = Finder(own_tree).affected().notes
    assert "--base" in note
    git(own_tree, "tag", "v2.6.0", start)
    assert changed(own_tree) == ["blend_kernel"]


@pytest.mark.parametrize(
    ("path", "pattern", "operator"),
    [
        (KERNEL, r"void blend_kernel.*?\n}\n", "aten::blend.out"),
        (KERNEL, r" +\[\]\(Vectorized[^\n]*\n", "aten::blend.out"),
        (KERNEL, r"ALSO_REGISTER[^\n]*\n", "aten::blend.out"),
        (KERNEL, r"\nLOOP_AND_REGISTER\(wobble\)", "aten::wobble.out"),
        (YAML, r"- func: factor.*?\n\n", "aten::factor"),
        (YAML, r"    MPS: blend_out_mps\n", "aten::blend.out"),
        ("tools/autograd/derivatives.yaml", r"- name: wobble.*?\n\n", "aten::wobble"),
        ("torch/_decomp/decompositions.py", r"@register[^\n]*\n", "aten::sharpen"),
    ],
)
def test_deleted_lines_reach_what_they_served(checkout, path, pattern, operator):
    remove(checkout, path, pattern)
    found = Finder(checkout).affected()
    assert operator in found.operators[:3]


def test_a_deleted_function_has_no_line_and_keeps_its_tests(checkout):
    write(
        checkout,
        {"test/test_nn.py": "import torch.nn.functional as F\ndef test_it():\n    F.treat_blend(x)\n"},
    )
    git(checkout, "update-ref", "refs/remotes/origin/main", commit(checkout))
    remove(checkout, "torch/nn/functional.py", r"def treat_blend.*")
    found = Finder(checkout).affected()
    assert [(node.name, node.line, node.note) for node in found.functions] == [
        ("torch.nn.functional.treat_blend", None, "deleted")
    ]
    assert found.commands == ("pytest test/test_nn.py -k test_it",)


@pytest.mark.parametrize("name", [None, "Mix.cpp", 'a "b" [c]*.cpp', "größe.cpp", "Mix.txt"])
def test_a_deleted_or_moved_file_counts_whole(checkout, name):
    git(checkout, *(["mv", KERNEL, f"{NATIVE}/cpu/{name}"] if name else ["rm", KERNEL]))
    assert {"aten::blend.out", "aten::wobble.out"} <= set(Finder(checkout).affected().operators)
    assert "blend_kernel" in changed(checkout, KERNEL)


def test_lines_are_found_whatever_the_files_name_and_gits_settings(checkout, monkeypatch):
    odd = f'{NATIVE}/cpu/a "b" [c] ü.cpp'
    git(checkout, "mv", KERNEL, odd)
    commit(write(checkout, {".gitattributes": "*.cpp -diff\n"}))
    git(checkout, "config", "diff.noprefix", "true")
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u20")
    edit(checkout, odd, "(a + b) / 2", "a")
    assert changed(checkout, base="HEAD") == ["blend_kernel"]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_counts(checkout, flag):
    git(checkout, "update-index", flag, KERNEL)
    edit_kernel(checkout)
    assert "blend_kernel" in changed(checkout)


def test_a_linked_worktree(checkout, tmp_path):
    git(checkout, "worktree", "add", "-b", "work", linked := tmp_path / "linked")
    edit_kernel(linked)
    assert changed(linked) == ["blend_kernel"]


def test_a_fetched_tree_without_a_gitignore(checkout, monkeypatch):
    commit(write(checkout, {".gitignore": "build\n"}))
    monkeypatch.setattr("opfinder.sources.fetch._ROOT_FILES", ("version.txt",))
    root = fetch("main", repo=checkout.as_uri()).root
    edit_kernel(root)
    assert changed(root) == ["blend_kernel"]
    shutil.rmtree(root)


@pytest.mark.slow
def test_a_failing_git_is_an_error(checkout, cli):
    assert_refused(cli("affected", "--source", checkout, env={"PATH": ""}), "git cannot be run")
    (checkout / ".git/index").write_text("damaged")
    with pytest.raises(SourceError, match=r"cannot tell what changed.*git diff failed"):
        Finder(checkout).affected()


def test_each_file_that_leads_to_no_test_is_named(checkout):
    write(checkout, {"setup.py": "", f"{NATIVE}/Alone.cpp": "void alone() {}\n", "torch/broken.py": "def ("})
    assert "does not mean that none" in Finder(checkout).affected().notes[-1]
    edit_kernel(checkout)
    notes = "\n".join(Finder(checkout).affected().notes)
    assert "not followed: setup.py" in notes and "not fully followed: torch/broken.py" in notes
    assert f"the index can see: {NATIVE}/Alone.cpp" in notes


@pytest.mark.slow
def test_a_name_that_is_no_text_is_printed(checkout, cli):
    (checkout / os.fsdecode(b"a\xff\nb")).touch()
    result = cli("affected", "--source", checkout, env={"PYTHONIOENCODING": "utf-8:strict"})
    assert result.returncode == 0 and "not followed: a" in result.stdout
