"""`opfinder.checking`: checks the operator calls of a block of code, in this process."""

from __future__ import annotations

import inspect
import sys
from contextlib import ExitStack
from types import TracebackType
from typing import TYPE_CHECKING

from opfinder.errors import UsageError
from opfinder.runtime.options import Names
from opfinder.scripts.options import parse_check_options
from opfinder.scripts.protocol import Greeted
from opfinder.scripts.results import ScriptRun

if TYPE_CHECKING:
    from opfinder.api import Finder


class CheckFailedError(AssertionError):
    """A block has a culprit, or could not be checked as asked. `result` holds all that was found."""

    def __init__(self, result: ScriptRun) -> None:
        lines = list(result.problems)
        if culprit := result.culprit:
            lines += [culprit.text, *(cause.text for cause in culprit.causes)]
            lines += [culprit.reproduction.code] if culprit.reproduction else []
        super().__init__("\n".join(lines))
        self.result = result


class checking:
    """Does for a `with` block what `run_script` does for a script. Afterwards `result` is a ScriptRun.

    With `check`, leaving the block raises CheckFailedError where `--check` would fail.
    """

    result: ScriptRun

    def __init__(
        self,
        devices: Names | None = None,
        *,
        modules: Names = (),
        steps: Names | int = (),
        nan_only: bool = False,
        check: bool = True,
        finder: Finder | None = None,
    ) -> None:
        self._options = parse_check_options(devices, modules, steps, nan_only)
        self._check = check
        self._finder = finder
        host = self._options.host
        if host.level or host.python:
            raise UsageError(
                f"the block runs in this process, which cannot become {host.name}; name cpu or cuda first"
            )

    def __enter__(self) -> checking:
        from opfinder.runtime.worker.devices import why_unavailable
        from opfinder.runtime.worker.startup import environment
        from opfinder.runtime.worker.versions import why_too_old

        host = self._options.host
        if reason := why_too_old() or why_unavailable(host.settings.device):
            raise UsageError(f"the block cannot be checked on {host.name}: {reason}")

        from opfinder.scripts.worker.searches import Searches
        from opfinder.scripts.worker.twins import start_twin
        from opfinder.scripts.worker.watcher import Watcher

        self._frame = inspect.stack(0)[1].frame
        self._variables_before = {name: id(value) for name, value in self._frame.f_locals.items()}
        twin, greeting = start_twin(self._options, sys.executable)
        self._greeted = Greeted(environment(host.settings.device), greeting)
        self._searches = Searches(self._options, twin)
        with ExitStack() as stack:
            stack.callback(self._searches.close)
            stack.enter_context(host.settings.applied())
            stack.enter_context(Watcher(self._searches).watching())
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        from opfinder.api import Finder
        from opfinder.scripts.conclusions import conclude, target_reports

        self._stack.close()
        variables = self._frame.f_locals.items()
        self._searches.finish(
            {n: value for n, value in variables if self._variables_before.get(n) != id(value)}
        )
        self.result = conclude(
            self._searches.snapshot(),
            script=self._frame.f_code.co_filename,
            options=self._options,
            targets=target_reports(self._options, self._greeted),
            finder=self._finder or Finder(),
        )
        del self._frame, self._searches  # they hold the block's tensors
        if self._check and self.result.problems and (error is None or self.result.culprit):
            raise CheckFailedError(self.result) from error
