"""Fixtures for the tests of the index, the sources and the tools."""

import os

import pytest

from tests.sources.trees import write

__all__ = ["cache", "install_torch", "tree"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache for each test."""
    monkeypatch.setenv("OPFINDER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tree(tmp_path):
    return write(tmp_path / "pytorch")


@pytest.fixture
def install_torch(tmp_path, monkeypatch):
    """Makes a version of torch look installed, here and in child processes. Importing it fails."""

    def install(version, commit="Unknown"):
        site = write(
            tmp_path / f"site-{version}",
            {
                f"torch-{version}.dist-info/METADATA": f"Name: torch\nVersion: {version}\n",
                "torch/__init__.py": "raise ImportError('libtorch_cpu.so is missing')\n",
                "torch/nn/functional.py": "import torch\n",
                "torch/version.py": f"git_version = '{commit}'\n",
            },
        )
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    return install
