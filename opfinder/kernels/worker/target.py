"""The worker of one target. Greets with its environment, then answers requests until its input ends."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from opfinder.kernels.worker.channel import Channel, describe_error, quick_import


def main(device_name: str, level: str) -> None:
    channel = Channel()
    try:
        with quick_import():
            from opfinder.kernels.worker import device, requests
        reason = device.why_unavailable(device_name, level or None)
    except Exception as error:
        reason = describe_error(error)
    if reason:
        channel.reply({"unavailable": reason})
        return
    if device_name == "cpu":  # a GPU driver reserves address space far beyond what it uses
        _limit_memory()
    channel.reply(device.environment(device_name))
    requests.serve(channel)


def _limit_memory() -> None:
    """Makes a runaway allocation an error in this process, not a machine out of memory."""
    if sys.platform == "linux":
        import resource

        half = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
        with suppress(ValueError):  # a lower limit is already in force
            resource.setrlimit(resource.RLIMIT_DATA, (half, half))


if __name__ == "__main__":
    main(*sys.argv[1:])
