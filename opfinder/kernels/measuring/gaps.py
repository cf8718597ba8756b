"""What a verdict does not cover: the targets, dtypes, outputs and axes that were not compared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opfinder.kernels.measuring.measure import Measurement
from opfinder.kernels.options import RunOptions
from opfinder.kernels.results import TargetReport

UNPAIRED_OUTPUTS = "some outputs"


class Gap(NamedTuple):
    """Something that a run did not compare."""

    subject: str  # completes "... not compared"
    problem: str | None = None  # why `--check` fails for it, unless it passes or a failure says why


def find_gaps(
    measurement: Measurement, targets: Sequence[TargetReport], dtypes: Sequence[str], options: RunOptions
) -> Iterator[Gap]:
    """The gaps of a measurement on the targets that are available."""
    if not measurement.cases:
        return
    failing = {failure.target for failure in measurement.failures if not failure.everywhere}
    for name in (target.name for target in targets if target.available):
        has_results = measurement.cases_by_target[name] > 0
        if name in failing:
            yield Gap(f"some cases on {name}" if has_results else name)
        elif not has_results:
            yield Gap(name, f"{name} ran no case")
    for dtype in dtypes:
        if dtype not in measurement.dtypes_run:
            yield Gap(dtype, f"no target ran {dtype}" if dtype in options.named_dtypes else None)
    if measurement.unpaired:
        output = next(filter(None, measurement.unpaired), "the result")
        yield Gap(UNPAIRED_OUTPUTS, f"only some targets give {output}")
    if options.conditions.backward and not (measurement.has_gradients or options.thorough):
        yield Gap("gradients", "no result has a gradient")
    if measurement.random:
        yield Gap("random results")
    if measurement.uninitialised:
        yield Gap("uninitialised outputs")
    compared = {comparison.axis for comparison in measurement.comparisons}
    for axis in options.named_axes if compared else ():
        if axis not in compared:
            yield Gap(f"the {axis} axis", f"the {axis} axis compared nothing")
