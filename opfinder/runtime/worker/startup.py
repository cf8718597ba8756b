"""How a target's worker begins: it checks its device, limits its memory and greets the parent."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from opfinder.runtime.protocol import Environment, Unavailable
from opfinder.runtime.worker import devices
from opfinder.runtime.worker.channel import Channel, describe_error, quick_import

_STACK_BYTES = 2**25  # per thread; they count against the limit, though they stay untouched


def greet(channel: Channel, arguments: Sequence[str]) -> bool:
    """Sends the first message, and returns whether the worker can work. If it can, torch is imported.

    `arguments` are those that `TargetWorker` puts on the command line.
    """
    device, level, spare_bytes = arguments
    try:
        with quick_import():
            reason = devices.why_unavailable(device, level or None)
    except Exception as error:
        reason = describe_error(error)
    if reason:
        channel.reply(Unavailable(reason))
        return False
    found = environment(device)
    if device == "cpu":  # a GPU driver reserves address space far beyond what it uses
        _limit_memory(int(spare_bytes), found.threads)
    channel.reply(found)
    return True


def environment(device: str) -> Environment:
    """This process's torch, and the hardware behind `device`."""
    import torch

    on_cuda = torch.device(device).type == "cuda"
    return Environment(
        torch=str(torch.__version__),
        python=platform.python_version(),
        platform=f"{sys.platform} {platform.machine()}",
        hardware=torch.cuda.get_device_name(device) if on_cuda else _processor(),
        level=devices.cpu_level(),
        threads=torch.get_num_threads(),
        mkldnn=torch.backends.mkldnn.is_available(),  # type: ignore[no-untyped-call]
    )


def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _limit_memory(spare_bytes: int, threads: int) -> None:
    """Makes a runaway allocation an error in this process, not a machine out of memory."""
    if sys.platform == "linux":
        import resource

        page = os.sysconf("SC_PAGE_SIZE")
        with suppress(ValueError, OSError):  # a lower limit is already in force
            in_use = int(Path("/proc/self/statm").read_text().split()[5]) * page
            spare = spare_bytes or page * os.sysconf("SC_PHYS_PAGES") // 2
            limit = in_use + threads * _STACK_BYTES + spare
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
