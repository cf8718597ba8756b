"""Makes the inputs of a differing trial as small as they can be while it still differs as badly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from opfinder.kernels.arrays import Array, Arrays
from opfinder.kernels.cases import JobOutcome
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.pool import RunWorker
from opfinder.kernels.results import Difference

_MOST_TRIES = 80
_MOST_COMPILATIONS = 8
_REPEATS = (1, 16, 32, 64, 128)  # one element, or enough copies of it to fill a vector loop

Window = dict[str, tuple[slice, ...]]


def shrink(trial: Trial, found: Difference, elementwise: bool, reference_worker: RunWorker) -> Trial:
    """The trial with smaller inputs. `reference_worker` checks that its sides still compute one thing."""

    def still_differs(inputs: Arrays) -> bool:
        smaller = replace(trial, inputs=inputs)
        difference = smaller.difference()
        return bool(difference and _as_bad(difference, found) and smaller.is_valid(reference_worker))

    if not trial.is_live:
        return _beside_saved(trial, found) if elementwise else trial
    if elementwise and found.worst_index is not None and not trial.first_row:
        for inputs in _repeats(trial.inputs, found.worst_index, found.elements):
            if still_differs(inputs):
                return replace(trial, inputs=inputs)
    compiles = any(side.worker and side.worker.compiles for side in (trial.a, trial.b))
    tries = _MOST_COMPILATIONS if compiles else _MOST_TRIES
    return replace(trial, inputs=halved(trial.inputs, still_differs, tries))


def halved(inputs: Arrays, still_differs: Callable[[Arrays], bool], tries: int = _MOST_TRIES) -> Arrays:
    """Halves the inputs for as long as some half still differs, within a budget of tries."""
    return cut(inputs, smallest_window(inputs, lambda window: still_differs(cut(inputs, window)), tries))


def smallest_window(inputs: Arrays, is_enough: Callable[[Window], bool], tries: int = _MOST_TRIES) -> Window:
    """The part of each input that is left once no half of it is enough."""
    window = {name: tuple(slice(0, size) for size in array.shape) for name, array in inputs.items()}
    halves = _halves(window)
    for _ in range(tries):
        half = next(halves, None)
        if half is None:
            break
        if is_enough(half):
            window, halves = half, _halves(half)
    return window


def _beside_saved(trial: Trial, found: Difference) -> Trial:
    """Shrinks to the worst element, for which the result of the saved side is known."""
    outputs, index = trial.outputs(), found.worst_index
    if not outputs or index is None:
        return trial
    for length, inputs in zip(_REPEATS, _repeats(trial.inputs, index, found.elements), strict=False):
        theirs, ours = (_repeated(array, index, length) for array in outputs)
        smaller = replace(
            trial, inputs=inputs, a=replace(trial.a, saved=JobOutcome(outputs={trial.output: theirs}))
        )
        if (again := smaller.outputs()) and again[1].bytes == ours.bytes:
            return smaller
    return trial


def _as_bad(difference: Difference, found: Difference) -> bool:
    return (
        difference.verdict == found.verdict
        and bool(difference.mismatch) == bool(found.mismatch)
        and bool(difference.nonfinite) == bool(found.nonfinite)
    )


def _repeats(inputs: Arrays, index: int, elements: int) -> Iterator[Arrays]:
    if all(array.size == elements for array in inputs.values()):
        for length in _REPEATS:
            yield {name: _repeated(array, index, length) for name, array in inputs.items()}


def _repeated(array: Array, index: int, length: int) -> Array:
    return array.holding(np.repeat(array.data.reshape(-1)[index], length))


def _halves(window: Window) -> Iterator[Window]:
    """Halves all dimensions of one size at once, since they often must match; then one operand's alone."""
    places = [(name, axis) for name, slices in window.items() for axis in range(len(slices))]
    sizes = {(name, axis): window[name][axis].stop - window[name][axis].start for name, axis in places}
    joint = [
        tuple(p for p in places if sizes[p] == size) for size in sorted(set(sizes.values()), reverse=True)
    ]
    for together in dict.fromkeys([*joint, *((place,) for place in places)]):
        size = sizes[together[0]]
        if size <= 1:
            continue
        for start, stop in ((0, size // 2), (size // 2, size)):
            yield {
                name: tuple(
                    slice(part.start + start, part.start + stop) if (name, axis) in together else part
                    for axis, part in enumerate(slices)
                )
                for name, slices in window.items()
            }


def cut(inputs: Arrays, window: Window) -> Arrays:
    return {name: _part(array, window[name]) for name, array in inputs.items()}


def _part(array: Array, slices: tuple[slice, ...]) -> Array:
    data = array.data[slices]
    if data.shape == array.shape:
        return array
    index = ", ".join(f"{part.start or ''}:{part.stop}" for part in slices)
    return array.holding(data, array.recipe and f"{array.recipe}[{index}].clone()")
