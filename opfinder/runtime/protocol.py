"""The messages that every worker of a target shares. Both sides import this module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from typing import TypeAlias

ReplyT = TypeVar("ReplyT")


class WorkerRequest(Generic[ReplyT]):
    """The base of a request's dataclass. Its type argument is what the worker replies."""


@dataclass(frozen=True)
class Environment:
    """The torch and the machine of a worker. It is the first message of one that can work."""

    torch: str
    python: str
    platform: str
    hardware: str
    level: str  # the CPU level that torch dispatches to
    threads: int
    mkldnn: bool  # oneDNN is built in and switched on


@dataclass(frozen=True)
class Unavailable:
    """The first and only message of a worker that cannot work."""

    reason: str


Greeting: TypeAlias = "Environment | Unavailable"


@dataclass(frozen=True)
class RawTensor:
    """A dense tensor's elements, in row-major order."""

    dtype: str  # one of `OPERAND_DTYPES`; a worker converts any other before it sends it
    shape: tuple[int, ...]
    data: memoryview
