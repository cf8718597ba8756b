"""Keeps a second run of a captured graph from having any effect on the job."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.tensors import dense_parts
from opfinder.scripts.replay.purity import may_run_again
from opfinder.scripts.replay.recorder import UncheckedError


class Rerun:
    """Admits the calls that write only to memory which the same run has made."""

    def __init__(self, pure: tuple[str, ...]) -> None:
        self._pure = pure
        self._storages: set[int] = set()

    def made(self, tensors: Iterable[torch.Tensor]) -> None:
        """Notes new tensors.

        One that is freed leaves its address here, which no tensor of the job can have.
        """
        self._storages.update(tensor.untyped_storage()._cdata for tensor in dense_parts(tensors))

    def admit(self, call: Call) -> None:
        """Raises UncheckedError for a call that must not run."""
        if not may_run_again(call, self._pure):
            raise UncheckedError(f"holds {call.name}, which may have side effects")
        if any(tensor.untyped_storage()._cdata not in self._storages for tensor in dense_parts(call.written)):
            raise UncheckedError("writes to the job's weights")
