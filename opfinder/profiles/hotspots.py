"""The costliest kernels of a profile, each with its operator and its source."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from opfinder.api import Finder
from opfinder.errors import UsageError
from opfinder.model import Node, Source
from opfinder.profiles.attribution import Attribution
from opfinder.profiles.chrome_trace import read_trace
from opfinder.profiles.key_averages import read_key_averages
from opfinder.profiles.nsight import read_nsight
from opfinder.profiles.timings import Clock, Context, Timing, Timings
from opfinder.profiles.trace_events import trace_events
from opfinder.support.pasted import ordinary

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LARGEST_PROFILE = 2**32  # bytes, unpacked
LARGEST_TABLE = 2**28  # characters; a table is read whole
_GZIP = b"\x1f\x8b"
_MOST_OPERATORS = 3


@dataclass(frozen=True)
class Hotspot:
    """One kernel or operator of a profile."""

    name: str
    microseconds: float
    calls: int
    operators: tuple[str, ...] = ()
    operators_inferred: bool = False  # from the source, since the profile does not say which launched it
    source: Node | None = None
    note: str | None = None  # why there is no source, or how sure it is
    # Of the costliest calls under its first operator, where a trace has them:
    shapes: str | None = None
    module: str | None = None
    user_line: str | None = None
    kernel_file: str | None = None  # of a Triton kernel, on the machine that ran the job


@dataclass(frozen=True)
class Profile:
    """What takes the time."""

    clock: Clock
    microseconds: float  # of all names
    names: int
    hotspots: tuple[Hotspot, ...]
    source: Source
    notes: tuple[str, ...] = ()


def profile(
    file: str | os.PathLike[str] | BinaryIO, *, top: int = 10, finder: Finder | None = None
) -> Profile:
    """Reads a Chrome trace, a `key_averages()` table or a report of Nsight, which may be gzipped."""
    if isinstance(file, str | os.PathLike):
        try:
            with Path(file).expanduser().open("rb") as stream:
                return profile(stream, top=top, finder=finder)
        except OSError as error:
            raise UsageError(f"cannot read {file}: {error.strerror}") from None
    try:
        timings = _timings(file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"the gzipped profile is damaged ({error}); copy it again") from None
    finder = finder or Finder()
    attribution = Attribution(finder)
    ranked = sorted(timings.rows.values(), key=lambda timing: -timing.microseconds)
    hotspots = tuple(_hotspot(timing, timings.clock, attribution) for timing in ranked[:top])
    return Profile(timings.clock, timings.total, len(ranked), hotspots, finder.source, tuple(timings.notes))


class _Limited(io.RawIOBase):
    """A stream that refuses to give more than a profile may have."""

    def __init__(self, stream: BinaryIO | gzip.GzipFile) -> None:
        self._stream = stream
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        data = self._stream.read(len(view))
        view[: len(data)] = data
        self._count += len(data)
        if self._count > LARGEST_PROFILE:
            raise UsageError(
                f"the profile is over the limit of {LARGEST_PROFILE >> 30} GB; record fewer steps"
            )
        return len(data)


def _timings(file: BinaryIO) -> Timings:
    data = io.BufferedReader(_Limited(file), 2**16)
    if data.peek().startswith(_GZIP):
        data = io.BufferedReader(_Limited(gzip.GzipFile(fileobj=data)), 2**16)
    text = io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace")
    start = text.read(2**16)
    timings = None
    if re.match(r'\s*(?:\{\s*"|\[\s*[{\]])', start):
        timings = read_trace(trace_events(start, text))
    elif "\0" not in start:
        table = start + text.read(LARGEST_TABLE - len(start))
        if text.read(1):
            raise UsageError(f"the table is over the limit of {LARGEST_TABLE >> 20} MB; give a summary")
        lines = ordinary(table).split("\n")
        timings = read_key_averages(lines) or read_nsight(lines)
    if not timings:
        raise UsageError(
            "this is no Chrome trace, key_averages() table with its heading, or output of nsys stats "
            "or ncu --csv in UTF-8"
        )
    if not timings.rows:
        raise UsageError("the profile has no timed kernel or operator; record at least one step")
    return timings


def _hotspot(timing: Timing, clock: Clock, attribution: Attribution) -> Hotspot:
    by_operator = Counter[str]()
    for context, time in timing.contexts.items():
        by_operator[context.operator] += time
    launchers = [operator for operator, _ in by_operator.most_common() if operator]
    contexts = (context for context, _ in timing.contexts.most_common())
    context = next((one for one in contexts if not launchers or one.operator == launchers[0]), Context())
    if clock == "cpu":
        found = attribution.of_operator(timing.name, "cuda" if timing.uses_gpu else "cpu")
    else:
        found = attribution.of_kernel(timing.name, context)
    launchers = [operator for operator in launchers if operator != timing.name]
    is_guess = found.is_guess and not launchers
    operators = launchers[:_MOST_OPERATORS] if found.is_guess and launchers else found.operators
    return Hotspot(
        timing.name,
        timing.microseconds,
        timing.calls,
        tuple(operators),
        is_guess and bool(operators),
        found.source,
        found.note,
        context.shapes or None,
        context.module or None,
        context.line or None,
        context.kernel_file or None,
    )
