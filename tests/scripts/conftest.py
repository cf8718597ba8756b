import textwrap

import pytest

import opfinder


@pytest.fixture(scope="session")
def finder():
    return opfinder.Finder()


@pytest.fixture
def script(tmp_path):
    """Writes a script that has torch imported and seeded. Line numbers count from 3."""

    def write(body, name="model.py"):
        path = tmp_path / name
        path.write_text(
            "import sys, torch; from torch import nn\ntorch.manual_seed(0)" + textwrap.dedent(body)
        )
        return path

    return write


@pytest.fixture
def checked(finder):
    """Runs a function as a checked block, and gives the result without the slow search for a cause."""

    def check(work, devices=None, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("opfinder.scripts.conclusions.explained", lambda site, *_: site)
            with opfinder.checking(devices, check=False, finder=finder, **options) as block:
                work()
        return block.result

    return check


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
