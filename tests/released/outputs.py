"""Command lines that between them print every released JSON field, and how to list those fields."""

import json
import shlex
from pathlib import Path

from tests.sources.trees import CPU, YAML, commit, edit, write

FIXTURES = Path(__file__).parents[2] / "fixtures"
_MEMORY = """
x[0, 1] = 1
v = x.view(-1); same = x; c = x.clone()
v.add_(1)
x = x + 1
c.resize_(2, 9)
np.save('mapped.npy', np.ones(4, 'f')); t = torch.from_numpy(np.load('mapped.npy', mmap_mode='r'))
m = nn.Linear(4, 2); m(torch.ones(1, 4)).sum().backward(); print('text')
c.t()
"""
# Each runs in a folder that `make_sources` has filled.
COMMAND_LINES = {
    "where": f"where --source {shlex.quote(str(FIXTURES / 'mini'))} --json second_hand",
    "where, bundled": "where --json torch.div sin div_true_kernel",
    "where, not found": "where --json dvi div",
    "where, bad source": "where --json --source absent div",
    "where, bad device": "where --json --device tpu div",
    "callers": "callers --json div_true_kernel",
    "ops": "ops --json batch_norm",
    "ops, methods": "ops --json --methods tolist",
    "ops, not found": "ops --json no_such_name",
    "diff": "diff --json halve --from old --to new",
    "diff, no old source": "diff --json div",
    "doctor": "doctor --json --source new",
    "fetch": "fetch --json 2.6.0 --repo old",
    "cache": "cache list --json",
    "cache clean": "cache clean --json",
    "trace": f"trace --json {shlex.quote(_MEMORY)}",
    "trace, failing": "trace --json 'torch.ones(2, 3) @ torch.ones(4, 5)'",
    "trace, no such device": "trace --json 'x / y' --device cuda",
    "trace, no code": "trace --json",
    "run": "run --json div --devices cpu,cuda --shape 131 --ordinary --check",
    "run, unsupported": "run --json 'x & y' --devices cpu --dtype float32,int32 --shape 8 --axes layout",
    "run, no operator": "run --json",
    "sweep": "run --json --all 'sigmoi*' --devices cpu --ordinary --axes reference",
    "unknown option": "where div --no-such-option",
    "version": "--version",
}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
_KEYED_BY_DATA = ("histogram", "devices", "assumed", "verdicts", "unknown_keys", "opinfo", "entries", "stubs")
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def make_sources(folder):
    """Two small trees that differ in a kernel and a schema. The new one has a gap and a bad file."""
    commit(write(folder / "old"), "v2.6.0")
    new = write(folder / "new")
    edit(new, CPU, "a / 2", "a / 3")
    edit(new, YAML, "halve(Tensor self)", "halve(Tensor self, int times=1)")
    edit(new, YAML, ": twice", ": absent")
    write(new, {"aten/src/ATen/Bad.cpp": b"\0"})


def json_fields(stdout):
    """`path` for each field of the output, and `path: type` for each that is not null."""
    lines = [line for line in stdout.splitlines() if line.startswith("{")]
    return {field for line in lines for field in _fields(json.loads(line), "")}


def _fields(value, path):
    if path:
        yield path
    if path and value is not None:
        yield f"{path}: {_TYPES[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")
    elif isinstance(value, dict):
        if "role" in value and "op" not in value:  # a node has the same fields wherever it stands
            path = "<node>"
        path = path.removesuffix(".children[]")
        for key, item in value.items():
            name = "*" if path.rpartition(".")[2] in _KEYED_BY_DATA or path == ".counts.schema" else key
            yield from _fields(item, f"{path}.{name}")
