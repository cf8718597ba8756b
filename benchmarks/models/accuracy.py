"""Counts false alarms on healthy pretrained models, and misses of the faults that are planted in them.

python benchmarks/models/accuracy.py distilbert/distilgpt2 microsoft/resnet-50
"""

import sys

from faults import FAULTS
from pretrained import infer, load, train

import opfinder

HEALTHY = [
    (infer, "cpu"),
    (infer, "cpu,cpu:default"),
    (infer, "cpu,cpu+autocast=bfloat16"),
    (infer, "cpu,cpu+precision=float64"),
    (train, "cpu"),
]


def checked(work, model, batch, devices, **options):
    with opfinder.checking(devices, check=False, **options) as block:
        work(model, batch)
    return block.result


def main():
    alarms = misses = healthy = planted = 0
    for name in sys.argv[1:]:
        model, batch = load(name)
        for work, devices in HEALTHY:
            result = checked(work, model, batch, devices)
            healthy, alarms = healthy + 1, alarms + bool(result.culprit)
            print(
                f"{name} {work.__name__} {devices}: {result.calls} calls, {result.unchecked} unchecked, "
                f"{len(result.findings)} findings, results off by {result.result_error or 0:.1e}",
                f"FALSE ALARM {result.culprit.op}: {result.culprit.text}" if result.culprit else "",
                flush=True,
            )
        for fault_name, fault in FAULTS.items():  # the last one spoils the weights
            layer = fault.plant(model)
            work = train if fault.needs_backward else infer
            culprit = checked(work, model, batch, "cpu", nan_only=fault.needs_backward).culprit
            del layer.forward
            path = next(path for path, module in model.named_modules() if module is layer)
            is_found = culprit and (culprit.op.partition(".")[0], culprit.module) == (fault.op, path)
            planted, misses = planted + 1, misses + (not is_found)
            print(f"{name} {fault_name}:", "found" if is_found else f"MISSED, got {culprit}", flush=True)
    print(f"{alarms} false alarms in {healthy} healthy runs; {misses} misses of {planted} faults")


if __name__ == "__main__":
    main()
