"""The cost of `opfinder run`: python benchmarks/run.py [start] [memory] [sweep]"""

import json
import os
import subprocess
import sys
import time
import tracemalloc

import numpy as np
from measure import OPFINDER, report, side_by_side

from opfinder.kernels.arrays import Array
from opfinder.kernels.comparing.compare import Tolerance, compare

ELEMENTS = 100_000_000
# Reasons for which an operator is not expected to run: it has no dense float32 kernel on the CPU.
NOT_FOR_CPU = ("does not support the dtype",)


def start() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    run, torch = side_by_side(
        [*OPFINDER, "run", "div", "--devices", "cpu,cuda"], [sys.executable, "-c", "import torch"]
    )
    detail = f"{run.seconds:.2f} s against {torch.seconds:.2f} s"
    report("run div without a GPU, over import torch", run.seconds / torch.seconds, 2, "x", detail)


def memory() -> None:
    """The worst case: every element differs."""
    a = np.random.default_rng(0).standard_normal(ELEMENTS, dtype=np.float32)
    b = np.nextafter(a, np.float32(np.inf))
    tracemalloc.start()  # NumPy reports its allocations to it
    started = time.perf_counter()
    difference = compare(Array("float32", a), Array("float32", b), Tolerance())
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (difference.differing, difference.max_ulp) == (ELEMENTS, 1)
    report(
        "extra memory to compare 1e8 elements", peak / 1e6, 2 * a.nbytes / 1e6, "MB", f"in {seconds:.1f} s"
    )


def sweep() -> None:
    command = [*OPFINDER, "run", "--all", "--devices", "cpu:default,cpu:avx2", "--json"]
    before = os.times()
    result = json.loads(subprocess.check_output(command))
    after = os.times()
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    detail = f"{busy / 60:.1f} min of processor time"
    report("sweep over two CPU levels", (after.elapsed - before.elapsed) / 60, 10, "min", detail)
    opinfo = result["counts"]["opinfo"]
    supported = sum(count for reason, count in opinfo.items() if reason not in NOT_FOR_CPU)
    missed = 100 * (1 - opinfo["ran"] / supported)
    report("OpInfo operators not run", missed, 10, "%", f"{opinfo['ran']} of {supported} ran")
    print(json.dumps({key: result[key] for key in ("counts", "verdicts")}, indent=1))


if __name__ == "__main__":
    benchmarks = {"start": start, "memory": memory, "sweep": sweep}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
