"""What this process can say about its torch and device, and the settings that can change while it runs."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch


def why_unavailable(name: str, level: str | None) -> str | None:
    if level and level != _cpu_level():
        return f"torch {torch.__version__} runs at {_cpu_level()} when asked for {level}"
    device = torch.device(name)
    if device.type == "cuda":
        if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
            return f"torch {torch.__version__} was built without CUDA"
        if not torch.cuda.is_available():
            return f"torch {torch.__version__} finds no GPU with a working driver"
        if (device.index or 0) >= torch.cuda.device_count():
            return f"torch sees only {torch.cuda.device_count()} CUDA device(s), counted from 0"
    elif device.type != "cpu":
        backend = torch.backends.mps if device.type == "mps" else getattr(torch, device.type, None)
        if backend is None or not backend.is_available():
            return f"torch {torch.__version__} finds no {device.type} device"
    torch.ones(1, device=device).cpu()
    return None


def environment(name: str) -> dict[str, Any]:
    on_cuda = torch.device(name).type == "cuda"
    return {
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": f"{sys.platform} {platform.machine()}",
        "hardware": torch.cuda.get_device_name(name) if on_cuda else _processor(),
        "level": _cpu_level(),
        "threads": torch.get_num_threads(),
        "mkldnn": torch.backends.mkldnn.is_available(),  # type: ignore[no-untyped-call]
    }


def _cpu_level() -> str:
    return torch.backends.cpu.get_cpu_capability().lower().replace("no avx", "default")


def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        backend = getattr(torch, device.type)
        backend.synchronize() if device.type == "mps" else backend.synchronize(device)


@contextmanager
def applied(settings: dict[str, Any]) -> Iterator[None]:
    """Runs a block under a target's settings. One that is None stays at torch's default."""
    flags: list[tuple[Any, str, bool | None]] = [
        (torch.backends.mkldnn, "enabled", settings["mkldnn"]),
        (torch.backends.cuda.matmul, "allow_tf32", settings["tf32"]),
        (torch.backends.cudnn, "allow_tf32", settings["tf32"]),
    ]
    with ExitStack() as restore:
        if settings["threads"] not in (None, torch.get_num_threads()):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(settings["threads"])
        for owner, flag, value in flags:
            if value is not None:
                restore.callback(setattr, owner, flag, getattr(owner, flag))
                setattr(owner, flag, value)
        yield
