"""One bad file is reported, and never stops the rest."""

import errno
import os

import pytest

from opfinder.errors import SourceError
from opfinder.index import listing, pool, reading, refresh
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import (
    CPU,
    CUDA,
    FILES,
    OPS,
    YAML,
    defining_files,
    edit,
    facts,
    filler,
    line_of,
    write,
)

BAD = "aten/src/ATen/native/Bad.cpp"


def problems_beside_the_rest(tree):
    index = open_workspace(tree).index
    assert defining_files(index, "halve_kernel") == [CPU]
    return dict(index.problems())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda file: file.write_bytes(b"\x7fELF\0\0\1"), "binary"),
        (lambda file: file.write_text("void f() {}", "utf-16"), "save it as UTF-8"),
        (lambda file: file.write_bytes(b" " * (reading.MAX_FILE_BYTES + 1)), "limit of 8 MB"),
        (lambda file: file.symlink_to(file.name), "symbolic links"),
        (lambda file: file.symlink_to("gone.cpp"), "No such file"),
        (os.mkfifo, "not a regular file"),
    ],
    ids=["binary", "utf-16", "huge", "link to itself", "dangling link", "pipe"],
)
def test_a_bad_file_is_reported_until_it_is_mended(tree, make, message):
    make(tree / BAD)
    for _ in ("cold", "warm"):
        problems = problems_beside_the_rest(tree)
        assert list(problems) == [BAD]
        assert message in problems[BAD]
    (tree / BAD).unlink()
    write(tree, {BAD: "void mended() {}\n"})
    assert problems_beside_the_rest(tree) == {}
    assert defining_files(open_workspace(tree).index, "mended") == [BAD]


def test_an_unreadable_file_and_folder(tree, monkeypatch):
    """Root ignores permissions, so the refusal is simulated."""

    def refusing(function, ending):
        def guarded(path, *arguments):
            if str(path).rstrip("/").endswith(ending):
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *arguments)

        return guarded

    monkeypatch.setattr(reading, "open", refusing(open, OPS), raising=False)
    monkeypatch.setattr(os, "scandir", refusing(os.scandir, "native/cuda"))
    assert problems_beside_the_rest(tree) == {
        OPS: "cannot be read: Permission denied",
        "aten/src/ATen/native/cuda/": "cannot be listed: Permission denied",
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.rstrip("\n").encode(),
        lambda text: text.replace("at::native {", "at::native {  // Ångström").encode("latin-1"),
    ],
    ids=["crlf", "bom", "no final newline", "latin-1"],
)
def test_other_ways_to_save_a_file_give_the_same_facts(tree, tmp_path, save):
    other = open_workspace(write(tmp_path / "other", {path: save(text) for path, text in FILES.items()}))
    assert facts(other.index) == facts(open_workspace(tree).index)
    assert other.index.problems() == []
    assert other.source.version == "2.6.0"


def test_broken_yaml_names_its_line(tree):
    edit(tree, YAML, "    CPU: twice", "    CPU: twice: oops")
    notices = open_workspace(tree).index_notices
    assert len(notices) == 1
    assert YAML in notices[0]
    assert f"line {line_of(tree, YAML, 'oops')}" in notices[0]
    assert list(problems_beside_the_rest(tree)) == [YAML]


def test_links_back_into_the_tree_neither_loop_nor_repeat_facts(tree):
    native = (tree / OPS).parent
    (native / "up").symlink_to("..")
    (native / "above").symlink_to(tree.parent)
    (native / "alias").symlink_to("cpu")
    (native / "Alias.cpp").symlink_to(tree / CPU)
    assert problems_beside_the_rest(tree) == {}


def test_a_link_out_of_the_tree_is_followed_once(tree, tmp_path):
    outside = (tree / CUDA).parent.rename(tmp_path / "outside")
    (tree / CUDA).parent.symlink_to(outside)
    (outside / "again").symlink_to(outside)
    assert defining_files(open_workspace(tree).index, "halve_kernel_cuda") == [CUDA]


@pytest.mark.parametrize("name", ["new\nline.cpp", os.fsdecode(b"caf\xe9.cpp")], ids=["newline", "latin-1"])
def test_a_name_that_is_not_text(tree, name):
    try:
        write(tree, {f"aten/src/ATen/{name}": "void f() {}"})
    except OSError:
        pytest.skip("this file system refuses the name")
    assert list(problems_beside_the_rest(tree).values()) == ["skipped: its name is not printable text"]


def test_an_indexer_that_raises_loses_only_that_file(tree, monkeypatch):
    from opfinder.indexers import registry as dispatch

    index_file = dispatch.index_file
    monkeypatch.setattr(
        dispatch, "index_file", lambda path, *rest: 1 / 0 if path == OPS else index_file(path, *rest)
    )
    problems = problems_beside_the_rest(tree)
    assert list(problems) == [OPS]
    assert "ZeroDivisionError" in problems[OPS]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("os.kill(os.getpid(), 9)", "the parser crashed"), ("time.sleep(600)", "took more than")],
    ids=["crash", "hang"],
)
@pytest.mark.slow
def test_a_parser_that_dies_or_hangs_loses_only_that_file(tree, tmp_path, monkeypatch, fault, message):
    write(tree, filler(3, functions=1))
    hook = f"""\
import os, sys, time
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith("/Ops.cpp") and {fault})
"""
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "site", {"sitecustomize.py": hook})))
    monkeypatch.setattr(refresh, "_WORKERS_PAY_FROM_BYTES", 0)
    monkeypatch.setattr(pool, "MAX_SECONDS_PER_FILE", 2)
    problems = problems_beside_the_rest(tree)
    assert list(problems) == [OPS]
    assert message in problems[OPS]
    assert len(open_workspace(tree).index.paths()) == 8


def test_many_problems_make_a_short_notice(tree):
    write(tree, {f"aten/src/ATen/Bad{n}.cpp": b"\0" for n in range(10)})
    notices = open_workspace(tree).index_notices
    assert len(notices) == 4
    assert "7 more" in notices[-1]


def test_a_folder_with_too_many_files_is_refused(tree, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILES", 3)
    with pytest.raises(SourceError, match="more than 3 files"):
        open_workspace(tree)
