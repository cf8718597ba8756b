"""Writes a trial as a few lines of plain torch."""

from __future__ import annotations

import ast
import math
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opfinder.kernels.arrays import COMPLEX_PARTS, Array, is_inexact
from opfinder.kernels.comparing.trial import Side, Trial
from opfinder.kernels.protocol import GRADIENT_SUFFIX
from opfinder.kernels.results import Reproduction
from opfinder.runtime.worker.namespace import PROVIDED

_LONGEST_LITERAL = 12  # a longer tensor is made by its recipe, if it has one
# What a script uses -> the import that it needs.
_IMPORTS = {
    r"math\.": PROVIDED["math"],
    r"sys\.": "import sys",
    r"zipfile\.": "import zipfile",
    r"(inf|nan)\b": "from math import inf, nan",
    r"pi\b": PROVIDED["pi"],
    r"np\.": PROVIDED["np"],
    r"safetensors\.": "import safetensors.torch",
    r"": PROVIDED["torch"],
    r"F\.": PROVIDED["F"],
    r"nn\.": PROVIDED["nn"],
}
_WEIGHTS = "[(torch.arange(r.numel()) % 7 + 1).view(r.shape).to(r) for r in results]"


class _SideScript(NamedTuple):
    """The lines that compute one side."""

    side: Side
    settings: list[str]  # they hold for the rest of the process
    body: list[str]  # the last one prints
    printed: str

    @property
    def lines(self) -> list[str]:
        return self.settings + self.body

    @property
    def annotated_body(self) -> list[str]:
        return [*self.body[:-1], f"{self.body[-1]}  # {self.printed}"]


def reproduce(trial: Trial, shrunk: bool) -> Reproduction | None:
    """A script that prints the worst element on each side; None if the difference does not show again."""
    outputs = trial.outputs()
    difference = outputs and trial.compare(outputs)
    if not outputs or not difference or not difference.differing:
        return None
    index = difference.worst_index
    values = (_shown(outputs[0], index), _shown(outputs[1], index))
    size = max(array.size for array in outputs)
    scripts = [
        _SideScript(
            side=side,
            settings=list(_setting_lines(trial, side)),
            body=list(_body_lines(trial, side, index, size)),
            printed=value,
        )
        for side, value in zip((trial.a, trial.b), values, strict=True)
        if side.worker
    ]
    inputs = [f"{name} = {tensor_code(array)}" for name, array in trial.inputs.items()]
    commands = [_command(script.side) for script in scripts]
    if len(set(commands)) == 1:
        commands = commands[:1]
        lines = _one_process(inputs, scripts)
    elif scripts[0].lines == scripts[1].lines:
        lines = inputs + scripts[0].lines
    else:
        commands = [f"{command} {letter}" for command, letter in zip(commands, "ab", strict=True)]
        a, b = ([f"    {line}" for line in script.lines] for script in scripts)
        lines = [*inputs, 'if sys.argv[1] == "a":', *a, "else:", *b]
    return Reproduction(with_imports(lines), tuple(commands), values, shrunk)


def with_imports(lines: list[str]) -> str:
    """The lines as a script, after the imports that they need."""
    body = "\n".join(lines)
    bare = re.sub(r"  # \S+$", "", body, flags=re.MULTILINE)
    imports = [line for use, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){use}", bare)]
    return "\n".join([*imports, body])


def _one_process(inputs: list[str], scripts: list[_SideScript]) -> list[str]:
    first, *others = scripts
    lines = [*inputs, *first.settings, *first.annotated_body]
    for second in others:
        lines += _undo(first.side, second.side)
        # The first side may have moved, rebound or overwritten the inputs.
        moved = first.side.device != "cpu" and second.side.device == "cpu"
        if moved or re.search(r"\n|_\(|inplace|out=", first.side.job.code):
            lines += inputs
        lines += [line for line in second.settings if line not in first.settings]
        lines += second.annotated_body
    return lines


def _undo(first: Side, second: Side) -> Iterator[str]:
    """The lines that put back torch's defaults where only the first side has a setting."""
    assert second.worker
    for setting, _ in first.job.settings.items():
        if setting.name not in second.job.settings.values:
            yield from setting.undo(second.worker.default_environment)


def _command(side: Side) -> str:
    assert side.worker
    target = side.worker.target
    level = f"ATEN_CPU_CAPABILITY={target.level} " if target.level else ""
    return f"{level}{shlex.quote(target.python or 'python')} repro.py"


def _setting_lines(trial: Trial, side: Side) -> Iterator[str]:
    settings = side.job.settings
    for setting, value in settings.items():
        yield from setting.reproduce(value)
    if re.search(r"(?<![\w.])device\b(?!=)", side.job.code):
        yield f'device = "{settings.device}"'
    if not trial.inputs and {trial.a.device, trial.b.device} != {"cpu"}:
        yield f'torch.set_default_device("{settings.device}")'


def _body_lines(trial: Trial, side: Side, index: int | None, size: int) -> Iterator[str]:
    device, names = side.job.settings.device, list(trial.inputs)
    if device != "cpu" and names:
        yield f"{', '.join(names)} = " + ", ".join(f'{name}.to("{device}")' for name in names)
    yield from side.job.setup
    if any(call.draws for call in side.calls(trial.inputs, trial.conditions)):
        yield f"torch.manual_seed({trial.conditions.seed})"
    *statements, result = side.program(trial.inputs).split("\n")
    if trial.output.endswith(GRADIENT_SUFFIX):
        yield from _gradient_lines(trial, statements, result)
        result = f"torch.autograd.grad(results, {trial.output.removesuffix(GRADIENT_SUFFIX)}, weights)[0]"
    elif trial.output in trial.inputs:  # the call returns nothing, and writes to its argument
        yield from (*statements, result)
        result = trial.output
    else:
        yield from statements
        result = (result if _is_primary(result) else f"({result})") + trial.output
    if index is None:
        yield f"print({result}.dtype, list({result}.shape))"
    elif size > 1 or trial.first_row:
        yield f"print({result}.flatten()[{index}].item())"
    else:
        yield f"print({result}.item())"


def _gradient_lines(trial: Trial, statements: list[str], result: str) -> Iterator[str]:
    name = trial.output.removesuffix(GRADIENT_SUFFIX)
    # A kernel may pick its path by which gradients are wanted.
    for each, array in trial.inputs.items():
        if each == name or is_inexact(array.dtype):
            yield f"{each} = {each}.detach().requires_grad_()"
    yield from statements
    yield f"out = {result}"
    yield "results = [r for r in ([out] if torch.is_tensor(out) else out) if r.requires_grad]"
    yield f"weights = {_WEIGHTS}"


def _is_primary(code: str) -> bool:
    return isinstance(ast.parse(code, mode="eval").body, ast.Call | ast.Name | ast.Attribute | ast.Subscript)


def _shown(array: Array, index: int | None) -> str:
    if index is None:
        return f"torch.{array.dtype} {list(array.shape)}"
    return str(array.holding(array.data.reshape(-1)[index]).values().item())


def tensor_code(array: Array) -> str:
    """An expression for exactly these bits, NaN payloads aside."""
    dtype = "" if array.dtype == "float32" else f", dtype=torch.{array.dtype}"
    if not array.size:
        return f"torch.empty({array.shape}{dtype})"
    flat = array.data.reshape(-1)
    bits = flat.view(np.uint8).reshape(array.size, -1)
    if array.size > 1 and (bits[:2] == bits[0]).all() and (bits == bits[0]).all():
        value = _literal(array.holding(flat[0]).values().item(), array.dtype)
        return f"torch.full({array.shape}, {value}{dtype})"
    if array.recipe and array.size > _LONGEST_LITERAL:
        return array.recipe
    return f"torch.tensor({_literal(array.values().tolist(), array.dtype)}{dtype})"


def _literal(value: object, dtype: str) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_literal(item, dtype) for item in value)}]"
    if isinstance(value, complex):
        real, imaginary = (_literal(part, COMPLEX_PARTS[dtype]) for part in (value.real, value.imag))
        return f"complex({real}, {imaginary})"
    if isinstance(value, float) and math.isnan(value):
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    if isinstance(value, float) and dtype != "float64":
        # The digits that float32 needs, unless reading them as a double would round the other way.
        short = float(str(np.float32(value)))
        return repr(short if float(np.float32(short)) == value else value)
    return repr(value)
