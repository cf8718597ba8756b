"""Times a training step under each kind of check against a plain one, with DebugMode in the same run.

python benchmarks/models/cost.py distilbert/distilgpt2 microsoft/resnet-50
"""

import statistics
import sys
import time
from contextlib import ExitStack

import torch
from pretrained import infer, load, train
from torch.utils._debug_mode import DebugMode

import opfinder

ROUNDS = 5
WATCHERS = {
    "--nan-only": lambda: [opfinder.checking(nan_only=True)],
    "the full check": lambda: [opfinder.checking()],
    "DebugMode's hashes": lambda: [DebugMode(), DebugMode.log_tensor_hashes()],
}


def seconds(work, managers=()):
    """The processor time of a second run of the work. In the first, the checker meets the weights."""
    with ExitStack() as stack:
        for manager in managers:
            stack.enter_context(manager)
        work()
        start = time.process_time()
        work()
        return time.process_time() - start


def costs(work):
    """The median ratio for each kind.

    Each is timed between two plain runs, since the machine's speed wanders.
    """
    ratios = {kind: [] for kind in WATCHERS}
    before = seconds(work)
    for _ in range(ROUNDS):
        for kind, managers in WATCHERS.items():
            spent, after = seconds(work, managers()), seconds(work)
            ratios[kind].append(spent / statistics.mean([before, after]))
            before = after
    return {kind: statistics.median(values) for kind, values in ratios.items()}


def report(name):
    model, batch = load(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    works = {"forward": lambda: infer(model, batch), "training": lambda: train(model, batch, 1, optimizer)}
    for work_name, work in works.items():
        ratios = ", ".join(f"{kind} {ratio:.2f}x" for kind, ratio in costs(work).items())
        print(f"{name}, {work_name}: {ratios}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        report(name)
