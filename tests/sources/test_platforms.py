"""What we assume of other systems and programs, tried here as far as Linux can show it."""

import io
import os
import shutil
import sqlite3
import stat
import tarfile
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from opfinder.cli.opener import editor_words
from opfinder.errors import SourceError
from opfinder.index.store import sqlite_uri
from opfinder.sources.cache import cache_folder
from opfinder.sources.cache_contents import clean_cache
from opfinder.sources.tarball import unpacked
from opfinder.support.files import remove_folder


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\server\share\a b.sqlite"), "file:////server/share/a%20b.sqlite"),
        (PureWindowsPath(r"C:\cache\a.sqlite"), "file:///C:/cache/a.sqlite"),
        (PurePosixPath("/a?b#c"), "file:///a%3Fb%23c"),
    ],
)
def test_a_database_uri_never_has_a_host(path, uri):
    assert sqlite_uri(path) == uri


def test_sqlite_takes_a_path_with_two_leading_slashes(tmp_path):
    sqlite3.connect(sqlite_uri(PurePosixPath(f"/{tmp_path}/a.sqlite")), uri=True).execute(
        "CREATE TABLE t (a)"
    )
    assert (tmp_path / "a.sqlite").exists()


def test_an_editors_backslashes_survive_on_windows():
    assert editor_words(r'"C:\Program Files\code.cmd" --wait', "win32") == [
        r"C:\Program Files\code.cmd",
        "--wait",
    ]
    assert editor_words(r"C:\vim\vim.exe -p", "win32") == [r"C:\vim\vim.exe", "-p"]


def test_read_only_files_are_removed_where_the_system_refuses_them(tmp_path, monkeypatch):
    (pack := tmp_path / "tree/pack").parent.mkdir()
    pack.touch(stat.S_IREAD)
    remove = shutil.rmtree

    def as_on_windows(folder):
        if not pack.stat().st_mode & stat.S_IWRITE:
            raise PermissionError
        remove(folder)

    monkeypatch.setattr(shutil, "rmtree", as_on_windows)
    remove_folder(pack.parent)
    assert not pack.parent.exists()


def test_a_relative_cache_home_is_ignored(monkeypatch, tmp_path):
    monkeypatch.delenv("OPFINDER_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setattr("sys.platform", "linux")
    assert cache_folder() == tmp_path / ".cache/opfinder"


def test_a_huge_header_is_refused_before_it_is_read(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz", format=tarfile.PAX_FORMAT) as archive:
        member = tarfile.TarInfo("file")
        member.pax_headers = {"comment": "a" * 2**21}
        archive.addfile(member, io.BytesIO())
    with pytest.raises(SourceError, match="a header of the tarball is over the limit"):
        unpacked(tmp_path / "a.tar.gz")


def test_the_tree_of_a_deleted_tarball_is_stale(tree, cache, tmp_path):
    with tarfile.open(tarball := tmp_path / "pytorch.tar", "w") as archive:
        archive.add(tree, "pytorch")
    root = unpacked(tarball)
    assert clean_cache(only_stale=True).removed == ()
    os.remove(tarball)
    assert [entry.kind for entry in clean_cache(only_stale=True).removed] == ["tarball"]
    assert not root.exists()


@pytest.mark.parametrize(
    "command", [["trace", "--python", "{python}", "x"], ["run", "neg", "--devices", "cpu+python={python}"]]
)
def test_the_version_notice_is_about_the_torch_that_runs(tree, tmp_path, cli, command):
    (tmp_path / "env/lib/python3.11/site-packages/torch-1.9.7.dist-info").mkdir(parents=True)
    (python := tmp_path / "env/bin/python").parent.mkdir()
    python.write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    done = cli(*(word.format(python=python) for word in command), "--source", tree)
    assert "but torch 1.9.7 is installed" in done.stderr
