import shutil
from pathlib import Path

import pytest

from opfinder import Finder

FIXTURES = Path(__file__).parents[2] / "fixtures"


def _layered_tree(root):
    shutil.copytree(FIXTURES / "mini", root)
    return shutil.copytree(FIXTURES / "layers", root, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def layered(tmp_path_factory):
    """The miniature tree, with the rules and tests of `fixtures/layers` laid over it."""
    return Finder(_layered_tree(tmp_path_factory.mktemp("layered") / "tree"))


@pytest.fixture
def own_tree(tmp_path):
    """The same tree, for a test to edit."""
    return _layered_tree(tmp_path / "tree")


@pytest.fixture(scope="session")
def bundled():
    return Finder("bundled")
