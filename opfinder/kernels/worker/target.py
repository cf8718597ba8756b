"""The worker of one target. Greets with its environment, then answers requests until its input ends."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from opfinder.kernels.worker.channel import Channel, describe_error, quick_import
from opfinder.kernels.worker.preflight import why_no_cuda


def main(device_name: str, level: str, spare_bytes: str) -> None:
    channel = Channel()
    try:
        reason = why_no_cuda() if device_name.startswith("cuda") else None
        if not reason:
            with quick_import():
                from opfinder.kernels.worker import device, requests
            reason = device.why_unavailable(device_name, level or None)
    except Exception as error:
        reason = describe_error(error)
    if reason:
        channel.reply({"unavailable": reason})
        return
    environment = device.environment(device_name)
    if device_name == "cpu":  # a GPU driver reserves address space far beyond what it uses
        _limit_memory(int(spare_bytes), environment["threads"])
    channel.reply(environment)
    requests.serve(channel)


def _limit_memory(spare_bytes: int, threads: int) -> None:
    """Makes a runaway allocation an error in this process, not a machine out of memory."""
    if sys.platform == "linux":
        import resource

        page = os.sysconf("SC_PAGE_SIZE")
        with suppress(ValueError, OSError):  # a lower limit is already in force
            in_use = int(Path("/proc/self/statm").read_text().split()[5]) * page
            stacks = threads * 2**25  # they count against the limit, though they stay untouched
            limit = in_use + stacks + (spare_bytes or page * os.sysconf("SC_PHYS_PAGES") // 2)
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


if __name__ == "__main__":
    main(*sys.argv[1:])
