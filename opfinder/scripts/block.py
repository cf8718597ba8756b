"""`opfinder.checking`: checks the operator calls of a block of code, in this process."""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Any

from opfinder.errors import UsageError
from opfinder.runtime.options import Names
from opfinder.runtime.scratch import scratch_folder
from opfinder.runtime.targets import LEVEL_VARIABLE
from opfinder.scripts.options import parse_check_options
from opfinder.scripts.request import ProbeRequest
from opfinder.scripts.results import Ending, ScriptRun

if TYPE_CHECKING:
    from opfinder.api import Finder

__tracebackhide__ = True  # pytest leaves this module's frames out


class CheckFailedError(AssertionError):
    """A block has a culprit, or could not be checked as asked.

    Its text is the report, and `result` has all.
    """

    def __init__(self, result: ScriptRun) -> None:
        super().__init__(f"\n{result.report()}")
        self.result = result


class checking:
    """Does for a `with` block what `run_script` does for a script. Afterwards `result` is a ScriptRun.

    With `check`, leaving the block raises CheckFailedError where `--check` would fail. An error that the
    block itself raises is never replaced unless there is a culprit, and Ctrl-C never is.
    """

    result: ScriptRun

    def __init__(
        self,
        devices: Names | None = None,
        *,
        modules: Names = (),
        steps: Names | int = (),
        nan_only: bool = False,
        memory: str | int | None = None,
        pure: Names = (),
        check: bool = True,
        finder: Finder | None = None,
    ) -> None:
        self._options = parse_check_options(devices, modules, steps, nan_only, memory, pure)
        self._check = check
        self._finder = finder
        host = self._options.host
        if host.level or host.python:
            raise UsageError(
                f"the block runs in this process, which cannot become {host.name}; name cpu or cuda first"
            )

    def __enter__(self) -> checking:
        from opfinder.runtime.worker.devices import why_unavailable
        from opfinder.runtime.worker.versions import why_too_old

        host = self._options.host
        if reason := why_too_old() or why_unavailable(host.settings.device):
            raise UsageError(f"the block cannot be checked on {host.name}: {reason}")

        from opfinder.scripts.probe.watching import Watcher

        self._frame = inspect.stack(0)[1].frame
        self._variables_before = {name: id(value) for name, value in self._frame.f_locals.items()}
        with ExitStack() as files, ExitStack() as hooks:
            folder = files.enter_context(scratch_folder())
            self._request = ProbeRequest(
                options=self._options,
                logs=folder,
                scratch=folder,
                python=sys.executable,
                users_level=os.environ.get(LEVEL_VARIABLE),
            )
            for name, value in self._request.publish().items():  # for the processes that the block starts
                hooks.callback(_set_variable, name, os.environ.get(name))
                os.environ[name] = value
            self._watcher = Watcher(self._request)
            hooks.enter_context(self._watcher.watching())
            self._files, self._hooks = files.pop_all(), hooks.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._files:
            try:
                self._hooks.close()
                self._conclude(error)
            finally:
                del self._frame, self._watcher  # they hold the block's tensors
        if error is None and self._check and self.result.problems:
            raise CheckFailedError(self.result)
        if isinstance(error, Exception) and self._check and (culprit := self.result.culprit):
            if culprit.kind != "raised":
                raise CheckFailedError(self.result) from error
            # The caller may expect this very error, so it stays. Python shows such notes from 3.11 on.
            error.__notes__ = [*getattr(error, "__notes__", ()), self.result.report()]

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(self.result.report() if hasattr(self, "result") else repr(self))

    def _conclude(self, error: BaseException | None) -> None:
        from opfinder.api import Finder
        from opfinder.scripts.conclusions import conclude
        from opfinder.scripts.judge.logs import LaunchLogs, read_processes
        from opfinder.scripts.judge.verdict import judge

        ending = None
        if error is not None:
            self._watcher.failed(error)
            message = f"the block raised {type(error).__name__}"
            ending = Ending("interrupt" if isinstance(error, KeyboardInterrupt) else "exception", message)
        variables = self._frame.f_locals.items()
        self._watcher.finish(
            {n: value for n, value in variables if self._variables_before.get(n) != id(value)}
        )
        launch = replace(self._request.launch(self._frame.f_code.co_filename), ending=ending)
        judgement = judge([LaunchLogs(launch, read_processes(self._request.logs))])
        self.result = conclude(judgement, self._finder or Finder(), self._request)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
