"""The workers of a run: one per target, and one for OpInfo samples if they are needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from opfinder.errors import OpfinderError, UsageError
from opfinder.kernels.arrays import Array, unpack
from opfinder.kernels.results import LOST, Environment, FailureKind, TargetReport
from opfinder.runtime.process import Process, WorkerLostError
from opfinder.runtime.targets import Settings, Target, cpu_lacks
from opfinder.runtime.wire import Header, Message
from opfinder.support.processes import worker_command

Inputs = Mapping[str, Array]

_ERRAND_SECONDS = 300
_UNSUPPORTED = ("not implemented for", "NotImplementedError", "nsupported dtype", "not supported")


@dataclass(frozen=True)
class Job:
    """A program for a worker: statements that prepare the inputs, then code that ends in an expression."""

    code: str
    settings: Settings
    setup: tuple[str, ...] = ()
    inspect: Literal["memory", "operators"] | None = None


@dataclass(frozen=True)
class Conditions:
    """What all the jobs of a run share."""

    seed: int = 0
    backward: bool = False
    timeout: float = 60
    most_elements: int | None = None  # larger results are refused


@dataclass(frozen=True)
class Outcome:
    outputs: Mapping[str, Array] = field(default_factory=dict)
    failure: FailureKind | None = None
    message: str = ""
    random: bool = False
    uninitialised: Sequence[str] = ()
    operators: Sequence[str] = ()
    spoiled: bool = False  # the error left the worker's device unusable

    @property
    def lost(self) -> bool:
        return self.failure in LOST


class Runner:
    """Runs jobs on one target. Its worker may allocate `spare_bytes`, or else half the machine's memory."""

    def __init__(self, target: Target, spare_bytes: int = 0) -> None:
        self.target = target
        level = target.level
        module = "opfinder.kernels.worker.target"
        command = worker_command(
            module, target.settings.device, level or "", str(spare_bytes), python=target.python
        )
        env = {"ATEN_CPU_CAPABILITY": level} if level else {}
        self._process = None if level and cpu_lacks(level) else Process(command, env)

    @cached_property
    def report(self) -> TargetReport:
        """Waits for the worker to start."""
        target, device = self.target, self.target.settings.device_type
        greeting = self._process.greeting() if self._process else {}
        if not greeting or "unavailable" in greeting:
            return TargetReport(
                target.name, device, None, greeting.get("unavailable", f"this CPU lacks {target.level}")
            )
        environment = Environment(**greeting)
        threads = target.settings.threads or environment.threads
        mkldnn = environment.mkldnn and target.settings.mkldnn is not False
        return TargetReport(target.name, device, replace(environment, threads=threads, mkldnn=mkldnn))

    def job(self, code: str, setup: tuple[str, ...] = ()) -> Job:
        return Job(code, self.target.settings, setup)

    def start(self, inputs: Inputs, jobs: Sequence[Job], conditions: Conditions) -> Future[list[Outcome]]:
        assert self._process
        return self._process.submit(lambda: self._run(inputs, jobs, conditions))

    def run(self, inputs: Inputs, job: Job, conditions: Conditions) -> Outcome:
        return self.start(inputs, [job], conditions).result()[0]

    def describe(self, functions: Sequence[str]) -> dict[str, Header]:
        """The signatures of those functions that are operators in this target's torch."""
        assert self._process
        described: dict[str, Header] = _ask(self._process, {"do": "describe", "functions": functions})[0][
            "functions"
        ]
        return described

    def load(self, path: Path) -> dict[str, Array]:
        assert self._process
        header, blobs = _ask(self._process, {"do": "load", "path": str(path)})
        if "error" in header:
            raise ValueError(header["error"])
        return unpack(header["outputs"], blobs)

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _run(self, inputs: Inputs, jobs: Sequence[Job], conditions: Conditions) -> list[Outcome]:
        """One outcome per job. Those after a crash are not run: each might cost another start."""
        assert self._process
        request = {
            "do": "run",
            "inputs": {name: array.spec for name, array in inputs.items()},
            "jobs": [{**vars(job), "settings": vars(job.settings)} for job in jobs],
            "seed": conditions.seed,
            "backward": conditions.backward,
            "most_elements": conditions.most_elements,
        }
        blobs = [array.bytes for array in inputs.values()]
        outcomes = []
        try:
            for header, reply in self._process.exchange(request, blobs, len(jobs), conditions.timeout):
                outcomes.append(_outcome(header, reply))
        except WorkerLostError as error:
            outcomes.append(Outcome(failure=error.kind, message=str(error)))
        if any(outcome.spoiled for outcome in outcomes):
            self._process.stop()
        return outcomes + [Outcome(failure="error", message="not run")] * (len(jobs) - len(outcomes))


def _outcome(header: Header, blobs: list[bytearray]) -> Outcome:
    if message := header.get("error"):
        unsupported = any(words in message for words in _UNSUPPORTED)
        return Outcome(
            failure="unsupported" if unsupported else "error", message=message, spoiled=header["spoiled"]
        )
    return Outcome(
        unpack(header["outputs"], blobs),
        random=header["random"],
        uninitialised=header.get("uninitialised", ()),
        operators=header.get("operators", ()),
    )


def _ask(process: Process, request: Header) -> Message:
    try:
        return process.ask(request, _ERRAND_SECONDS)
    except WorkerLostError as error:
        raise OpfinderError(f"a worker was lost ({error}); check that its torch works") from None


class NoOpInfoError(UsageError):
    """PyTorch's OpInfo samples cannot be imported."""


class Bench(ExitStack):
    """Starts every target's worker at once, and ends them all on the way out."""

    def __init__(
        self, targets: Sequence[Target], spare_bytes: int = 0, opinfo: Process | None = None
    ) -> None:
        """`opinfo` is another bench's worker for samples, to share."""
        super().__init__()
        self._helpers: dict[str | None, Runner] = {}
        self._opinfo = opinfo
        with ExitStack() as started:
            self.runners = []
            for target in targets:
                self.runners.append(Runner(target, spare_bytes))
                started.callback(self.runners[-1].close)
            self.push(started.pop_all())

    @property
    def available(self) -> list[Runner]:
        return [runner for runner in self.runners if runner.report.available]

    @property
    def lead(self) -> Runner:
        """The worker that tries out inputs and computes references, always on the CPU."""
        return min(self.available, key=lambda runner: runner.report.device != "cpu")

    def without_vectors(self, like: Runner) -> Runner:
        """A worker with the torch of `like` at the default CPU level, started if no target is one."""
        python = like.target.python
        for runner in self.available:
            if (runner.target.level, runner.target.python) == ("default", python):
                return runner
        if python not in self._helpers:
            self._helpers[python] = Runner(Target("cpu:default", Settings(), "default", python))
            self.callback(self._helpers[python].close)
        return self._helpers[python]

    def start_opinfo(self) -> Process:
        """Returns at once: importing the samples takes seconds, which other work can fill."""
        if self._opinfo is None:
            self._opinfo = Process(worker_command("opfinder.kernels.worker.opinfo"), {"OMP_NUM_THREADS": "1"})
            self.callback(self._opinfo.close)
        return self._opinfo

    def ask_opinfo(self, request: Header) -> Message:
        process = self.start_opinfo()
        if reason := process.greeting().get("unavailable"):
            raise NoOpInfoError(
                f"PyTorch's OpInfo samples cannot be imported ({reason}); install what is missing"
            )
        return _ask(process, request)
