"""A worker process that crashes, hangs or does not start. These workers import no torch."""

import sys
from contextlib import closing

import pytest

from opfinder.runtime.process import WorkerLostError, WorkerProcess
from opfinder.runtime.protocol import Unavailable

# Evaluates each request.
WORKER = """
import os, sys, time
from opfinder.runtime.worker.channel import Channel
channel = Channel()
channel.reply("ready")
for request in channel:
    channel.reply(eval(request))
"""


@pytest.mark.parametrize(
    ("code", "seconds", "kind", "message"),
    [
        ("os.abort()", 60, "crash", "killed by SIGABRT"),
        ("sys.exit('no luck')", 60, "crash", "exited with status 1: no luck"),
        ("time.sleep(600)", 0.1, "timeout", "no result in 0.1 s"),
    ],
)
def test_a_lost_worker_is_a_typed_error_and_comes_back(code, seconds, kind, message):
    with closing(WorkerProcess([sys.executable, "-c", WORKER])) as process:
        with pytest.raises(WorkerLostError) as lost:
            process.submit(lambda: list(process.exchange(code, 1, seconds))).result()
        assert (lost.value.kind, str(lost.value)) == (kind, message)
        assert process.ask("print('noise') or 6 * 7") == 42


def test_a_worker_that_does_not_start_is_unavailable():
    with closing(WorkerProcess([sys.executable, "-c", "raise SystemExit('no torch')"])) as process:
        assert process.greeting() == Unavailable("its worker did not start: exited with status 1: no torch")
