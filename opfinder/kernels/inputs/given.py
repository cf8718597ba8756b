"""The shapes and files that the user gave, matched to the operands of a call."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opfinder.errors import UsageError
from opfinder.kernels.arrays import Array, Arrays, is_inexact
from opfinder.kernels.inputs.files import read_input
from opfinder.kernels.inputs.shapes import OperandShapes
from opfinder.kernels.options import RunOptions
from opfinder.kernels.pool import RunWorker
from opfinder.kernels.programs.calls import CallTemplate


class GivenInputs:
    """What `--input` and `--shape` say. `worker` reads the files that only torch can."""

    def __init__(self, options: RunOptions, worker: RunWorker) -> None:
        self._options = options
        self._unnamed_shapes = [shape for name, shape in options.shapes if name is None]
        self.files = {name: read_input(name, file, worker.load) for name, file in options.files.items()}
        self.fix_shapes = bool(options.files or options.shapes)

    def matching(self, templates: Sequence[CallTemplate]) -> list[CallTemplate]:
        """The templates that take every operand that the user spoke of. Raises UsageError if none does."""
        count = len(self._unnamed_shapes)
        matching = [t for t in templates if not self._unknown_operands(t) and len(t.operands) >= count]
        if templates and not matching:
            fullest = max(templates, key=lambda template: len(template.operands))
            unknown = self._unknown_operands(fullest)
            problem = f"has no operand {unknown[0]!r}" if unknown else f"takes fewer than {count} tensor(s)"
            operands = ", ".join(fullest.operands) or "none"
            raise UsageError(
                f"{fullest.code} {problem}; its operands for --input and --shape are: {operands}"
            )
        return matching

    def arrays(self, template: CallTemplate, dtype: str) -> dict[str, Array]:
        """The files' tensors by variable. They keep their own dtypes unless `--dtype` was given."""
        given = {template.variable(name): array for name, array in self.files.items()}
        return cast_inputs(given, dtype) if self._options.dtypes else given

    def shapes(self, template: CallTemplate) -> OperandShapes | None:
        """Each operand's shape, if the user gave any. One with no shape of its own takes the last given."""
        if not self.fix_shapes:
            return None
        sizes = {template.variable(name): shape for name, shape in self._options.shapes if name}
        sizes |= {template.variable(name): array.shape for name, array in self.files.items()}
        rest = [name for name in template.operands if name not in sizes]
        last = (self._unnamed_shapes or list(sizes.values()))[-1]
        sizes.update(zip(rest, itertools.chain(self._unnamed_shapes, itertools.repeat(last)), strict=False))
        return tuple(sizes[name] for name in template.operands)

    def _unknown_operands(self, template: CallTemplate) -> list[str]:
        named = self._options.named_operands
        return [name for name in named if template.variable(name) not in template.operands]


def cast_inputs(inputs: Arrays, dtype: str) -> dict[str, Array]:
    """Converts as torch would. Indices and masks beside floating-point inputs keep their dtype."""
    has_floats = any(is_inexact(array.dtype) for array in inputs.values())

    def cast(array: Array) -> Array:
        if array.dtype == dtype or (has_floats and not is_inexact(array.dtype)):
            return array
        exact = array.values() if dtype.startswith("complex") else array.values().real
        if dtype in ("float16", "bfloat16"):  # torch narrows by way of float32
            exact = Array.of(exact, "float32").data
        return Array.of(exact, dtype, array.recipe and f"{array.recipe}.to(torch.{dtype})")

    return {name: cast(array) for name, array in inputs.items()}
