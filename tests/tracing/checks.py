"""Short ways to ask a trace what it holds."""

import time
from pathlib import Path

import pytest

from opfinder.render.trace.terminal import trace_lines
from opfinder.tracing.results import walk_calls

linux_only = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc")


def step(trace, code):
    [found] = [step for step in trace.steps if step.code == code]
    return found


def names(calls):
    return [call.op.removeprefix("aten::") for call in calls]


def all_names(calls):
    return names(walk_calls(calls))


def call(calls, name):
    """The first call of that name, at any depth."""
    return next(call for call in walk_calls(calls) if call.op.removeprefix("aten::") == name)


def kernels(call):
    return [node.name.rpartition("::")[2] for node in call.answer]


def kinds(step):
    return {effect.variable: effect.kind for effect in step.effects}


def effect(step, variable):
    [found] = [effect for effect in step.effects if effect.variable == variable]
    return found


def shown(trace, everything=False):
    """The terminal view, 80 columns wide."""
    return "".join(f"{line.plain}\n" for line in trace_lines(trace, 80, everything))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()
