"""`opfinder.run_script` and `opfinder.judge_logs`: run a job under watch, and say which call to blame."""

from __future__ import annotations

import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO

from opfinder.api import Finder
from opfinder.errors import UsageError
from opfinder.kernels.pool import RunWorker
from opfinder.kernels.storage.output_file import check_outputs
from opfinder.runtime.options import Names
from opfinder.runtime.process import QUIET_WAIT
from opfinder.runtime.protocol import Unavailable
from opfinder.runtime.scratch import check_room, scratch_folder
from opfinder.runtime.targets import LEVEL_VARIABLE, Target
from opfinder.scripts.conclusions import conclude
from opfinder.scripts.fingerprints import SAVED_FORMAT
from opfinder.scripts.job import Job, JobForm
from opfinder.scripts.judge.logs import LaunchLogs, read_launches, read_processes
from opfinder.scripts.judge.verdict import judge
from opfinder.scripts.launching import RunningJob
from opfinder.scripts.log import LAUNCH_LOG, LogWriter, Progress
from opfinder.scripts.options import parse_check_options
from opfinder.scripts.request import ProbeRequest
from opfinder.scripts.results import ScriptRun
from opfinder.scripts.saved import SavedScript, save_script_run

_UNFINISHED = "a launcher did not finish its logs"


def run_script(
    script: str | PathLike[str],
    arguments: Sequence[str] = (),
    *,
    form: JobForm = "script",
    devices: Names | None = None,
    modules: Names = (),
    steps: Names | int = (),
    nan_only: bool = False,
    memory: str | int | None = None,
    pure: Names = (),
    timeout: float | None = None,
    save: str | PathLike[str] | None = None,
    against: str | PathLike[str] | None = None,
    save_inputs: str | PathLike[str] | None = None,
    logs: str | PathLike[str] | None = None,
    output: IO[bytes] | int | None = None,
    progress: Callable[[Progress], None] | None = None,
    announce: Callable[[str], None] = lambda _: None,
    explain: bool = True,
    finder: Finder | None = None,
) -> ScriptRun:
    """Runs a job once, with your rights, and checks each operator call that its processes make.

    `script` is a file, or with `form` the name of a module or a program. The other arguments are those of
    `opfinder run -f`; `docs/run-scripts.md` describes them.
    With `output`, what the job prints goes to that file or descriptor. `announce` gets what the user should
    know at once. Without `explain`, the culprit gets no reproduction. A job that fails or is interrupted
    still gives a ScriptRun, with `ending` set.
    """
    job = Job(form, os.fspath(script), tuple(arguments))
    options = parse_check_options(devices, modules, steps, nan_only, memory, pure)
    if timeout is not None and (timeout < 0 or math.isnan(timeout)):
        raise UsageError("--timeout takes a number of seconds, or 0 for no limit")
    command = job.command(options.host.python)
    written = {"--save": save, "--save-inputs": save_inputs}
    check_outputs(
        {flag: Path(file) if file else None for flag, file in written.items()}, read=[script, against]
    )
    if against and options.other:
        raise UsageError("--against compares with the saved run; name one target")
    saved = SavedScript(Path(against)) if against else None
    _check_host(options.host)
    notes = list(_warnings(options.host))
    for note in notes:
        announce(note)
    if saved and not saved.has_arguments(job.arguments):
        notes.append("The script got other arguments than in the saved run.")
    with scratch_folder() as scratch:
        request = ProbeRequest(
            options=options,
            logs=_new_folder(Path(logs)) if logs else scratch,
            scratch=scratch,
            python=sys.executable,
            users_level=os.environ.get(LEVEL_VARIABLE),
            private=job.private,
            fingerprint_formats=(*([SAVED_FORMAT] if save else []), *([saved.version] if saved else [])),
        )
        launch, log = (
            request.launch(job.name, job.shown_arguments, notes),
            LogWriter(request.logs / LAUNCH_LOG),
        )
        log.append(replace(launch, gaps=(_UNFINISHED,)))
        added = dict(QUIET_WAIT if options.other else {})
        added.update({LEVEL_VARIABLE: options.host.level} if options.host.level else {})
        ending, gaps = RunningJob(command, request, added, output, progress).wait(timeout, announce)
        launch = replace(launch, ending=ending, gaps=gaps)
        log.append(launch)
        for folder in {scratch, request.logs}:
            check_room(folder)
        logged = LaunchLogs(launch, read_processes(request.logs))
        if saved:
            saved.compare(request, logged.processes)
        judgement = judge([logged], saved.target if saved else None)
        finder = (finder or Finder()).for_interpreter(options.host.python)
        run = conclude(
            judgement,
            finder,
            request,
            explain=explain,
            save_inputs=Path(save_inputs) if save_inputs else None,
        )
        return _saved(run, Path(save), job, request, logged) if save else run


def judge_logs(folders: Iterable[str | PathLike[str]], *, finder: Finder | None = None) -> ScriptRun:
    """Judges the logs that `logs=` kept, from any number of machines, as those of one job.

    It runs nothing.
    """
    return conclude(judge(read_launches(map(Path, folders))), finder or Finder())


def _check_host(host: Target) -> None:
    """Refuses a target that the job cannot run on. The plain CPU needs no look."""
    if host.level or host.python or host.settings.device != "cpu":
        with closing(RunWorker(host)) as worker:
            if isinstance(worker.greeting, Unavailable):
                raise UsageError(f"the script cannot run on {host.name}: {worker.greeting.reason}")


def _warnings(host: Target) -> Iterator[str]:
    if host.settings.values or host.level:
        changes = any(
            setting.changes_dtype or setting.lowers_precision for setting, _ in host.settings.items()
        )
        effect = "are that target's" if changes else "may differ in their last bits"
        yield (
            f"The script itself runs on {host.name}, so what it prints and the files that it writes {effect}."
        )


def _new_folder(parent: Path) -> Path:
    """A folder for one launch, so that machines which share a disk can name the same parent."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="launch-", dir=parent)).resolve()
    except OSError as error:
        raise UsageError(f"cannot write in {parent}: {error.strerror}; give --logs another folder") from None


def _saved(run: ScriptRun, path: Path, job: Job, request: ProbeRequest, logged: LaunchLogs) -> ScriptRun:
    """Writes the saved run. One that failed or saw nothing never replaces an earlier file."""
    host = next(target for target in run.targets if target.name == request.options.host.name)
    if not host.available or (run.ending and path.exists()):
        return replace(run, notes=(*run.notes, f"The run is not whole, so {path} was not written."))
    save_script_run(path, job, host, request, logged.processes)
    return run
