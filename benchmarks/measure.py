"""Times whole commands side by side, so that a busy machine slows both sides of a ratio."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

OPFINDER = [sys.executable, "-m", "opfinder"]
IMPORTS = [sys.executable, "-c", "import typer, rich.console, sqlite3"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory of the largest process
    processor: float = 0  # seconds on all cores, which a busy machine changes less


def measure(command: Sequence[str]) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command[:8])} exited with {process.returncode}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - start, megabytes, usage.ru_utime + usage.ru_stime)


def side_by_side(*commands: Sequence[str], rounds: int = 11) -> list[Cost]:
    """The median cost of each command, run in turn after one warm-up."""
    costs = [[measure(command) for command in commands] for _ in range(rounds + 1)][1:]
    return [Cost(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*costs, strict=True)]


def report(work: str, figure: float, target: float, unit: str, detail: str = "") -> None:
    verdict = "ok" if figure <= target else "MISSED"
    print(f"{work:<44} {figure:8.2f} {unit:<3} target {target:<5g} {verdict:<7} {detail}", flush=True)


def against(work: str, cost: Cost, base: Cost, target: float) -> None:
    detail = f"{cost.seconds:.3f} s against {base.seconds:.3f} s"
    detail += f"; {cost.processor / base.processor:.2f} x in processor time" if base.processor else ""
    report(work, cost.seconds / base.seconds, target, "x", detail)
