"""Sets up the other target of a script: in this process where that can be, and else in a worker."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from opfinder.runtime.pool import TargetWorker
from opfinder.runtime.protocol import Greeting, Unavailable
from opfinder.runtime.settings import AUTOCAST, COMPILE, PRECISION
from opfinder.runtime.targets import LEVEL_VARIABLE, Target
from opfinder.runtime.worker.devices import why_unavailable
from opfinder.runtime.worker.startup import environment
from opfinder.scripts.replay.replaying import InAnotherProcess, InThisProcess, Replayer, Widened
from opfinder.scripts.request import ProbeRequest


@dataclass(frozen=True)
class Twin:
    """The other target, on which the job's calls are run again."""

    name: str
    replayer: Replayer
    is_wider: bool  # it has the higher precision, so it is meant to differ
    device_type: str


def start_twin(request: ProbeRequest) -> tuple[Twin | None, Greeting | None]:
    """The other target and its greeting. There is no twin if its calls would be the host's own."""
    host, other = request.options.host, request.options.other
    if other is None:
        return None, None
    replayer, greeting = _replayer(host, other, request)
    if isinstance(greeting, Unavailable):
        return None, greeting
    wider = other.settings.get(PRECISION) or ("float32" if host.settings.get(AUTOCAST) else None)
    if wider and wider != host.settings.get(PRECISION):
        return Twin(
            other.name, Widened(getattr(torch, str(wider)), replayer), True, other.settings.device_type
        ), greeting
    if replayer is None and other.settings.get(COMPILE):
        return None, greeting
    return Twin(other.name, replayer or Replayer(), False, other.settings.device_type), greeting


def _replayer(host: Target, other: Target, request: ProbeRequest) -> tuple[Replayer | None, Greeting]:
    ours, theirs = host.settings.of_process(), other.settings.of_process()
    is_same_build = (host.level, host.python) == (other.level, other.python)
    if is_same_build and ours == theirs:
        return None, environment(theirs.device)
    if is_same_build and not ours.values:  # else the host's settings would hold for the other's calls too
        if reason := why_unavailable(theirs.device):
            return None, Unavailable(reason)
        return InThisProcess(other.name, theirs, ours), environment(theirs.device)
    # The job's environment has the host's CPU level, which the worker must not inherit.
    level = {LEVEL_VARIABLE: request.users_level}
    target = replace(other, python=other.python or request.python)
    worker = TargetWorker(target, "opfinder.kernels.worker.target", environment=level)
    if not worker.available:
        worker.close()
        return None, worker.greeting
    return InAnotherProcess(worker), worker.greeting
