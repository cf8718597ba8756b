import os
import subprocess
import sys

import pytest
from hypothesis import settings

from tests import warm

pytest_plugins = ["tests.real_source"]

# Idle OpenMP threads spin by default, and would take the cores from the tests that run beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests away from the user's cache, and their answers independent of the installed torch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPFINDER_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OPFINDER_SOURCE", "bundled")
        # With it, each of the hundreds of commands below would compile the package again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def warm_workers(private_cache, tmp_path_factory):
    """Forks the workers of `trace` and `run` from one process that has torch loaded; see `tests/warm.py`."""
    if sys.platform != "linux":
        yield
        return
    with warm.server(tmp_path_factory.mktemp("warm") / "s") as known, pytest.MonkeyPatch.context() as patch:
        patch.setenv(warm.SERVER_VARIABLE, known)
        warm.use_server()
        yield


@pytest.fixture(scope="session")
def cli():
    """Runs the real program, as a user types it, on an 80-column screen."""

    def run(*arguments, env=None, timeout=600, **options):
        has_workers = arguments and arguments[0] in ("run", "trace")
        program = ["-c", warm.COMMAND_LINE] if has_workers else ["-m", "opfinder"]
        return subprocess.run(
            [sys.executable, *program, *map(str, arguments)],
            env={**os.environ, "COLUMNS": "80", **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )

    return run


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
