"""Takes the culprit's real inputs through the experiments of `run`, down to a few lines of plain torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from opfinder.api import Finder
from opfinder.kernels.arrays import Array, Arrays, is_inexact, received
from opfinder.kernels.cases import Case
from opfinder.kernels.explaining.reproduce import tensor_code, with_imports
from opfinder.kernels.explaining.shrink import Window, cut, halved, smallest_window
from opfinder.kernels.harness import Harness
from opfinder.kernels.options import parse_options
from opfinder.kernels.pool import RunPool, RunWorker
from opfinder.kernels.programs.subject import Subject
from opfinder.kernels.protocol import Conditions
from opfinder.kernels.results import Reproduction
from opfinder.kernels.storage.output_file import replacing
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.settings import COMPILE
from opfinder.scripts.options import CheckOptions
from opfinder.scripts.protocol import Evidence
from opfinder.scripts.results import Site

DEFAULT_INPUTS_FILE = "culprit.safetensors"
_OTHER = "_other"  # after the name of an input as the other target has it
_LARGEST_SPELLED = 64  # elements; a larger input is read from the file
_LARGE_SHARE = 0.25  # of the amplified difference, which a smaller case must keep


def explained(
    site: Site, evidence: Evidence, options: CheckOptions, finder: Finder, save_to: Path | None
) -> Site:
    """The culprit with its causes and a reproduction, as far as the call shows its fault on its own."""
    file = str(save_to or DEFAULT_INPUTS_FILE)
    inputs = _arrays(evidence.inputs, file, "")
    others = _arrays(evidence.other_inputs or {}, file, _OTHER)
    if save_to:
        with replacing(save_to) as stream:
            stream.write(safetensors.numpy.save({name: a.data for name, a in {**inputs, **others}.items()}))
    is_between_targets = site.kind in ("own", "precision")
    targets = [target for target in options.targets if not target.settings.get(COMPILE)]
    if not is_between_targets or not targets:
        targets = [replace(options.host, settings=options.host.settings.of_process())]
    with RunPool(targets) as pool:
        if not pool.available:
            return site
        if site.kind == "nonfinite":
            return replace(site, reproduction=_of_nonfinite(evidence.code, inputs, pool.available[0]))
        if site.kind == "amplified":
            return replace(site, reproduction=_of_amplified(evidence.code, inputs, others, pool.available[0]))
        return _with_causes(
            site, evidence, inputs, Harness(pool, finder, parse_options(axes="target,reference"))
        )


def _arrays(tensors: Mapping[str, RawTensor], file: str, suffix: str) -> dict[str, Array]:
    return {
        name + suffix: replace(array, recipe=f"safetensors.torch.load_file({file!r})[{name + suffix!r}]")
        for name, array in received(tensors).items()
    }


def _with_causes(site: Site, evidence: Evidence, inputs: Arrays, harness: Harness) -> Site:
    dtype = next((array.dtype for array in inputs.values() if is_inexact(array.dtype)), site.dtype)
    case = Case(
        code=evidence.code,
        inputs=inputs,
        dtype=dtype,
        values="the script's inputs",
        elementwise=evidence.elementwise,
        with_variants=False,
    )
    run = harness.run(Subject(evidence.code, code=evidence.code), case)
    # A difference of mere rounding is not the one that was found, and its cause would be a false one.
    findings = [
        one for one in run.findings if one.reproduction and one.worst.max_scaled * 100 >= (site.error or 0)
    ]
    if not findings:
        return site
    return replace(site, causes=findings[0].causes, reproduction=findings[0].reproduction)


def _of_nonfinite(code: str, inputs: Arrays, worker: RunWorker) -> Reproduction | None:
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


def _of_amplified(code: str, inputs: Arrays, others: Arrays, worker: RunWorker) -> Reproduction | None:
    """Prints the call's result on each target's inputs."""
    sides = (inputs, {name.removesuffix(_OTHER): array for name, array in others.items()})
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
