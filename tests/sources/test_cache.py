import json
import os
import shutil

import pytest

from opfinder.sources.cache_contents import clean_cache
from opfinder.sources.fetch import fetch
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import CPU, FILES, assert_refused, commit, edit, pack, write


@pytest.fixture
def fetched(tree, tmp_path):
    """Fills the cache with each kind of entry."""
    commit(tree, "v2.5.1")
    root = fetch("2.5.1", repo=str(tree)).root
    for source in (root, tree, pack(write(tmp_path / "packed"), tmp_path / "release.tar.gz")):
        open_workspace(source)
    return root


def listed(cli):
    return [
        (entry["kind"], entry["name"])
        for entry in json.loads(cli("cache", "list", "--json").stdout)["entries"]
    ]


def test_the_listing_names_each_entry(fetched, tree, cache, cli):
    entries = listed(cli)
    assert {("fetched", "2.5.1"), ("tarball", "release.tar.gz"), ("index", str(tree))} < set(entries)
    lines = cli("cache").stdout.splitlines()
    assert len(lines) == len(entries) + 1 == 6
    assert lines[-1].startswith("5 entries, ")
    assert lines[-1].endswith(str(cache))


def test_cleaning_removes_only_what_is_ours(fetched, tree, cache, cli):
    mine = {"notes.txt": "a", "indexes/mine.sqlite": "b", "fetched/data/x": "c", "tarballs/mine.partial": "d"}
    write(cache, mine)
    assert cli("cache", "clean").stdout.startswith("Removed 5 entries")
    assert {str(file.relative_to(cache)) for file in cache.rglob("*") if file.is_file()} == set(mine)
    assert (tree / CPU).read_text() == FILES[CPU]


def test_a_named_tree_takes_its_index_with_it(fetched, cli):
    before = set(listed(cli))
    cli("cache", "clean", "v2.5.1")
    assert before - set(listed(cli)) == {("fetched", "2.5.1"), ("index", str(fetched))}
    assert_refused(cli("cache", "clean", "2.5.1"), "opfinder cache list", exit_code=1)


def test_stale_entries_are_those_whose_source_is_gone(fetched, tree, tmp_path, cli):
    before = set(listed(cli))
    shutil.rmtree(tree)
    cli("cache", "clean", "--stale")
    assert before - set(listed(cli)) == {("index", str(tree))}


def test_an_edited_tree_is_kept_unless_forced(fetched, cli):
    edit(fetched, CPU, "a / 2", "a / 3")
    assert "--force" in cli("cache", "clean").stderr
    assert listed(cli) == [("fetched", "2.5.1")]
    cli("cache", "clean", "--force")
    assert listed(cli) == []


@pytest.mark.parametrize("work", ["edited", "added", "deleted", "no note"])
def test_an_edited_tarballs_tree_is_kept_even_when_the_tarball_is_gone(tree, tmp_path, work):
    root = open_workspace(pack(tree, tmp_path / "release.tar.gz")).source.root
    (tmp_path / "release.tar.gz").unlink()
    for path in (root.parent, *root.parent.rglob("*")):  # unpacked long ago
        os.utime(path, (1e9, 1e9))
    if work in ("edited", "added"):
        (root / (CPU if work == "edited" else "mine.txt")).write_text("mine")
    else:
        (root / CPU if work == "deleted" else root.parent / ".origin").unlink()
    assert [entry.kind for entry in clean_cache(only_stale=True).kept] == ["tarball"]
    assert root.is_dir()


def test_an_empty_cache(cache, cli):
    assert cli("cache", "list").stdout == f"nothing in {cache}\n"
    assert cli("cache", "clean").stdout == "Removed nothing\n"
