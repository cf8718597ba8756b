"""The costliest kernels of a profile, each with its operator and its source."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from codecs import BOM_UTF8
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from opfinder.api import Finder
from opfinder.aten.names import OpName
from opfinder.errors import OpfinderError, UsageError
from opfinder.model import Node, Source
from opfinder.profiles.chrome_trace import read_trace
from opfinder.profiles.tables import read_table
from opfinder.profiles.timings import Clock, Timing, Timings
from opfinder.resolve.layers.fused_names import fused_name
from opfinder.support.pasted import plain

LARGEST_PROFILE = 2**30  # bytes, unpacked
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


@dataclass(frozen=True)
class Profile:
    """What takes the time."""

    clock: Clock
    microseconds: float  # of all names
    names: int
    hotspots: tuple[Hotspot, ...]
    source: Source


def profile(
    file: str | os.PathLike[str] | BinaryIO, *, top: int = 10, finder: Finder | None = None
) -> Profile:
    """Reads a Chrome trace, a `key_averages()` table or Nsight's CSV, which may be gzipped."""
    if isinstance(file, str | os.PathLike):
        try:
            with Path(file).expanduser().open("rb") as stream:
                return profile(stream, top=top, finder=finder)
        except OSError as error:
            raise UsageError(f"cannot read {file}: {error.strerror}") from None
    timings = _timings(_unpacked(file))
    finder = finder or Finder()
    ranked = sorted(timings.by_name.values(), key=lambda timing: -timing.microseconds)
    hotspots = tuple(_hotspot(timing, timings.clock, finder) for timing in ranked[:top])
    total = sum(timing.microseconds for timing in ranked)
    return Profile(timings.clock, total, len(ranked), hotspots, finder.source)


def _unpacked(stream: BinaryIO) -> bytes:
    data = _within_limit(stream)
    if not data.startswith(_GZIP):
        return data
    try:
        return _within_limit(gzip.GzipFile(fileobj=BytesIO(data)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"the gzipped profile is damaged ({error}); export it again") from None


def _within_limit(stream: BinaryIO | gzip.GzipFile) -> bytes:
    data = BytesIO()
    while block := stream.read(2**24):
        if data.tell() + len(block) > LARGEST_PROFILE:
            raise UsageError(
                f"the profile is over the limit of {LARGEST_PROFILE >> 20:,} MB; record fewer steps"
            )
        data.write(block)
    return data.getvalue()


def _timings(data: bytes) -> Timings:
    data = data.removeprefix(BOM_UTF8)
    if re.match(rb'\s*(?:\{\s*"|\[\s*[{\]])', data):
        timings: Timings | None = read_trace(data)
    else:
        timings = read_table(plain(data.decode(errors="replace")))
    if not timings:
        raise UsageError(
            "this is no Chrome trace, key_averages() table with its heading, or CSV of nsys or ncu in UTF-8"
        )
    if not timings.by_name:
        raise UsageError("the profile has no timed kernel or operator; record at least one step")
    return timings


def _hotspot(timing: Timing, clock: Clock, finder: Finder) -> Hotspot:
    launchers = sorted(timing.launched_by, key=lambda operator: -timing.launched_by[operator])
    hotspot = Hotspot(timing.name, timing.microseconds, timing.calls, tuple(launchers[:_MOST_OPERATORS]))
    device = "cuda" if clock == "device" else "cpu"
    # A label of the user's own, such as `forward`, must not be taken for a function of that name.
    is_pytorchs = "::" in timing.name or "Backward" in timing.name or fused_name(timing.name)
    is_label = not is_pytorchs and (clock == "cpu" or re.fullmatch(r"[a-zA-Z][a-z ]*|.*#.*", timing.name))
    for query in (*([] if is_label else [timing.name]), *launchers[:1]):
        try:
            answer = finder.where(query, [device], complete=False)
        except OpfinderError:
            continue
        source = replace(
            answer.best[0], children=(), inferred=answer.best[0].inferred or query != timing.name
        )
        is_fused = bool(fused_name(query))
        names = [
            operator.op for operator in answer.operators[: None if is_fused else 1]
        ] or answer.reached_from
        packets = tuple(dict.fromkeys(OpName.parse(name).packet if "::" in name else name for name in names))
        is_own = bool(answer.operators) and query == timing.name
        return replace(
            hotspot,
            operators=packets if is_fused else hotspot.operators or packets[:_MOST_OPERATORS],
            operators_inferred=not hotspot.operators and not is_own,
            source=source,
            note=answer.notes[0] if (source.inferred or is_fused) and answer.notes else None,
        )
    return replace(hotspot, note="not in PyTorch's source")
