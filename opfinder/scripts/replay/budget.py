"""The memory that replays may take beside the job's own."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

import torch

from opfinder.scripts.replay.recorder import UncheckedError
from opfinder.support.processes import usable_memory

_UNKNOWN_ROOM = 2**32  # where the system does not say what is free
_LEAST = 2**26


class Budget:
    """Allows `limit` bytes, or else half of what is free on a device when a step first needs some."""

    def __init__(self, limit: int | None) -> None:
        self.held = 0  # by the reference run's values
        self._limit = limit
        self._measured: dict[torch.device, int] = {}

    def room(self, device: torch.device) -> int:
        """The bytes that may still be taken on a device."""
        if self._limit is None and device not in self._measured:
            self._measured[device] = max(_free_bytes(device) // 2, _LEAST)
        return (self._limit or self._measured[device]) - self.held

    def check(self, needed: int, device: torch.device) -> None:
        """Raises UncheckedError if so many bytes cannot be taken."""
        if needed > self.room(device):
            raise UncheckedError("needs more memory than the budget has; raise --memory")

    def next_step(self) -> None:
        """Measures anew, since the job may have grown."""
        self._measured.clear()


def bytes_of(tensors: Iterable[torch.Tensor]) -> int:
    """What copies of these tensors would take."""
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.max_memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0]) + cached
    if (total := usable_memory()) is None:
        return _UNKNOWN_ROOM
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return total // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - peak  # the ranks of a machine share it
