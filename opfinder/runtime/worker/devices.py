"""Which devices this interpreter's torch can use, and why it cannot use another.

As a program, it prints the usable devices as JSON on its last line. torch is imported only when needed.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import runpy
import sys
from pathlib import Path
from typing import Any


class UnknownDeviceError(ValueError):
    """The name is not that of any torch device."""


def why_unavailable(name: str, level: str | None = None) -> str | None:
    """Why torch cannot run on the device, at this CPU vector level if one is given; None if it can."""
    if name.partition(":")[0] == "cuda" and "torch" not in sys.modules and (reason := why_no_cuda()):
        return reason
    import torch

    try:
        device = torch.device(name)
    except RuntimeError:
        raise UnknownDeviceError(f"{name!r} is not a torch device; try cpu, cuda, cuda:1 or mps") from None
    if level and level != cpu_level():
        return f"torch {torch.__version__} runs at {cpu_level()} when asked for {level}"
    if device.type in ("cpu", "meta"):
        return None
    if problem := _accelerator_problem(device.type, device.index or 0):
        return f"torch {torch.__version__} {problem}"
    try:
        torch.ones(1, device=device).cpu()  # fails on a GPU that this build has no kernels for
    except RuntimeError as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on {name} ({first_line})"
    return None


def why_no_cuda() -> str | None:
    """Why CUDA cannot work, as far as that shows without the seconds that importing torch takes."""
    spec = importlib.util.find_spec("torch")
    version_file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    if not version_file or not version_file.is_file():
        return None
    build = runpy.run_path(str(version_file))
    if build.get("hip"):  # ROCm answers to the name cuda
        return None
    if not build.get("cuda"):
        return f"torch {build['__version__']} was built without CUDA"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return f"torch {build['__version__']} finds no NVIDIA driver"
    return None


def cpu_level() -> str:
    """The vector instructions that the CPU kernels use, as ATEN_CPU_CAPABILITY spells them."""
    import torch

    return torch.backends.cpu.get_cpu_capability().lower().replace("no avx", "default")


def usable_devices() -> dict[str, str]:
    """Each device that torch finds, with a few words on its hardware."""
    import torch

    found = {"cpu": f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"}
    for kind in ("cuda", "xpu"):
        for index in range(_device_count(kind)):
            found[f"{kind}:{index}"] = getattr(torch, kind).get_device_name(index)
    if _device_count("mps"):
        found["mps"] = "Apple GPU"
    return found


def _accelerator_problem(kind: str, index: int) -> str | None:
    import torch

    cuda_backend: Any = torch.backends.cuda
    if kind == "cuda" and not cuda_backend.is_built():
        return "was built without CUDA"
    count = _device_count(kind)
    if count == 0:
        return "finds no GPU with a working driver" if kind == "cuda" else f"finds no {kind} device"
    if index >= count:
        return f"finds only {count} {kind} device(s), counted from 0"
    return None


def _device_count(kind: str) -> int:
    import torch

    if kind == "mps":  # `torch.mps` of older releases cannot count
        return 1 if torch.backends.mps.is_available() else 0
    backend = getattr(torch, kind, None)
    return int(backend.device_count()) if backend and backend.is_available() else 0


if __name__ == "__main__":
    print("\n" + json.dumps(usable_devices()))
