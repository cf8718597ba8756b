"""After any edit, the index must equal one built from nothing, having re-read as little as possible."""

import os
import shutil
import time

import pytest

from opfinder.index import cached, refresh
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import (
    CPU,
    CUDA,
    EXTENSION,
    HEADER,
    OPS,
    YAML,
    defining_files,
    edit,
    facts,
    filler,
    first_hit,
    line_of,
    wait_until_settled,
    write,
)

NEW = "aten/src/ATen/native/new/New.cpp"
OTHER_HEADER = "aten/src/ATen/native/Other.h"


def reindexed(tree, extra=()):
    """Opens the tree. Returns its index, and how many files were indexed for that."""
    steps = []
    index = open_workspace(tree, extra, lambda done, total: steps.append(done)).index
    return index, len(steps)


def edit_keeping_size_and_time(tree):
    before = (tree / CPU).stat()
    edit(tree, CPU, "halve_kernel", "havle_kernel")
    os.utime(tree / CPU, ns=(before.st_atime_ns, before.st_mtime_ns))


EDITS = {
    "nothing": (lambda tree: None, 0),
    "touched": (lambda tree: os.utime(tree / CPU), 0),
    "unindexed file": (lambda tree: write(tree, {"aten/src/ATen/native/README.md": "Hi"}), 0),
    "lines moved": (lambda tree: edit(tree, CPU, "void halve_kernel", "\n\nvoid halve_kernel"), 1),
    "same size and time": (edit_keeping_size_and_time, 1),
    "yaml": (lambda tree: edit(tree, YAML, "twice(", "thrice("), 1),
    "added in a new folder": (lambda tree: write(tree, {NEW: "void fresh() {}\n"}), 1),
    "deleted": (lambda tree: (tree / CUDA).unlink(), 0),
    "folder deleted": (lambda tree: shutil.rmtree((tree / CUDA).parent), 0),
    "renamed": (lambda tree: (tree / OPS).rename(tree / OPS.replace("Ops", "Moved")), 1),
    "macro changed": (lambda tree: edit(tree, HEADER, "op##_kernel", "op##_loop"), 2),
    "macro deleted": (lambda tree: (tree / HEADER).unlink(), 1),
    "macro moved": (lambda tree: (tree / HEADER).rename(tree / OTHER_HEADER), 2),
    "header changed below its macro": (
        lambda tree: edit(tree, HEADER, "_kernel)\n", "_kernel)\nint x;\n"),
        1,
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_gives_the_same_index_as_a_cold_start(tree, cache, name):
    change, expected_files = EDITS[name]
    wait_until_settled(tree)
    reindexed(tree)
    change(tree)
    refreshed, count = reindexed(tree)
    shutil.rmtree(cache)
    cold, _ = reindexed(tree)
    assert facts(refreshed) == facts(cold)
    assert refreshed.paths() == cold.paths()
    for name in ("halve_kernel", "halve_stub", "twice_kernel"):
        assert [row[1:] for row in refreshed.mentioning(name)] == [row[1:] for row in cold.mentioning(name)]
    assert count == expected_files


def test_a_macro_that_appears_later_reaches_the_files_that_used_it(tree):
    text = (tree / HEADER).read_text()
    (tree / HEADER).unlink()
    assert defining_files(reindexed(tree)[0], "twice_kernel") == []
    write(tree, {HEADER: text})
    assert defining_files(reindexed(tree)[0], "twice_kernel") == [CPU]


def test_an_unchanged_tree_is_not_listed_or_written_again(tree, cache, monkeypatch):
    wait_until_settled(tree)
    reindexed(tree)
    (file,) = cache.rglob("*.sqlite")
    before = file.stat()
    monkeypatch.setattr("opfinder.index.listing.list_tree", lambda root: pytest.fail("listed again"))
    assert defining_files(reindexed(tree)[0], "halve_kernel") == [CPU]
    assert (file.stat().st_ino, file.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_two_edits_in_one_tick_of_a_coarse_clock_are_both_seen(tree, monkeypatch):
    now = time.time_ns() // 10**9 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: now)
    for module in ("stamps", "listing"):
        monkeypatch.setattr(f"opfinder.index.{module}.stamp_of", lambda status: (now, now, status.st_size))
    reindexed(tree)
    edit(tree, CPU, "halve_kernel", "havle_kernel")
    assert defining_files(reindexed(tree)[0], "havle_kernel") == [CPU]


def test_a_header_edited_between_the_passes_is_caught_by_the_next_query(tree, monkeypatch):
    index_files = refresh._index_files

    def edit_then_index(*arguments):
        edit(tree, HEADER, "op##_kernel", "op##_loop")
        return index_files(*arguments)

    wait_until_settled(tree)
    with monkeypatch.context() as patch:
        patch.setattr(refresh, "_index_files", edit_then_index)
        reindexed(tree)
    assert defining_files(reindexed(tree)[0], "twice_loop") == [CPU]


def test_an_open_index_keeps_its_snapshot(tree):
    wait_until_settled(tree)
    reindexed(tree)
    old, _ = reindexed(tree)
    (tree / CUDA).unlink()
    new, _ = reindexed(tree)
    assert defining_files(old, "halve_kernel_cuda") == [CUDA]
    assert defining_files(new, "halve_kernel_cuda") == []


def test_a_change_to_the_indexers_rebuilds_the_cache(tree, tmp_path, monkeypatch):
    files = ["model.py", "aten/schema.py", "index/store.py", "indexers/cpp/text.py", "support/files.py"]
    package = write(tmp_path / "package", dict.fromkeys(files, "as it was"))
    monkeypatch.setattr(cached, "_PACKAGE", package)
    monkeypatch.setattr(cached, "code_version", cached.code_version.__wrapped__)
    everything = reindexed(tree)[1]
    assert reindexed(tree)[1] == 0
    for file in files:
        write(package, {file: "changed"})
        assert reindexed(tree)[1] == everything


def test_workers_find_what_one_process_finds(tree, cache, monkeypatch):
    write(tree, filler(20, functions=3))
    alone = facts(reindexed(tree)[0])
    shutil.rmtree(cache)
    monkeypatch.setattr(refresh, "_WORKERS_PAY_FROM_BYTES", 0)
    monkeypatch.setattr(refresh, "index_one", lambda *_: pytest.fail("indexed in this process"))
    steps = []
    index = open_workspace(tree, (), lambda *step: steps.append(step)).index
    assert facts(index) == alone
    assert steps == [(done, 25) for done in range(1, 26)]


def test_an_extension_borrows_the_trees_macros_and_follows_their_changes(tree, tmp_path):
    extension = write(tmp_path / "ext", {"kernels.cpp": "MAKE_KERNEL(mine);\n"})
    assert defining_files(reindexed(tree, [extension])[0], "mine_kernel") == [f"{extension}/kernels.cpp"]
    edit(tree, HEADER, "op##_kernel", "op##_loop")
    index, _ = reindexed(tree, [extension])
    assert defining_files(index, "mine_kernel") == []
    assert defining_files(index, "mine_loop") == [f"{extension}/kernels.cpp"]


def test_an_extension_is_not_remembered_without_its_option(tree, tmp_path):
    extension = write(tmp_path / "ext", EXTENSION)
    assert defining_files(reindexed(tree, [extension])[0], "foo_cpu")
    assert not defining_files(reindexed(tree)[0], "foo_cpu")


def test_where_never_gives_a_stale_line(tree, cli):
    for _ in range(2):
        hit = first_hit(cli("where", "--json", "--source", tree, "halve"))
        assert (hit["path"], hit["line"]) == (CPU, line_of(tree, CPU, "void halve_kernel"))
        edit(tree, CPU, "void halve_kernel", "// A new line.\nvoid halve_kernel")
