"""One worker process for each target. What the workers do is up to the module that they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Generic, TypeVar

from opfinder.runtime.process import WorkerProcess
from opfinder.runtime.protocol import Environment, Greeting, Unavailable
from opfinder.runtime.settings import COMPILE, Settings
from opfinder.runtime.targets import LEVEL_VARIABLE, Target, cpu_lacks
from opfinder.support.processes import Variables, worker_command


class TargetWorker:
    """Runs `module` under a target's interpreter and CPU level. The module begins with `startup.greet`.

    The worker may allocate `spare_bytes`, or else half the machine's memory.
    """

    def __init__(
        self, target: Target, module: str, spare_bytes: int = 0, environment: Variables | None = None
    ) -> None:
        self.target = target
        level = target.level or ""
        command = worker_command(
            module, target.settings.device, level, str(spare_bytes), python=target.python
        )
        self._process: WorkerProcess | None = None
        if not level:
            self._process = WorkerProcess(command, environment)
        elif not cpu_lacks(level):
            self._process = WorkerProcess(command, {LEVEL_VARIABLE: level})

    @property
    def name(self) -> str:
        """The target's name."""
        return self.target.name

    @property
    def device_type(self) -> str:
        """`cpu`, `cuda` or the like."""
        return self.target.settings.device_type

    @property
    def greeting(self) -> Greeting:
        """Waits for the worker to start."""
        if self._process is None:
            return Unavailable(f"this CPU lacks {self.target.level}")
        return self._process.greeting()

    @property
    def available(self) -> bool:
        """Whether the worker can take requests. Waits for it to start."""
        return isinstance(self.greeting, Environment)

    @property
    def default_environment(self) -> Environment:
        """An available worker's environment, before any setting is applied."""
        assert isinstance(self.greeting, Environment)
        return self.greeting

    @property
    def process(self) -> WorkerProcess:
        """An available worker's process."""
        assert self._process
        return self._process

    def close(self) -> None:
        """Ends the worker for good."""
        if self._process:
            self._process.close()


WorkerT = TypeVar("WorkerT", bound=TargetWorker)


class WorkerPool(ExitStack, Generic[WorkerT]):
    """Starts every target's worker at once, and ends them all on the way out."""

    def __init__(self, targets: Sequence[Target], start: Callable[[Target], WorkerT]) -> None:
        super().__init__()
        self._start = start
        self._at_default_level: dict[str | None, WorkerT] = {}  # by interpreter
        self.workers: list[WorkerT] = []
        with ExitStack() as started:
            for target in targets:
                self.workers.append(start(target))
                started.callback(self.workers[-1].close)
            self.push(started.pop_all())

    @property
    def available(self) -> list[WorkerT]:
        """The workers that can take requests. Waits for all to start."""
        return [worker for worker in self.workers if worker.available]

    @property
    def primary(self) -> WorkerT:
        """The worker that tries out inputs and computes references: the first on the CPU, if any is."""
        return min(
            self.available,
            key=lambda worker: (worker.device_type != "cpu", bool(worker.target.settings.get(COMPILE))),
        )

    def at_default_level(self, like: WorkerT) -> WorkerT:
        """A worker with the torch of `like` and no vector instructions, started if no target is one."""
        python = like.target.python
        for worker in self.available:
            if (worker.target.level, worker.target.python) == ("default", python):
                return worker
        if python not in self._at_default_level:
            worker = self._start(Target("cpu:default", Settings(), level="default", python=python))
            self.callback(worker.close)
            self._at_default_level[python] = worker
        return self._at_default_level[python]
