"""What `opfinder trace` and the write guard cost. Run: python benchmarks/trace_cost.py"""

import statistics
import sys
import tempfile
import timeit
from pathlib import Path

from measure import OPFINDER, report, side_by_side

TRACE = [*OPFINDER, "trace"]
TRAINING_SETUP = """
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), {layers})
optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.rand(8, 16, 64)
"""
TRAINING_STEP = "loss = model(x).square().mean(); loss.backward(); optimizer.step()"


def one_line() -> None:
    plain, traced = side_by_side([sys.executable, "-c", "import torch"], [*TRACE, "x[0,1]=1"])
    detail = f"{traced.seconds:.2f} s against {plain.seconds:.2f} s"
    report("one line, against importing torch", traced.seconds / plain.seconds, 1.5, "x", detail)


def tenfold(work: str, small: list[str], large: list[str]) -> None:
    first, second = side_by_side([*TRACE, *small], [*TRACE, *large], rounds=3)
    detail = f"{first.seconds:.1f} s, then {second.seconds:.1f} s"
    report(f"{work}: time", second.seconds / first.seconds, 10, "x", detail)
    detail = f"{first.megabytes:.0f} MB, then {second.megabytes:.0f} MB"
    report(f"{work}: memory", second.megabytes / first.megabytes, 10, "x", detail)


def scaling() -> None:
    tenfold(
        "6, then 60 layers", *([TRAINING_STEP, "--setup", TRAINING_SETUP.format(layers=n)] for n in (6, 60))
    )
    tenfold("5,000, then 50,000 ops", *([f"for _ in range({n}): x.neg_()"] for n in (5_000, 50_000)))
    tenfold("40 MB, then 400 MB", *(["x.neg_(); x[0] = 1", "--shape", str(n)] for n in (10**7, 10**8)))


def guard() -> None:
    import numpy
    import torch

    from opfinder.tracing.guard import guard_read_only

    def microseconds(work, calls):
        plain = timeit.timeit(work, number=calls)
        with guard_read_only():
            guarded = timeit.timeit(work, number=calls)
        return plain / calls * 1e6, guarded / calls * 1e6

    torch.set_num_threads(1)
    scope = {"torch": torch, "nn": torch.nn}
    exec(TRAINING_SETUP.format(layers=6), scope)
    step = compile(TRAINING_STEP, "<step>", "exec")
    with tempfile.TemporaryDirectory() as folder:
        own = torch.zeros(12)
        array = numpy.memmap(Path(folder, "data"), "float32", "w+", shape=12)
        for work, call, calls in (
            ("an op that only reads", own.neg, 20_000),
            ("a write to torch's own memory", own.neg_, 5_000),
            ("the first write to borrowed memory", lambda: torch.from_numpy(array).neg_(), 20),
            ("a later write to it", torch.from_numpy(array).neg_, 5_000),
            ("a training step of 6 layers", lambda: exec(step, scope), 3),
        ):
            rounds = [microseconds(call, calls) for _ in range(11)]
            plain, guarded = map(statistics.median, zip(*rounds, strict=True))
            print(f"guard, {work:<37} {plain:10.1f} us, then {guarded:.1f} us", flush=True)


if __name__ == "__main__":
    one_line()
    scaling()
    guard()
