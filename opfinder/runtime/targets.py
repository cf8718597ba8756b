"""Parses targets such as `cuda:1+tf32=on` and `cpu:avx2+threads=1`."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module

from opfinder.errors import UsageError
from opfinder.runtime.settings import MKLDNN, SETTINGS, THREADS, Settings

# Level -> the CPU features that torch's kernels of that level use.
LEVELS = {"default": (), "avx2": ("AVX2", "FMA3"), "avx512": ("AVX512VL", "AVX512BW", "AVX512DQ", "FMA3")}
LEVEL_VARIABLE = "ATEN_CPU_CAPABILITY"
DEVICES = ("cpu", "cuda", "mps", "xpu")
GPU = "mps" if sys.platform == "darwin" else "cuda"
DEFAULT_TARGETS = ("cpu", "cpu:plain", GPU)
_PLAIN = Settings("cpu", {THREADS.name: 1, MKLDNN.name: False})  # `cpu:plain` is `cpu:default` with these
_PYTHON = "python"  # written like a setting, but it chooses the worker's process


@dataclass(frozen=True)
class Target:
    """A device with its settings, and the process that it needs."""

    name: str
    settings: Settings
    level: str | None = None  # the CPU level to force
    python: str | None = None  # another environment's interpreter


def parse_targets(names: str | Sequence[str]) -> tuple[Target, ...]:
    """Reads a list of targets, or the same with commas between them."""
    listed = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    targets = []
    seen: Counter[str] = Counter()
    for text in filter(None, listed):
        seen[text] += 1
        # A target named twice is two processes, which shows differences from run to run.
        name = text if seen[text] == 1 else f"{text}#{seen[text]}"
        targets.append(replace(_parse_target(text), name=name))
    if not targets:
        raise UsageError("--devices names no target; try --devices cpu,cuda")
    return tuple(targets)


def _parse_target(text: str) -> Target:
    # Only a plus that starts a setting divides, since a path may hold one.
    head, *assignments = re.split(r"\+(?=\w+=)", text)
    target = _parse_device(head.lower(), text)
    given = set()
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if key in given:
            raise UsageError(f"{text!r} sets {key} twice; name two targets to compare the values")
        given.add(key)
        target = _with_setting(target, key, value)
    return target


def _parse_device(head: str, text: str) -> Target:
    """`head` is the part of `text` before any setting."""
    device, _, suffix = head.partition(":")
    if head in DEVICES:
        return Target(text, Settings(device))
    if head == "cpu:plain":
        return Target(text, _PLAIN, level="default")
    if device == "cpu" and suffix in LEVELS:
        return Target(text, Settings(device), level=suffix)
    if device in DEVICES and device != "cpu" and re.fullmatch(r"[0-9]{1,2}", suffix):
        return Target(text, Settings(f"{device}:{int(suffix)}"))
    raise UsageError(
        f"{text!r} is not a target; use cpu, cuda, cuda:1, mps, cpu:default, cpu:avx2, cpu:avx512 "
        "or cpu:plain, with settings such as +threads=1"
    )


def _with_setting(target: Target, key: str, value: str) -> Target:
    if key == _PYTHON:
        if not value:
            raise UsageError("+python= needs a path, such as +python=.venv/bin/python")
        return replace(target, python=value)
    if key not in SETTINGS:
        known = ", ".join([*SETTINGS, _PYTHON])
        raise UsageError(f"{target.name!r} has an unknown setting {key!r}; use {known}")
    setting = SETTINGS[key]
    if not setting.applies_to(target.settings.device_type):
        raise UsageError(f"+{key} applies only to {setting.device} targets; remove it from {target.name!r}")
    return replace(target, settings=target.settings.with_value(setting, setting.parse(key, value)))


def cpu_lacks(level: str) -> bool:
    """Whether this CPU cannot run a level. Torch would obey, and die on the first instruction."""
    import numpy as np

    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    features = import_module(f"{core}._multiarray_umath").__cpu_features__
    return not all(features.get(feature) for feature in LEVELS[level])
