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

Variables = Mapping[str, "str | None"]  # changes to the environment; None removes a variable

PROBE_VARIABLE = "OPFINDER_PROBE"  # makes a Python process of a checked job start a probe
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")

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
# In the command lines of our workers, of Inductor's compilers, and of its test of the CPU.
_HELPER_MARKS = (_BOOTSTRAP, "compile_worker", "cdll.LoadLibrary")


def find_python(python: str | None) -> str:
    """The path of the interpreter that the user named, or else of this one."""
    interpreter = shutil.which(os.path.expanduser(python)) if python else sys.executable
    if not interpreter:
        raise UsageError(f"{python} is not a Python interpreter; give a path such as .venv/bin/python")
    return interpreter


def worker_command(module: str, *arguments: str, python: str | None = None) -> list[str]:
    """The command that runs one of our modules as a script, under `python` or this interpreter."""
    package = Path(__file__).parents[1] / "__init__.py"
    return [find_python(python), "-c", _BOOTSTRAP, str(package), module, *arguments]


@contextmanager
def worker_process(
    command: Sequence[str], env: Variables | None = None, **popen_options: Any
) -> Iterator["Popen[bytes]"]:
    """Runs `command` in a process group of its own, which is killed on the way out."""
    # A worker is no part of a job that is being checked.
    changed = {**os.environ, **(env or {}), PROBE_VARIABLE: None}
    environment = {name: value for name, value in changed.items() if value is not None}
    with Popen(command, env=environment, start_new_session=True, **popen_options) as process:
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


class SignalInterrupt(KeyboardInterrupt):
    """Ctrl-C, or another signal that asks us to stop. A job gets the same signal."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def descendants(pid: int) -> list[int]:
    """The children of a process, their children and so on. Only Linux tells them."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat") if sys.platform == "linux" else ():
        with suppress(OSError, IndexError):  # it has just ended
            parent = int(stat.read_bytes().rpartition(b") ")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = list(children.get(pid, ()))
    for child in found:
        found += children.get(child, ())
    return found


def has_loaded_torch(pid: int) -> bool:
    """Whether a process that is no helper, ours or Inductor's, has torch's library in memory.

    Only Linux tells that.
    """
    with suppress(OSError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        is_worker = any(mark.encode() in command for mark in _HELPER_MARKS)
        return not is_worker and b"libtorch_cpu" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory() -> int | None:
    """The bytes of the machine's memory, or of a lower limit of this process or container.

    None on Windows.
    """
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # it is missing, or says "max"
        physical = min(physical, int(_CGROUP_LIMIT.read_text()))
    return physical if limit == resource.RLIM_INFINITY else min(limit, physical)
