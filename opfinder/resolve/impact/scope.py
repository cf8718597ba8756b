"""The devices and the parts of PyTorch that a change concerns, and whether a test is about them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opfinder.resolve.impact.outline import Function, Outline

# The parts that have tests of their own, by what the paths of both their code and their tests hold.
_AREAS = {
    "decomposition": r"decomp|_refs\b|_prims",
    "meta": r"_meta_reg|test_meta|fake_tensor",
    "vmap": r"functorch|vmap",
    "inductor": r"inductor",
    "dynamo": r"dynamo",
    "autocast": r"autocast|/amp/",
    "sparse": r"sparse",
    "nested": r"nested",
    "quantized": r"quantiz|/ao/",
    "masked": r"masked",
    "mkldnn": r"mkldnn",
    "distributed": r"distributed",
    "export": r"export|onnx",
    "jit": r"jit|tensorexpr|static_runtime|mobile|/package/",
    "fx": r"[/_]fx|proxy_tensor|dynamic_shapes",
    "profiler": r"profiler",
    "numpy": r"torch_np|/_numpy/",
    "other backends": r"lazy/|vulkan|metal\.py|xnnpack|nnapi|cpp_ext|custom_backend|custom_operator",
}
_LAYERS = {"decomposition", "meta", "vmap", "inductor", "dynamo", "autocast"}
# How a test says that it runs on one device alone: by a decorator, or in its own, its class's or file's name.
_ONLY_ON = re.compile(
    r"@only(CPU|CUDA|MPS|XPU)\b|skipIf\(\s*not\s+(?:TEST_|torch\.)(CUDA|CUDNN|MULTIGPU|MPS|XPU)|@requires_?(cuda)",
    re.I,
)
_NAMED_AFTER = re.compile(r"(?:(?<=[/_])(?:cuda|cudnn|mps|xpu)|Cuda|CUDA|MPS|XPU|Cpu(?=Only))(?![a-z])")


class Scope(NamedTuple):
    """What a change concerns."""

    devices: frozenset[str] = frozenset({""})  # with an empty name if some of it is for every device
    areas: frozenset[str] = frozenset()
    is_eager: bool = True  # False if all of it is in layers that a plain call does not pass

    def covers(self, test_path: str) -> bool:
        """Whether a test file is about a part that changed. One that is about no part tests plain calls."""
        areas = areas_of([test_path])
        return not areas.isdisjoint(self.areas) if areas else self.is_eager

    def runs(self, path: str, outline: Outline, test: Function) -> bool:
        """Whether a test can run on a device that the change concerns."""
        if "" in self.devices:
            return only_device(path, outline, test) not in {"mps", "xpu"} - self.devices
        if only := only_device(path, outline, test):
            return only in self.devices
        # A class is instantiated for the CPU and CUDA, and for other devices only if it asks for them.
        made = re.search(rf"instantiate_device_type_tests\(\s*{test.owner}\b.*(?:\n .*)*", outline.code)
        if made and "allow_mps" in made[0] and "mps" in self.devices:
            return True
        words = {*self.devices, *["device"] * ("cuda" in self.devices)}
        return "cpu" in words or any(word in outline.code_of(test).lower() for word in words)


def scope_of_change(paths: Sequence[str], devices: Iterable[str]) -> Scope:
    """The scope of a change to these files, whose code runs on these devices."""
    is_eager = not paths or not all(areas_of([path]) & _LAYERS for path in paths)
    return Scope(frozenset(devices) or Scope().devices, areas_of(paths), is_eager)


def areas_of(texts: Iterable[str]) -> frozenset[str]:
    """The parts of PyTorch that some paths belong to."""
    joined = "\n".join(texts).lower()
    return frozenset(area for area, pattern in _AREAS.items() if re.search(pattern, joined))


def only_device(path: str, outline: Outline, test: Function) -> str:
    """The one device that a test runs on; empty if it has none."""
    decorators = outline.code_of(test).partition(f"def {test.name}")[0]
    # The file's name comes first: test_mps.py has tests that are named after other devices.
    found = _ONLY_ON.search(decorators) or _NAMED_AFTER.search(f"{path} {test.owner} {test.name}")
    word = (found[found.lastindex or 0] if found else "").lower()
    return "cuda" if word in ("cudnn", "multigpu") else word
