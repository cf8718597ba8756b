"""Times a forward pass under each kind of check against a plain one, and watches memory over many steps.

python benchmarks/models/cost.py distilbert/distilgpt2 microsoft/resnet-50
"""

import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import torch
from pretrained import infer, load
from torch.utils._debug_mode import DebugMode

import opfinder

REPEATS = 9
TARGETS = {"NaN search": 1.3, "float64 check": 5}


def seconds(model, batch):
    """The median CPU time of a forward pass, after one that makes the copies of the weights."""
    times = []
    for _ in range(REPEATS + 1):
        start = time.process_time()
        infer(model, batch)
        times.append(time.process_time() - start)
    return statistics.median(times[1:])


def costs(model, batch):
    """Each kind is timed between two plain runs, since the machine's speed wanders."""
    watchers = {
        "NaN search": lambda: [opfinder.checking(nan_only=True)],
        "float64 check": lambda: [opfinder.checking()],
        "DebugMode's hashes": lambda: [DebugMode(), DebugMode.log_tensor_hashes()],
    }
    ratios = {}
    for kind, managers in watchers.items():
        before = seconds(model, batch)
        with ExitStack() as stack:
            for manager in managers():
                stack.enter_context(manager)
            spent = seconds(model, batch)
        ratios[kind] = spent / statistics.mean([before, seconds(model, batch)])
    return ratios


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def memory_by_step(steps=(100, 2000)):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with opfinder.checking():
        for step in range(1, steps[-1] + 1):
            optimizer.zero_grad()
            model(torch.randn(32, 64)).square().mean().backward()
            optimizer.step()
            if step in steps:
                print(f"memory after {step} steps: {resident_megabytes():.1f} MB")


def main():
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        for kind, ratio in costs(*load(name)).items():
            target = (
                f" (target {TARGETS[kind]}{', MISSED' * (ratio > TARGETS[kind])})" if kind in TARGETS else ""
            )
            print(f"{name}, {kind}: {ratio:.2f}x{target}", flush=True)
    memory_by_step()


if __name__ == "__main__":
    main()
