"""The cost of messages, long pastes and profiles. Run: python benchmarks/pastes.py"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from measure import IMPORTS, OPFINDER, against, measure, report, side_by_side

WHERE = [*OPFINDER, "where", "--source", "bundled"]
MESSAGE = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)"
FRAME = '  File "/home/me/train.py", line 12, in step\n    loss = model(batch)\n'
KERNEL = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, {}>(int)"
PROFILE_BYTES = 200 * 10**6


def paste_seconds(characters: int) -> float:
    traceback = f"Traceback (most recent call last):\n{FRAME * (characters // len(FRAME))}{MESSAGE}\n"
    start = time.perf_counter()
    subprocess.run([*WHERE, "-"], input=traceback.encode(), capture_output=True, check=True)
    return time.perf_counter() - start


def write_profile(file: Path) -> None:
    """A Chrome trace in which each operator launches one kernel.

    Its events have only the fields that are read, so a real trace of this size has far fewer.
    """
    with open(file, "w") as stream:
        stream.write('{"traceEvents": [')
        number = 0
        while stream.tell() < PROFILE_BYTES:
            number += 1
            shared = {"ph": "X", "pid": 1, "tid": 1, "ts": 10 * number, "dur": 5}
            shared["args"] = {"External id": number, "correlation": number}
            for category, name in (
                ("cpu_op", "aten::add"),
                ("cuda_runtime", "cudaLaunchKernel"),
                ("kernel", KERNEL.format(number % 50)),
            ):
                stream.write(json.dumps({**shared, "cat": category, "name": name}) + ",\n")
        stream.write('{"ph": "i", "name": "end"}]}')


def main() -> None:
    base, message = side_by_side(IMPORTS, [*WHERE, MESSAGE], rounds=21)
    against("where MESSAGE", message, base, 2.5)
    short, long = paste_seconds(10**5), paste_seconds(10**6)
    report("a paste ten times as long", long / short, 10, "x", f"{long:.2f} s for 1 MB")
    with tempfile.TemporaryDirectory() as scratch:
        write_profile(file := Path(scratch, "trace.json"))
        cost = measure([*WHERE, "--profile", str(file)])
    report(
        "a profile of 200 MB: memory",
        cost.megabytes,
        2 * PROFILE_BYTES / 2**20,
        "MB",
        f"{cost.seconds:.1f} s",
    )


if __name__ == "__main__":
    main()
