"""Parses targets such as `cuda:1+tf32=on` and `cpu:avx2+threads=1`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from opfinder.errors import UsageError

# Level -> the CPU features that torch's kernels of that level use.
LEVELS = {"default": (), "avx2": ("AVX2", "FMA3"), "avx512": ("AVX512VL", "AVX512BW", "AVX512DQ", "FMA3")}
DEVICES = ("cpu", "cuda", "mps", "xpu")
GPU = "mps" if sys.platform == "darwin" else "cuda"
DEFAULT_TARGETS = ("cpu", "cpu:plain", GPU)
_PLAIN = {"threads": 1, "mkldnn": False}  # `cpu:plain` is `cpu:default` with these
_SETTING_DEVICES = {"threads": "cpu", "mkldnn": "cpu", "tf32": "cuda", "python": None}
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Settings:
    """What a running worker can change between programs. None leaves torch's default."""

    device: str = "cpu"
    threads: int | None = None
    mkldnn: bool | None = None
    tf32: bool | None = None

    @property
    def device_type(self) -> str:
        return self.device.partition(":")[0]


@dataclass(frozen=True)
class Target:
    name: str
    settings: Settings
    level: str | None = None
    python: str | None = None


def parse_targets(names: str | Sequence[str]) -> tuple[Target, ...]:
    listed = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    listed = [name for name in listed if name]
    if not listed:
        raise UsageError("--devices names no target; try --devices cpu,cuda")
    # A target named twice is two processes, which shows differences from run to run.
    counts = [listed[: position + 1].count(name) for position, name in enumerate(listed)]
    return tuple(
        _parse(text, text if count == 1 else f"{text}#{count}")
        for text, count in zip(listed, counts, strict=True)
    )


def _parse(text: str, name: str) -> Target:
    # Only a plus that starts a setting divides, since a path may hold one.
    head, *pairs = re.split(r"\+(?=\w+=)", text)
    device, colon, suffix = head.lower().partition(":")
    presets = _PLAIN if (device, suffix) == ("cpu", "plain") else {}
    suffix = "default" if presets else suffix
    is_level = device == "cpu" and suffix in LEVELS
    is_index = device != "cpu" and re.fullmatch(r"[0-9]{1,2}", suffix)
    if device not in DEVICES or (colon and not is_level and not is_index):
        raise UsageError(
            f"{text!r} is not a target; use cpu, cuda, cuda:1, mps, cpu:default, cpu:avx2, cpu:avx512 "
            "or cpu:plain, with settings such as +threads=1"
        )
    given: dict[str, Any] = {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        if key not in _SETTING_DEVICES:
            raise UsageError(f"{text!r} has an unknown setting {key!r}; use {', '.join(_SETTING_DEVICES)}")
        if _SETTING_DEVICES[key] not in (None, device):
            raise UsageError(
                f"+{key} applies only to {_SETTING_DEVICES[key]} targets; remove it from {text!r}"
            )
        if key in given:
            raise UsageError(f"{text!r} sets {key} twice; name two targets to compare the values")
        given[key] = _setting(key, value)
    python = given.pop("python", None)
    place = f"{device}:{int(suffix)}" if is_index else device
    return Target(name, Settings(place, **{**presets, **given}), suffix if is_level else None, python)


def _setting(key: str, value: str) -> str | int | bool:
    if key == "python":
        if not value:
            raise UsageError("+python= needs a path, such as +python=.venv/bin/python")
        return value
    if key == "threads":
        if not (re.fullmatch(r"[0-9]{1,4}", value) and 1 <= int(value) <= _MOST_THREADS):
            raise UsageError(f"+threads={value} is not a count from 1 to {_MOST_THREADS}; try +threads=1")
        return int(value)
    if value.lower() not in ("on", "off"):
        raise UsageError(f"+{key}={value} is not understood; use +{key}=on or +{key}=off")
    return value.lower() == "on"


def cpu_lacks(level: str) -> bool:
    """Torch obeys a request for any level, and dies on the first instruction that the CPU lacks."""
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    features = import_module(f"{core}._multiarray_umath").__cpu_features__
    return not all(features.get(feature) for feature in LEVELS[level])
