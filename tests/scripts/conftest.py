import sys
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
            patch.setattr("opfinder.scripts.explaining.explained", lambda site, *_: site)
            with opfinder.checking(devices, check=False, finder=finder, **options) as block:
                work()
        return block.result

    return check


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):  # the tests of the judges do without it
        torch.manual_seed(0)


@pytest.fixture(params=["all", "nan-only", "late"])
def nan_only(request, monkeypatch):
    """The three searches. In the late one the CPU's statistics wait in the queue, as a GPU's do."""
    if request.param == "late":
        monkeypatch.setattr("opfinder.scripts.probe.scans.READ_AT_ONCE", frozenset())
    return request.param != "all"
