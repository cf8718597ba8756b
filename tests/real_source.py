"""Fixtures for real PyTorch trees, found in the cache or downloaded once from Debian's source archive.

`python -m tests.real_source 2.6.0` prints the folder of a tree, for benchmarks and the bundled index.
"""

import getpass
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest


class Package(NamedTuple):
    suite: str
    version: str
    sha256: str


PACKAGES = {
    "2.6.0": Package(
        "trixie", "2.6.0+dfsg-7", "099a9601bc40d67656e75735c44abedb0fbe92d08817852ab7472eebb7e6ddff"
    ),
    "1.13.1": Package(
        "bookworm", "1.13.1+dfsg-4", "d0355588b8528566d477e6ebf1b4d9d036a6fd75711339f66b27472ce5879dc7"
    ),
}
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


class UnavailableError(Exception):
    pass


def source_tree(version):
    """The unpacked tree. Its tarball lies beside it, as VERSION.tar.xz."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytorch-sources")
    home = Path(os.environ.get("PYTORCH_SOURCES") or default)
    tree = home / version
    if not tree.is_dir():
        try:
            home.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                tarball = _download(PACKAGES[version], Path(scratch))
                unpacked = Path(scratch, "tree")
                unpacked.mkdir()
                subprocess.run(["tar", "-xf", tarball, "-C", unpacked, "--strip-components=1"], check=True)
                tarball.replace(home / f"{version}.tar.xz")
                unpacked.rename(tree)
        except (OSError, subprocess.SubprocessError) as error:
            if not tree.is_dir():  # else another test run got there first
                raise UnavailableError(str(error)) from error
    return tree


def _download(package, scratch):
    """Uses apt with a state of its own, so it needs no privileges and changes nothing on the system."""
    if not shutil.which("apt-get") or not KEYRING.exists():
        raise UnavailableError("downloading it needs apt-get and Debian's keyring")
    for folder in ("lists/partial", "cache/archives/partial", "empty"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "sources.list").write_text(f"deb-src [signed-by={KEYRING}] {_mirror()} {package.suite} main\n")
    settings = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": scratch / "empty",
        "Dir::State::Lists": scratch / "lists",
        "Dir::Cache": scratch / "cache",
        "APT::Sandbox::User": getpass.getuser(),
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    complaints = ""
    for action in (["update"], ["source", "--download-only", "--tar-only", f"pytorch={package.version}"]):
        # Only the upstream tarball matters, so the checksum below is the judge, not apt's exit code.
        complaints += subprocess.run(
            [*apt, *action], cwd=scratch, capture_output=True, text=True, timeout=600
        ).stderr
    tarball = next(scratch.glob("pytorch_*.orig.tar.xz"), None)
    if not tarball:
        raise UnavailableError(f"apt-get could not download it: {complaints.strip()[-300:]}")
    if hashlib.sha256(tarball.read_bytes()).hexdigest() != package.sha256:
        raise UnavailableError(f"{tarball.name} has the wrong checksum")
    return tarball


def _mirror():
    for file in (Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt/sources.list.d").glob("*"))):
        text = file.read_text() if file.is_file() else ""
        if match := re.search(r"^(?:URIs:|deb)\s+(?:\[.*?\]\s+)?(\S+/debian)/?(?:\s|$)", text, re.MULTILINE):
            return match[1]
    raise UnavailableError("apt has no Debian mirror configured")


def _tree_or_skip(version):
    try:
        return source_tree(version)
    except UnavailableError as error:
        reason = f"no PyTorch {version} source: {error}"
    if os.environ.get("OPFINDER_REQUIRE_SOURCE") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def real_tree():
    """PyTorch 2.6.0. Never write in it."""
    return _tree_or_skip("2.6.0")


@pytest.fixture(scope="session")
def old_tree():
    """PyTorch 1.13.1. Never write in it."""
    return _tree_or_skip("1.13.1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks every test that asks for a real tree as `real_source` and `slow`."""
    for item in items:
        if {"real_tree", "old_tree"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.real_source)
        if item.get_closest_marker("real_source"):
            item.add_marker(pytest.mark.slow)


if __name__ == "__main__":
    if sys.argv[1:] not in ([version] for version in PACKAGES):
        sys.exit(f"usage: python -m tests.real_source {'|'.join(PACKAGES)}")
    try:
        print(source_tree(sys.argv[1]))
    except UnavailableError as error:
        sys.exit(f"no PyTorch {sys.argv[1]} source: {error}")
