"""Starts the child processes that import torch, and makes sure that none outlives its caller."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

from opfinder.errors import UsageError

# Loads this package by location. Putting its parent on sys.path would lend our site-packages, and
# so our torch, to another environment; the working directory is dropped because it may be a
# PyTorch checkout, whose unbuilt `torch/` would shadow the installed one.
_BOOTSTRAP = """\
import importlib.util, runpy, sys
sys.path[:] = [entry for entry in sys.path if entry]
spec = importlib.util.spec_from_file_location("opfinder", sys.argv.pop(1))
sys.modules["opfinder"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["opfinder"])
if sys.platform == "linux":
    import ctypes
    ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG, SIGKILL: die with a parent that was killed
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def worker_command(module: str, *arguments: str, python: str | None = None) -> list[str]:
    """The command that runs one of our modules as a script, under `python` or this interpreter."""
    interpreter = shutil.which(os.path.expanduser(python)) if python else sys.executable
    if not interpreter:
        raise UsageError(f"{python} is not a Python interpreter; give a path such as .venv/bin/python")
    return [interpreter, "-c", _BOOTSTRAP, str(Path(__file__).parents[1] / "__init__.py"), module, *arguments]


@contextmanager
def worker_process(
    command: Sequence[str], env: Mapping[str, str] | None = None, **popen_options: Any
) -> Iterator["Popen[bytes]"]:
    """Runs `command` in a process group of its own, which is killed on the way out."""
    with Popen(
        command, env={**os.environ, **(env or {})}, start_new_session=True, **popen_options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)


def interrupt(pid: int) -> None:
    """Raises KeyboardInterrupt in a worker. Windows cannot, and there the worker is ended a little later."""
    if sys.platform != "win32":  # where `os.kill` would end it at once, before it has reported
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGINT)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory() -> int | None:
    """The bytes of the machine's memory, or of this process's limit if that is lower. None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return physical if limit == resource.RLIM_INFINITY else min(limit, physical)
