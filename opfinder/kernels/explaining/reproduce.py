"""Writes a trial as a few lines of plain torch."""

from __future__ import annotations

import ast
import math
import re
import shlex
from collections.abc import Iterator

import numpy as np

from opfinder.kernels.arrays import COMPLEX_PARTS, Array, is_inexact
from opfinder.kernels.comparing.trial import Side, Trial
from opfinder.kernels.results import Reproduction

_LONGEST_LITERAL = 12  # a longer tensor is made by its recipe, if it has one
# What a script uses -> the import that it needs.
_IMPORTS = {
    r"math\.": "import math",
    r"sys\.": "import sys",
    r"zipfile\.": "import zipfile",
    r"(inf|nan)\b": "from math import inf, nan",
    r"np\.": "import numpy as np",
    r"safetensors\.": "import safetensors.torch",
    r"": "import torch",
    r"F\.": "import torch.nn.functional as F",
    r"nn\.": "from torch import nn",
}
_WEIGHTS = "[(torch.arange(r.numel()) % 7 + 1).view(r.shape).to(r) for r in results]"


def reproduce(trial: Trial, shrunk: bool) -> Reproduction | None:
    """None if the difference does not show again."""
    outputs = trial.outputs()
    difference = outputs and trial.size_up(outputs)
    if not outputs or not difference or not difference.differing:
        return None
    index = difference.worst_index
    values = [_shown(array, index) for array in outputs]
    sides = [side for side in (trial.a, trial.b) if side.runner]
    scripts = [list(_side_lines(trial, side, index, max(array.size for array in outputs))) for side in sides]
    inputs = [f"{name} = {tensor_code(array)}" for name, array in trial.inputs.items()]
    commands = [_command(side) for side in sides]
    if len(set(commands)) == 1:
        commands = commands[:1]
        lines = _one_process(
            trial, inputs, scripts, [values[(trial.a, trial.b).index(side)] for side in sides]
        )
    elif scripts[0] == scripts[1]:
        lines = inputs + scripts[0]
    else:
        commands = [f"{command} {letter}" for command, letter in zip(commands, "ab", strict=True)]
        a, b = ([f"    {line}" for line in script] for script in scripts)
        lines = [*inputs, 'if sys.argv[1] == "a":', *a, "else:", *b]
    body = "\n".join(lines)
    bare = re.sub(r"  # \S+$", "", body, flags=re.MULTILINE)
    imports = [line for use, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){use}", bare)]
    return Reproduction("\n".join([*imports, body]), tuple(commands), (values[0], values[1]), shrunk)


def _one_process(trial: Trial, inputs: list[str], scripts: list[list[str]], values: list[str]) -> list[str]:
    lines = list(inputs)
    for position, (script, value) in enumerate(zip(scripts, values, strict=True)):
        if position:
            lines += _undo(trial.a, trial.b)
            # The first side may have moved, rebound or overwritten the inputs.
            moved = trial.a.job.settings.device != "cpu" and trial.b.job.settings.device == "cpu"
            if moved or re.search(r"\n|_\(|inplace|out=", trial.a.job.code):
                lines += inputs
        lines += [line for line in script[:-1] if not position or not _is_settled(line, lines)]
        lines.append(f"{script[-1]}  # {value}")
    return lines


def _is_settled(line: str, earlier: list[str]) -> bool:
    return line.startswith(("torch.set_", "torch.backends.", "device =")) and line in earlier


def _undo(first: Side, second: Side) -> list[str]:
    """Puts back torch's defaults where only the first side has a setting."""
    was, wanted = first.job.settings, second.job.settings
    assert second.runner and second.runner.report.environment
    defaults = {
        "threads": [f"torch.set_num_threads({second.runner.report.environment.threads})"],
        "mkldnn": ["torch.backends.mkldnn.enabled = True"],
        "tf32": ["torch.backends.cuda.matmul.allow_tf32 = False", "torch.backends.cudnn.allow_tf32 = True"],
    }
    unset = [name for name in defaults if getattr(was, name) is not None and getattr(wanted, name) is None]
    return [line for name in unset for line in defaults[name]]


def _command(side: Side) -> str:
    assert side.runner
    target = side.runner.target
    level = f"ATEN_CPU_CAPABILITY={target.level} " if target.level else ""
    return f"{level}{shlex.quote(target.python or 'python')} repro.py"


def _side_lines(trial: Trial, side: Side, index: int | None, size: int) -> Iterator[str]:
    settings, names = side.job.settings, list(trial.inputs)
    if settings.threads:
        yield f"torch.set_num_threads({settings.threads})"
    if settings.mkldnn is not None:
        yield f"torch.backends.mkldnn.enabled = {settings.mkldnn}"
    if settings.tf32 is not None:
        yield f"torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {settings.tf32}"
    if re.search(r"(?<![\w.])device\b(?!=)", side.job.code):
        yield f'device = "{settings.device}"'
    if settings.device != "cpu" and names:
        yield f"{', '.join(names)} = " + ", ".join(f'{name}.to("{settings.device}")' for name in names)
    elif not names and {trial.a.job.settings.device, trial.b.job.settings.device} != {"cpu"}:
        yield f'torch.set_default_device("{settings.device}")'
    yield from side.job.setup
    *statements, result = side.job.code.split("\n")
    if trial.output.endswith(".grad"):
        yield from _gradient_lines(trial, statements, result)
        result = f"torch.autograd.grad(results, {trial.output.removesuffix('.grad')}, weights)[0]"
    elif trial.output in trial.inputs:  # the call returns nothing, and writes to its argument
        yield from (*statements, result)
        result = trial.output
    else:
        yield from statements
        result = (result if _is_primary(result) else f"({result})") + trial.output
    if index is None:
        yield f"print({result}.dtype, list({result}.shape))"
    else:
        yield f"print({result}{f'.flatten()[{index}]' * (size > 1 or trial.first_row)}.item())"


def _gradient_lines(trial: Trial, statements: list[str], result: str) -> Iterator[str]:
    name = trial.output.removesuffix(".grad")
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
