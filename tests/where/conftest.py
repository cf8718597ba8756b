from pathlib import Path

import pytest

from opfinder import Finder

MINI = Path(__file__).parents[2] / "fixtures" / "mini"


@pytest.fixture(scope="session")
def mini_tree():
    return MINI


@pytest.fixture(scope="session")
def mini():
    return Finder(MINI)


@pytest.fixture(scope="session")
def bundled():
    return Finder("bundled")
