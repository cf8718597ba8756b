"""The parent's side of a run's workers: one for each target, and one for OpInfo samples on demand."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path

from opfinder.errors import UsageError
from opfinder.kernels.arrays import Array, Arrays, received
from opfinder.kernels.cases import JobOutcome
from opfinder.kernels.protocol import (
    Conditions,
    DescribeFunctions,
    FunctionDescription,
    Job,
    JobDone,
    JobRefused,
    LoadTensors,
    RunJobs,
    UnreadableFile,
)
from opfinder.kernels.results import TargetReport
from opfinder.runtime.pool import TargetWorker, WorkerPool
from opfinder.runtime.process import WorkerLostError, WorkerProcess
from opfinder.runtime.protocol import ReplyT, Unavailable, WorkerRequest
from opfinder.runtime.settings import COMPILE
from opfinder.runtime.targets import Target
from opfinder.support.processes import worker_command

_NOT_RUN = JobOutcome(failure="error", message="not run")


class RunWorker(TargetWorker):
    """Runs jobs on one target."""

    def __init__(self, target: Target, spare_bytes: int = 0) -> None:
        super().__init__(target, "opfinder.kernels.worker.target", spare_bytes)

    @cached_property
    def report(self) -> TargetReport:
        """The target as a run's result shows it. Waits for the worker to start."""
        if isinstance(self.greeting, Unavailable):
            return TargetReport(self.name, self.device_type, environment=None, reason=self.greeting.reason)
        return TargetReport(self.name, self.device_type, self.target.settings.reported(self.greeting))

    @property
    def compiles(self) -> bool:
        """Whether every new program or shape costs a compilation, which takes seconds."""
        return bool(self.target.settings.get(COMPILE))

    def job(self, code: str, setup: tuple[str, ...] = ()) -> Job:
        """A job under the target's own settings."""
        return Job(code, self.target.settings, setup)

    def start(self, inputs: Arrays, jobs: Sequence[Job], conditions: Conditions) -> Future[list[JobOutcome]]:
        """Runs a job and then its variants in the background, each on fresh copies of the inputs."""
        request = RunJobs({name: array.raw for name, array in inputs.items()}, tuple(jobs), conditions)
        return self.process.submit(lambda: self._exchange(request))

    def run(self, inputs: Arrays, job: Job, conditions: Conditions) -> JobOutcome:
        """Runs one job, and waits for it."""
        return self.start(inputs, [job], conditions).result()[0]

    def describe(self, functions: Sequence[str]) -> dict[str, FunctionDescription]:
        """The signatures of those functions that are operators in this target's torch."""
        return self.process.ask(DescribeFunctions(tuple(functions)))

    def load(self, path: Path, operand: str) -> dict[str, Array | str]:
        """The entries of a file that `torch.save` wrote. Raises ValueError if torch refuses it."""
        reply = self.process.ask(LoadTensors(str(path), operand))
        if isinstance(reply, UnreadableFile):
            raise ValueError(reply.reason)
        return {key: raw if isinstance(raw, str) else Array.from_raw(raw) for key, raw in reply.items()}

    def _exchange(self, request: RunJobs) -> list[JobOutcome]:
        """One outcome per job. Those after a crash are not run: each might cost another start."""
        outcomes = []
        try:
            for reply in self.process.exchange(request, len(request.jobs), request.conditions.timeout):
                outcomes.append(_outcome(reply))
        except WorkerLostError as error:
            outcomes.append(JobOutcome(failure=error.kind, message=str(error)))
        if any(outcome.spoiled for outcome in outcomes):
            self.process.stop()
        return outcomes + [_NOT_RUN for _ in request.jobs[len(outcomes) :]]


def _outcome(reply: JobDone | JobRefused) -> JobOutcome:
    if isinstance(reply, JobRefused):
        return JobOutcome(
            failure=reply.kind, message=reply.message, lacks_kernel=reply.lacks_kernel, spoiled=reply.spoiled
        )
    return JobOutcome(
        outputs=received(reply.outputs),
        random=reply.random,
        uninitialised=reply.uninitialised,
        operators=reply.operators,
        calls=reply.calls,
    )


class NoOpInfoError(UsageError):
    """PyTorch's OpInfo samples cannot be imported."""


class OpInfoWorker:
    """Hands out OpInfo samples. Its process starts when it is first needed."""

    def __init__(self) -> None:
        self._process: WorkerProcess | None = None

    def start(self) -> WorkerProcess:
        """Returns at once: importing the samples takes seconds, which other work can fill."""
        if self._process is None:
            command = worker_command("opfinder.kernels.worker.opinfo")
            self._process = WorkerProcess(command, {"OMP_NUM_THREADS": "1"})
        return self._process

    def ask(self, request: WorkerRequest[ReplyT]) -> ReplyT:
        """Sends a request, and waits for the reply. Raises NoOpInfoError."""
        process = self.start()
        if isinstance(greeting := process.greeting(), Unavailable):
            raise NoOpInfoError(
                f"PyTorch's OpInfo samples cannot be imported ({greeting.reason}); install what is missing"
            )
        return process.ask(request)

    def close(self) -> None:
        """Ends the process, if it was started."""
        if self._process:
            self._process.close()


class RunPool(WorkerPool[RunWorker]):
    """All the workers of a run. `opinfo` is another pool's worker for samples, to share."""

    def __init__(
        self, targets: Sequence[Target], spare_bytes: int = 0, opinfo: OpInfoWorker | None = None
    ) -> None:
        super().__init__(targets, lambda target: RunWorker(target, spare_bytes))
        self.opinfo = opinfo or OpInfoWorker()
        if opinfo is None:
            self.callback(self.opinfo.close)

    @property
    def reports(self) -> list[TargetReport]:
        """Every target's report. Waits for the workers to start."""
        return [worker.report for worker in self.workers]
