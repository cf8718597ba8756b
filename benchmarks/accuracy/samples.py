"""Runs PyTorch's OpInfo samples on CPU, and marks in the log where each starts and ends."""

import json
import os
import signal
import sys
import warnings
from contextlib import suppress
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db

from opfinder.aten.symbols import loaded_functions

LOG = os.environ["OPFINDER_ACCURACY_LOG"]
SAMPLES_PER_OPERATOR = 12


def mark(text):
    with open(LOG, "a") as log:
        log.write(f"#{text}\n")


def hand_addresses_to_gdb(names):
    # An address that several functions share does not say which of them ran.
    owners = loaded_functions(os.getpid())
    watched = {hex(at): min(found) for at, found in owners.items() if len(found) == 1 and found <= names}
    with open(f"{LOG}.addresses", "w") as file:
        json.dump(watched, file)
    signal.raise_signal(signal.SIGTRAP)


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    hand_addresses_to_gdb(set(json.load(sys.stdin)))
    for info in op_db:
        if torch.float32 not in info.supported_dtypes("cpu"):
            continue
        for sample in islice(info.sample_inputs("cpu", torch.float32), SAMPLES_PER_OPERATOR):
            if isinstance(sample.input, torch.Tensor) and sample.input.numel() < 2:
                continue  # empty and scalar inputs take short cuts
            mark(f"start {info.name}")
            with suppress(Exception):
                info.op(sample.input, *sample.args, **sample.kwargs)
                mark("done")


if __name__ == "__main__":
    main()
