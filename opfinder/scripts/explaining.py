"""Takes the culprit's real inputs through the experiments of `run`, down to a few lines of plain torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import safetensors.numpy

from opfinder.api import Finder
from opfinder.kernels.arrays import Array, Arrays, is_inexact, received
from opfinder.kernels.cases import Case
from opfinder.kernels.explaining.single_calls import reproduce_nonfinite, reproduce_sensitivity
from opfinder.kernels.harness import Harness
from opfinder.kernels.options import parse_options
from opfinder.kernels.pool import RunPool
from opfinder.kernels.programs.subject import Subject
from opfinder.kernels.storage.output_file import replacing
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.settings import COMPILE
from opfinder.scripts.options import CheckOptions
from opfinder.scripts.request import Evidence
from opfinder.scripts.results import Site

DEFAULT_INPUTS_FILE = "culprit.safetensors"
_OTHER = "_other"  # after the name of an input as the other target has it


def save_inputs(evidence: Evidence, path: Path) -> None:
    """Writes the inputs that a call had as safetensors, under the names that its reproduction uses."""
    arrays = {**_arrays(evidence.inputs, "", ""), **_arrays(evidence.other_inputs or {}, "", _OTHER)}
    with replacing(path) as stream:
        stream.write(safetensors.numpy.save({name: array.data for name, array in arrays.items()}))


def explained(
    site: Site, evidence: Evidence, options: CheckOptions, finder: Finder, saved_to: Path | None
) -> Site:
    """The culprit with its causes and a reproduction, as far as the call shows its fault on its own."""
    file = str(saved_to or DEFAULT_INPUTS_FILE)
    inputs = _arrays(evidence.inputs, file, "")
    others = _arrays(evidence.other_inputs or {}, file, _OTHER)
    is_between_targets = site.kind in ("own", "precision")
    targets = [target for target in options.targets if not target.settings.get(COMPILE)]
    if not is_between_targets or not targets:
        targets = [replace(options.host, settings=options.host.settings.of_process())]
    with RunPool(targets) as pool:
        if not pool.available:
            return site
        if site.kind == "nonfinite":
            return replace(site, reproduction=reproduce_nonfinite(evidence.code, inputs, pool.available[0]))
        if site.kind == "amplified":
            sides = [inputs, {name.removesuffix(_OTHER): array for name, array in others.items()}]
            return replace(site, reproduction=reproduce_sensitivity(evidence.code, sides, pool.available[0]))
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
