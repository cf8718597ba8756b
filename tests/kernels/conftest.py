import os
from contextlib import ExitStack

import pytest

from opfinder.kernels.execution.bench import Bench
from opfinder.kernels.execution.targets import parse_targets
from opfinder.kernels.harness import Harness
from opfinder.kernels.options import parse_options
from opfinder.kernels.programs.subject import parse_subject
from opfinder.kernels.storage.saved import SavedRun
from tests.kernels.helpers import CPUS


@pytest.fixture(scope="session")
def finder():
    from opfinder.api import Finder

    return Finder()


@pytest.fixture(scope="session")
def benches():
    """Real workers, started once per list of targets: importing torch takes longer than most runs."""
    with ExitStack() as stack:
        started = {}

        def bench(devices):
            if devices not in started:
                started[devices] = stack.enter_context(Bench(parse_targets(devices)))
            return started[devices]

        yield bench


@pytest.fixture(scope="session")
def run(benches, finder):
    """`opfinder.run` on workers that stay up."""

    def run(op=None, devices=CPUS, save=None, against=None, **options):
        harness = Harness(benches(devices), finder, parse_options(**options), save=save)
        subject = parse_subject(op) if op else None
        return harness.replay(SavedRun(against), subject) if against else harness.run(subject)

    return run


@pytest.fixture(scope="session")
def other_python():
    python = os.environ.get("OPFINDER_TEST_PYTHON")
    if not python:
        pytest.skip("set OPFINDER_TEST_PYTHON to an interpreter with another version of torch")
    return python
