import pytest

from opfinder.api import Finder
from opfinder.tracing.api import trace


@pytest.fixture(scope="session")
def finder(private_cache):
    return Finder()


@pytest.fixture(scope="session")
def traced(finder):
    """Traces code that must succeed. Each call loads torch, so tests share a few long snippets."""

    def run(code, **options):
        result = trace(code, finder=finder, **options)
        assert result.error is None
        return result

    return run


@pytest.fixture(scope="session")
def failed(finder):
    def run(code, **options):
        result = trace(code, finder=finder, **options)
        assert result.failure is not None
        return result

    return run
