"""One operator call on its way to another process. Raw bytes and names, since the torch there may differ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opfinder.runtime.protocol import RawTensor, WorkerRequest
from opfinder.runtime.settings import Settings


@dataclass(frozen=True)
class SentTensor:
    """The memory that a tensor spans, and its layout in that memory."""

    memory: RawTensor | None  # None if the other side has kept it
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    slot: int | None = None  # under which the other side keeps it


@dataclass(frozen=True)
class TorchName:
    """A dtype, layout or memory format by its name in `torch`, or `device` for the target's device."""

    name: str


@dataclass(frozen=True)
class Refusal:
    """The call raised an exception."""

    message: str


@dataclass(frozen=True)
class Replay(WorkerRequest["list[RawTensor] | Refusal"]):
    """The reply holds the call's results, and then the arguments that it wrote to."""

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    settings: Settings
    freed_slots: tuple[int, ...]
