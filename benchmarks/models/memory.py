"""Measures the checker's extra memory for a large model, and whether memory or time grows over many steps.

python benchmarks/models/memory.py
"""

import subprocess
import sys
import time
from pathlib import Path

LAYERS, WIDTH = 10, 4000  # 640 MB of float32 weights
STEPS, WINDOW = 2000, 200
CHECKS = {
    "--nan-only": ["--nan-only"],
    "the full check": [],
    "against bfloat16 autocast": ["--devices", "cpu,cpu+autocast=bfloat16"],
}


def megabytes(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1000


def large_job(kind):
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(2):
        with torch.set_grad_enabled(kind == "training"):
            loss = model(torch.randn(8, WIDTH)).float().square().mean()
        if kind == "training":
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(megabytes("VmHWM"))


def long_job():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 4))
    optimizer, start, figures = torch.optim.AdamW(model.parameters()), time.process_time(), []
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        x = torch.randn(32, 64)
        (model(x) - x[:, :4]).square().mean().backward()
        optimizer.step()
        if step % WINDOW == 0:
            figures.append(
                f"{megabytes('VmRSS'):.0f} MB, {(time.process_time() - start) / WINDOW * 1000:.1f} ms"
            )
            start = time.process_time()
    print(f"up to step {2 * WINDOW}: {figures[1]} a step; up to step {STEPS}: {figures[-1]} a step")


def first_line(job, check=None):
    ours = [] if check is None else ["-m", "opfinder", "run", *check, "-f"]
    command = [sys.executable, *ours, __file__, job]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[0]


def main():
    for kind in ("inference", "training"):
        plain = float(first_line(kind))
        ratios = ", ".join(
            f"{name} {float(first_line(kind, check)) / plain:.2f}x" for name, check in CHECKS.items()
        )
        print(f"peak memory, {kind}: plain {plain:.0f} MB, {ratios}", flush=True)
    for name in ("--nan-only", "the full check"):
        print(f"{name}: {first_line('long', CHECKS[name])}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["long"]:
            long_job()
        case [kind]:
            large_job(kind)
        case _:
            main()
