import pytest

from tests.sources.fixtures import *  # noqa: F403


@pytest.fixture(autouse=True)
def no_chosen_source(monkeypatch):
    """These tests are about the choice that opfinder makes itself."""
    monkeypatch.delenv("OPFINDER_SOURCE")
