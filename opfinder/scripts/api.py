"""`opfinder.run_script`: runs a script under watch in a worker, and says which call to blame."""

from __future__ import annotations

import math
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO

from opfinder.api import Finder
from opfinder.errors import UsageError
from opfinder.kernels.results import TargetReport
from opfinder.kernels.storage.output_file import check_outputs
from opfinder.runtime.messages import WorkerExit
from opfinder.runtime.options import Names
from opfinder.runtime.process import QUIET_WAIT
from opfinder.runtime.protocol import Unavailable
from opfinder.runtime.scratch import check_room, scratch_folder
from opfinder.runtime.snippet import read_script
from opfinder.runtime.supervision import Activity, Stop, wait_for
from opfinder.runtime.targets import LEVEL_VARIABLE, cpu_lacks
from opfinder.scripts.conclusions import conclude, target_reports
from opfinder.scripts.options import CheckOptions, parse_check_options
from opfinder.scripts.protocol import Ended, Greeted, Progress, ScriptFolder, ScriptRequest, Snapshot
from opfinder.scripts.results import Ending, Observations, ScriptRun
from opfinder.scripts.saved import SavedScript, save_script_run
from opfinder.support.processes import worker_command, worker_process

_FRAME = re.compile(r'File "(.*)", line (\d+)')


def run_script(
    script: str | PathLike[str],
    arguments: Sequence[str] = (),
    *,
    devices: Names | None = None,
    modules: Names = (),
    steps: Names | int = (),
    nan_only: bool = False,
    timeout: float | None = None,
    save: str | PathLike[str] | None = None,
    against: str | PathLike[str] | None = None,
    save_inputs: str | PathLike[str] | None = None,
    output: IO[bytes] | int | None = None,
    progress: Callable[[Progress], None] | None = None,
    explain: bool = True,
    finder: Finder | None = None,
) -> ScriptRun:
    """Runs a script once, with your rights, and checks each operator call that it makes.

    The arguments are those of `opfinder run -f`; `docs/run-scripts.md` describes them. With `output`, what
    the script prints goes to that file or descriptor. Without `explain`, the culprit gets no cause and
    no reproduction. A script that fails or is interrupted still gives a ScriptRun, with `ending` set.
    """
    path = os.fspath(script)
    options = parse_check_options(devices, modules, steps, nan_only)
    if timeout is not None and (timeout < 0 or math.isnan(timeout)):
        raise UsageError("--timeout takes a number of seconds, or 0 for no limit")
    _check_syntax(path)
    written = {"--save": save, "--save-inputs": save_inputs}
    check_outputs(
        {flag: Path(file) if file else None for flag, file in written.items()}, read=[path, against]
    )
    if against and options.other:
        raise UsageError("--against compares with the saved run; name one target")
    saved = SavedScript(Path(against)) if against else None
    request = ScriptRequest(
        script=path,
        arguments=tuple(arguments),
        options=options,
        python=sys.executable,
        users_level=os.environ.get(LEVEL_VARIABLE),
        saves=bool(save),
        has_saved=bool(saved),
    )
    with scratch_folder() as temporary:
        folder = ScriptFolder(temporary)
        if saved:
            saved.unpack(folder.saved_calls)
        follower = _Follower(folder, progress)
        ending = _supervise(request, follower, timeout, output)
        targets = follower.targets(options)
        if save:
            host = next(target for target in targets if target.name == options.host.name)
            save_script_run(Path(save), request, host, folder.own_calls)
    return conclude(
        follower.snapshot if explain else replace(follower.snapshot, evidence=None),
        script=path,
        arguments=request.arguments,
        options=options,
        targets=[saved.target, *targets] if saved else targets,
        ending=ending,
        save_inputs=Path(save_inputs) if save_inputs else None,
        finder=(finder or Finder()).for_interpreter(options.host.python),
    )


def _check_syntax(path: str) -> None:
    try:
        compile(read_script(path), path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: {error.msg}; Python cannot run it either") from None
    except (RecursionError, MemoryError):
        raise UsageError(f"{path} is nested too deeply for Python; simplify it") from None


class _Follower:
    """Keeps the newest of each kind of the worker's messages."""

    def __init__(self, folder: ScriptFolder, progress: Callable[[Progress], None] | None) -> None:
        self.folder = folder
        self.greeted: Greeted | None = None
        self.snapshot = Snapshot(Observations())
        self.ended: Ended | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self._progress = progress

    def poll(self) -> Activity:
        for event in self.folder.events.receive():
            match event:
                case Greeted():
                    self.greeted = event
                case Snapshot(has_same_evidence=True):
                    self.snapshot = replace(event, evidence=self.snapshot.evidence)
                case Snapshot():
                    self.snapshot = event
                case Ended():
                    self.ended = event
                case Progress(calls=calls, step=step):
                    counted = replace(self.snapshot.observations, calls=calls, steps=step + 1)
                    self.snapshot = replace(self.snapshot, observations=counted)
                    if self._progress:
                        self._progress(event)
        return "running" if self.greeted else "starting"

    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def targets(self, options: CheckOptions) -> list[TargetReport]:
        assert self.greeted
        return target_reports(options, self.greeted)


def _supervise(
    request: ScriptRequest, follower: _Follower, timeout: float | None, output: IO[bytes] | int | None
) -> Ending | None:
    """Runs the worker, and returns why the script did not end well. Raises UsageError if it never began."""
    host, folder = request.options.host, follower.folder
    if host.level and cpu_lacks(host.level):
        raise UsageError(
            f"this CPU lacks {host.level}, so the script cannot run on {host.name}; name another"
        )
    folder.request.send(request)
    command = worker_command("opfinder.scripts.worker", str(folder.path), python=host.python)
    environment = {LEVEL_VARIABLE: host.level} if host.level else {}
    if request.options.other:
        environment.update(QUIET_WAIT)
    streams = {} if output is None else {"stdout": output, "stderr": output}
    with worker_process(command, environment, **streams) as process:
        follower.process = process
        stopped = wait_for(process, follower, timeout)
        returncode = process.poll()
    check_room(folder.path)
    follower.poll()
    if stopped == "interrupt" and not follower.greeted:
        raise KeyboardInterrupt
    if not follower.greeted:
        raise UsageError(f"{host.python or 'the worker'} did not start; a script needs Python 3.10 or later")
    if isinstance(follower.greeted.host, Unavailable):
        raise UsageError(f"the script cannot run on {host.name}: {follower.greeted.host.reason}")
    return _ending(follower, stopped, returncode, timeout, request.script)


def _ending(
    follower: _Follower, stopped: Stop | None, returncode: int | None, timeout: float | None, script: str
) -> Ending | None:
    if stopped == "timeout":
        return Ending("timeout", f"the script was still running after {timeout or 0:g} s, and was stopped")
    if stopped:
        return Ending("interrupt", "the script was interrupted")
    if follower.ended:
        return follower.ended.ending
    ended = WorkerExit(returncode or 0)
    if not ended.killed:
        return Ending(
            "exit", f"the script ended its process with status {returncode}, so late findings may be lost"
        )
    stack = follower.folder.crash.read_text(errors="replace")
    lines = [line for file, line in _FRAME.findall(stack) if file == os.path.abspath(script)]
    return Ending("crash", f"the script was {ended.explained}" + (f" at line {lines[0]}" if lines else ""))
