import gzip
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from opfinder.errors import SourceError
from opfinder.sources import tarball as tarballs
from opfinder.sources.tarball import unpacked
from opfinder.workspace.snapshot import open_workspace
from tests.sources.trees import CPU, FILES, YAML, defining_files, edit, facts, pack, write


def crafted(tarball, *members):
    """A valid tree, after members given as (name, TarInfo fields)."""
    valid = [(f"top/{path}", {"data": text.encode()}) for path, text in FILES.items()]
    with tarfile.open(tarball, "w") as archive:
        for name, fields in (*members, *valid):
            member, data = tarfile.TarInfo(name), fields.get("data", b"")
            member.size, member.type = len(data), fields.get("type", tarfile.REGTYPE)
            member.linkname = fields.get("link", "")
            archive.addfile(member, io.BytesIO(data))
    return tarball


def assert_refused_leaving_nothing(tarball, cache, words):
    with pytest.raises(SourceError, match=words):
        open_workspace(tarball)
    assert list(cache.glob("*/*")) == []


@pytest.mark.parametrize(
    ("name", "top"),
    [("a.tar.gz", "pytorch-v2.6.0"), ("a.tar.xz", "./pytorch"), ("a.tar.bz2", "."), ("a.tar", "a b")],
)
def test_a_tarball_answers_like_its_tree(tree, tmp_path, name, top):
    workspace = open_workspace(pack(tree, tmp_path / name, top))
    assert (workspace.source.kind, workspace.source.version) == ("tarball", "2.6.0")
    assert facts(workspace.index) == facts(open_workspace(tree).index)
    assert workspace.source.local_file(CPU).read_text() == FILES[CPU]
    assert not (workspace.source.root / "docs").exists()


def test_a_tarball_is_unpacked_once_until_it_changes(tree, tmp_path, monkeypatch):
    tarball = pack(tree, tmp_path / "a.tar.gz")
    open_workspace(tarball)
    with monkeypatch.context() as patch:
        patch.setattr(tarballs, "unpack", lambda *_: pytest.fail("unpacked again"))
        open_workspace(tarball)
    edit(tree, CPU, "halve_kernel", "other_kernel")
    assert defining_files(open_workspace(pack(tree, tarball)).index, "other_kernel") == [CPU]


def test_unpacking_twice_at_once_leaves_one_tree(tree, tmp_path, cache):
    tarball = pack(tree, tmp_path / "a.tar.gz")
    with ThreadPoolExecutor() as threads:
        (root,) = set(threads.map(unpacked, [tarball] * 4))
    assert (root / CPU).read_text() == FILES[CPU]
    assert len(list(cache.glob("tarballs/*"))) == 1


@pytest.mark.parametrize(
    "name", ["top/torch/../../../../../../escaped.py", "{tmp}/torch/escaped.py", "..\\escaped.py"]
)
def test_a_member_that_leads_outside_is_refused(tmp_path, cache, name):
    tarball = crafted(tmp_path / "a.tar", (name.format(tmp=tmp_path), {"data": b"x"}))
    assert_refused_leaving_nothing(tarball, cache, "unsafe")
    assert not list(tmp_path.rglob("*escaped.py"))


def test_links_and_devices_are_never_made(tmp_path):
    outside = write(tmp_path / "outside", {"mine.py": "mine"})
    tarball = crafted(
        tmp_path / "a.tar",
        ("top/torch/nn", {"type": tarfile.SYMTYPE, "link": str(outside)}),
        ("top/torch/nn/mine.py", {"data": b"theirs = 1"}),
        ("top/torch/hard.py", {"type": tarfile.LNKTYPE, "link": str(outside / "mine.py")}),
        ("top/torch/pipe.py", {"type": tarfile.FIFOTYPE}),
    )
    root = open_workspace(tarball).source.root
    assert (outside / "mine.py").read_text() == "mine"
    assert [path.name for path in (root / "torch").iterdir()] == ["nn"]
    assert not (root / "torch/nn").is_symlink()


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME], ids=["file", "header"])
def test_a_bomb_is_refused_from_its_header_alone(tmp_path, cache, kind):
    member = tarfile.TarInfo("top/docs/zeros")
    member.size, member.type = 5 * 2**30, kind
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    assert_refused_leaving_nothing(tmp_path / "a.tar.gz", cache, "over the limit")


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_KEPT_BYTES", "MAX_UNPACKED_BYTES"])
def test_each_limit_is_enforced(tree, tmp_path, cache, monkeypatch, limit):
    monkeypatch.setattr(tarballs, limit, 3)
    assert_refused_leaving_nothing(pack(tree, tmp_path / "a.tar.gz"), cache, "over the limit")


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.xz"])
def test_a_download_that_was_cut_short_is_never_served(tree, tmp_path, cache, name):
    whole = pack(tree, tmp_path / name).read_bytes()
    last_member = whole.rfind(b"pytorch-v2.6.0/version.txt") // 512 * 512
    for length in (last_member,) if name == "a.tar" else (len(whole) * 3 // 4, len(whole) - 4):
        (tmp_path / name).write_bytes(whole[:length])
        assert_refused_leaving_nothing(tmp_path / name, cache, "download it again")


def test_other_files_and_other_projects_are_refused(tree, tmp_path, cache):
    assert_refused_leaving_nothing(tree / YAML, cache, "is not a tarball")
    (tree / YAML).unlink()
    assert_refused_leaving_nothing(pack(tree, tmp_path / "a.tar"), cache, "not a PyTorch source tarball")


def test_an_unwritable_cache_is_named(tree, tmp_path, cache):
    cache.write_text("A file stands where the folder should be.")
    with pytest.raises(SourceError, match="OPFINDER_CACHE"):
        open_workspace(pack(tree, tmp_path / "a.tar"))


def test_a_real_release_unpacks_to_the_files_of_its_tree(old_tree):
    from opfinder.index.listing import list_tree

    root = unpacked(old_tree.with_name("1.13.1.tar.xz"))
    sizes = [{path: stamp[2] for path, stamp in list_tree(tree).files.items()} for tree in (root, old_tree)]
    assert sizes[0] == sizes[1]
    assert root.name == "pytorch-1.13.1"
