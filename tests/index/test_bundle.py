import json
import shutil
import subprocess
import sys
import zlib
from functools import partial

import pytest

from opfinder.errors import SourceError
from opfinder.index import refresh
from opfinder.index.bundle import build_bundle
from opfinder.index.store import BUNDLED, Index, Layer
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import EXTENSION, FILES, facts, filler, first_hit, write


def test_the_bundle_is_the_same_wherever_and_however_it_is_built(tmp_path, monkeypatch):
    files = FILES | filler(20, functions=3) | {f"aten/src/ATen/Bad{n}.cpp": b"\0" * n for n in (1, 2)}
    build_bundle(write(tmp_path / "a", files), tmp_path / "a.sqlite")
    monkeypatch.setattr(refresh, "_WORKERS_PAY_FROM_BYTES", 0)
    build_bundle(write(tmp_path / "b", dict(reversed(files.items()))), tmp_path / "b.sqlite")
    assert (tmp_path / "a.sqlite").read_bytes() == (tmp_path / "b.sqlite").read_bytes()


def test_the_bundle_holds_the_facts_but_no_source_text_or_local_path(tree, tmp_path):
    build_bundle(tree, bundle := tmp_path / "bundle.sqlite")
    assert facts(Index([Layer.open(bundle)])) == facts(open_workspace(tree).index)
    for text in ("a + a", "a / 2", "op##_kernel", str(tmp_path)):
        assert text.encode() not in bundle.read_bytes()


def test_another_version_is_not_bundled(tree, tmp_path):
    write(tree, {"version.txt": "2.7.0a0\n"})
    with pytest.raises(SourceError, match=r"not a tree of PyTorch 2\.6\.0"):
        build_bundle(tree, tmp_path / "bundle.sqlite")


def test_one_command_moves_the_bundle_to_another_release(tree, tmp_path):
    write(tree, {"version.txt": "2.99.0a0\n"})
    shutil.copytree(BUNDLED.parents[1], tmp_path / "opfinder", ignore=shutil.ignore_patterns("*.sqlite"))
    run = partial(subprocess.check_output, cwd=tmp_path, text=True)
    run([sys.executable, "-m", "opfinder.index.bundle", tree, "--release", "2.99.1"])
    answer = json.loads(
        run([sys.executable, "-m", "opfinder", "where", "halve", "--json", "--source", "2.99.1"])
    )
    assert answer["source"] == {"version": "2.99.1", "kind": "bundled", "root": None}
    assert "/blob/v2.99.1/" in answer["answer"]["cpu"][0]["url"]


def test_the_shipped_index_fits_the_wheel():
    assert len(zlib.compress(BUNDLED.read_bytes())) < 10_000_000


def test_a_bundled_query_needs_no_parser_and_writes_nothing(cache):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "opfinder", "where", "torch.div"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "div_true_kernel" in result.stdout
    assert "sqlite3" in imported
    assert not imported & {"torch", "numpy", "tree_sitter", "yaml", "platformdirs", "mcp"}
    assert not cache.exists()


def test_an_extension_works_over_the_bundled_index(tmp_path, cli):
    extension = write(tmp_path / "my ops", EXTENSION | {"build/copy.cpp": EXTENSION["csrc/ops.cpp"]})
    hit = first_hit(cli("where", "--json", "--extra", extension, "--extra", extension / "csrc", "myops::foo"))
    assert (hit["name"], hit["path"], hit["line"], hit["url"]) == (
        "foo_cpu",
        f"{extension}/csrc/ops.cpp",
        1,
        None,
    )
    assert open_workspace(None, [extension]).index.layers[1].select("SELECT count(*) FROM files") == [(1,)]
