"""Writes a call as a few lines of plain torch, for a fault that shows on one target alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opfinder.kernels.arrays import Arrays
from opfinder.kernels.explaining.reproduce import tensor_code, with_imports
from opfinder.kernels.explaining.shrink import Window, cut, halved, smallest_window
from opfinder.kernels.pool import RunWorker
from opfinder.kernels.protocol import Conditions
from opfinder.kernels.results import Reproduction

_LARGEST_SPELLED = 64  # elements; a larger input is read from the file
_LARGE_SHARE = 0.25  # of the amplified difference, which a smaller case must keep


def reproduce_nonfinite(code: str, inputs: Arrays, worker: RunWorker) -> Reproduction | None:
    """A script that prints a NaN or an infinity which the call makes of a part of its inputs."""

    def worst_value(inputs: Arrays) -> tuple[str, int, str] | None:
        for suffix, array in worker.run(inputs, worker.job(code), Conditions()).outputs.items():
            values = array.values().reshape(-1)
            for spoiled in (np.isnan(values), np.isinf(values)):
                if spoiled.any():
                    return suffix, int(spoiled.argmax()), str(values[spoiled.argmax()])
        return None

    whole = worst_value(inputs)
    if not whole:
        return None
    small = halved(inputs, lambda fewer: (found := worst_value(fewer)) is not None and found[2] == whole[2])
    suffix, index, value = worst_value(small) or whole
    lines = [*_assignments(small, worker), _printing(code, suffix, index, value)]
    return Reproduction(
        with_imports(lines), ("python repro.py",), (value, value), shrunk=_is_smaller(small, inputs)
    )


class _Parting(NamedTuple):
    """Where the results for two sets of inputs are furthest apart."""

    size: float  # relative to the largest result
    suffix: str
    position: int
    values: tuple[str, str]


def _parting(code: str, sides: Sequence[Arrays], worker: RunWorker) -> _Parting | None:
    ours, theirs = (worker.run(side, worker.job(code), Conditions()).outputs for side in sides)
    found = []
    for suffix in ours.keys() & theirs.keys():
        a, b = ours[suffix].values(), theirs[suffix].values()
        if a.shape == b.shape and (a != b).any():
            with np.errstate(all="ignore"):
                gaps = np.nan_to_num(np.abs(a * 1.0 - b) / max(np.abs(a * 1.0).max(), np.abs(b * 1.0).max()))
            worst = int(gaps.argmax())
            found.append(_Parting(float(gaps.max()), suffix, worst, (str(a.flat[worst]), str(b.flat[worst]))))
    return max(found, default=None)


def reproduce_sensitivity(code: str, sides: Sequence[Arrays], worker: RunWorker) -> Reproduction | None:
    """A script that prints the call's result for two sets of inputs that barely differ."""
    inputs, others = sides
    whole = _parting(code, sides, worker) if others else None
    if not whole:
        return None

    def still_parts(window: Window) -> bool:
        found = _parting(code, [cut(side, window) for side in sides], worker)
        return found is not None and found.size >= _LARGE_SHARE * whole.size

    window = smallest_window(inputs, still_parts)
    small = [cut(side, window) for side in sides]
    parting = _parting(code, small, worker) or whole
    lines = []
    for side, value in zip(small, parting.values, strict=True):
        lines += [*_assignments(side, worker), _printing(code, parting.suffix, parting.position, value)]
    return Reproduction(
        with_imports(lines), ("python repro.py",), parting.values, _is_smaller(small[0], inputs)
    )


def _printing(code: str, suffix: str, position: int, value: str) -> str:
    return f"print({code}{suffix}.flatten()[{position}].item())  # {value}"


def _assignments(inputs: Arrays, worker: RunWorker) -> list[str]:
    device = worker.target.settings.device
    moved = "" if device == "cpu" else f'.to("{device}")'
    spelled = {
        name: replace(a, recipe=None) if a.size <= _LARGEST_SPELLED else a for name, a in inputs.items()
    }
    return [f"{name} = {tensor_code(array)}{moved}" for name, array in spelled.items()]


def _is_smaller(small: Arrays, inputs: Arrays) -> bool:
    return any(small[name].size < array.size for name, array in inputs.items())
