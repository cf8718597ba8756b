"""Where and when a program makes an operator call. Workers and their parent both import this module."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Literal

Phase = Literal["forward", "backward", "optimizer"]


@dataclass(frozen=True)
class Place:
    """Where a call is made. In the backward phase, that is where its forward call was made."""

    module: str | None = None  # its path below the outermost module, which is ""; None outside any module
    module_type: str | None = None
    path: str | None = None  # the innermost line of the user's own code
    line: int | None = None
    library_path: str | None = None  # the innermost line of a library other than torch, if that is nearer
    library_line: int | None = None


@dataclass(frozen=True, kw_only=True)
class CallSite(Place):
    """One operator call of a program."""

    op: str
    phase: Phase = "forward"
    step: int = 0
    call: int = 0  # how many calls its process made before it
    node: str | None = None  # the autograd node, in the backward phase
    device: str = "cpu"
    dtype: str = ""

    @property
    def identity(self) -> tuple[object, ...]:
        """What stays the same when this call is made again in a later step."""
        return self.op, self.module, self.path, self.line, self.library_line, self.phase


def describe(site: CallSite, beside: CallSite | None = None) -> str:
    """`aten::exp in head at line 12`, for a text about the call `beside`. Another file than its is named."""
    where = f" in {site.module}" if site.module else ""
    return f"{site.op}{where}{at_line(site, beside)}"


def at_line(site: Place, beside: Place | None = None) -> str:
    """` at line 12`, or ` at net.py:12` if `beside` is in another file; empty if the line is unknown."""
    if not site.path:
        return ""
    is_near = beside is None or beside.path == site.path
    return f" at line {site.line}" if is_near else f" at {os.path.basename(site.path)}:{site.line}"


@dataclass(frozen=True, kw_only=True)
class Operand:
    """A tensor that was given to a call that raised, and where it came from."""

    argument: str  # the operator's word for it
    name: str | None = None  # its path, if it is a parameter or a buffer
    shape: tuple[int, ...]
    dtype: str
    device: str
    op: str | None = None  # the call that made it, if that was seen
    function: str | None = None  # that call as the code spells it, such as flatten
    path: str | None = None
    line: int | None = None
    # An earlier call from which it has its dtype or device, if the error is about that.
    inherits: str | None = None  # "float64" or "cpu"
    inherited_from: str | None = None  # the function
    inherited_path: str | None = None
    inherited_line: int | None = None
