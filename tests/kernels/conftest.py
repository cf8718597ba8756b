import os

import pytest

from opfinder.kernels.harness import Harness
from opfinder.kernels.options import parse_options
from opfinder.kernels.pool import RunPool
from opfinder.kernels.programs.subject import parse_subject
from opfinder.kernels.storage.saved import SavedRun
from opfinder.runtime.targets import parse_targets
from tests.kernels.helpers import CPUS


@pytest.fixture(scope="session")
def finder():
    from opfinder.api import Finder

    return Finder()


@pytest.fixture(scope="session")
def pools():
    """Real workers that outlive a test, since importing torch takes longer than most runs.

    The usual targets stay up. Others stay until a test asks for different ones, to spare memory.
    """
    started = {}

    def pool(devices):
        if devices not in started:
            for idle in set(started) - {CPUS}:
                started.pop(idle).close()
            started[devices] = RunPool(parse_targets(devices))
        return started[devices]

    yield pool
    for each in started.values():
        each.close()


@pytest.fixture(scope="session")
def run(pools, finder):
    """`opfinder.run` on workers that stay up."""

    def run(op=None, devices=CPUS, save=None, against=None, **options):
        harness = Harness(pools(devices), finder, parse_options(**options), save=save)
        subject = parse_subject(op) if op else None
        return harness.replay(SavedRun(against), subject) if against else harness.run(subject)

    return run


@pytest.fixture(scope="session")
def other_python():
    python = os.environ.get("OPFINDER_TEST_PYTHON")
    if not python:
        pytest.skip("set OPFINDER_TEST_PYTHON to an interpreter with another version of torch")
    return python
