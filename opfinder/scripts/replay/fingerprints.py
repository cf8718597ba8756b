"""Writes a fingerprint of each call: checksums, and a few numbers that show by how much its result moves."""

from __future__ import annotations

import json
import linecache
import math
import zlib
from collections.abc import Iterable
from functools import cache

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.tensors import is_inexact
from opfinder.runtime.worker.tensors import plain, to_raw
from opfinder.scripts.fingerprints import (
    FEWEST_SKETCHED,
    MOST_SAVED_CALLS,
    PERIODS,
    SKETCH_LENGTH,
    Fingerprint,
    OwnCall,
    OwnResult,
    Summary,
)
from opfinder.scripts.log import encode
from opfinder.scripts.replay.gaps import MASK_LEVEL
from opfinder.scripts.replay.recorder import Recorder, SeenCall

_GOLDEN = 0.6180339887498949
_BUCKETS = 1024
_BLOCK = 2**18  # elements that are summed up at a time
_HIGHEST = 1e100  # a square of more would overflow


class FingerprintWriter:
    """Appends a line for each call and each result to a file in the scratch folder, up to a limit."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._path = recorder.request.fingerprint_file(recorder.log.path)
        self._has_first_format = 1 in recorder.request.fingerprint_formats
        self._count = 0

    def add(self, seen: SeenCall, inputs: int, reads: Iterable[int], own_error: float | None) -> None:
        """`inputs` is the checksum of what the call read, and `reads` are the calls that made that."""
        self._count += 1
        if self._count > MOST_SAVED_CALLS:
            text = f"only the first {MOST_SAVED_CALLS:,} calls have a fingerprint; choose with --steps"
            self._recorder.remark("gap", text)
            return
        stamp, output = seen.stamp, seen.outputs[0]
        place = stamp.place
        fingerprint = Fingerprint(
            step=stamp.step,
            key=f"{stamp.phase} {place.module} {stamp.op} {list(output.shape)}",
            line=place.line,
            code=zlib.crc32(
                linecache.getline(place.path or "", place.line or 0).strip().encode(errors="replace")
            ),
            arguments=_arguments_checksum(seen.call),
            inputs=inputs,
            output=checksum([output]),
            summary=summary_of(output),
        )
        self._write(
            OwnCall(
                fingerprint=fingerprint,
                site=stamp.site_of(output),
                size=output.numel(),
                reads=tuple(reads),
                draws=seen.call.draws,
                own_error=own_error,
                first_format=_in_first_format(output) if self._has_first_format else None,
            )
        )

    def add_result(self, result: OwnResult) -> None:
        """Notes that a call's output is a result."""
        if self._count <= MOST_SAVED_CALLS:
            self._write(result)

    def _write(self, line: OwnCall | OwnResult) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(encode(line)) + "\n")


def checksum(tensors: Iterable[torch.Tensor]) -> int:
    """A checksum of the tensors' elements."""
    total = 0
    for tensor in tensors:
        total = zlib.crc32(to_raw(plain(tensor)).data, total)
    return total


def _arguments_checksum(call: Call) -> int:
    """A checksum of the numbers and flags of a call. Its device is meant to differ between machines."""
    kept = (bool, int, float, complex, str)
    plain_call = call.mapped(lambda value: value if isinstance(value, kept) else None)
    named = sorted((name, value) for name, value in plain_call.kwargs.items() if value not in (None, False))
    return zlib.crc32(repr((plain_call.args, named)).encode())


def summary_of(tensor: torch.Tensor) -> Summary:
    """A summary from which no element can be read, and which moves as far as the tensor does."""
    flat = plain(tensor).flatten()
    if flat.numel() < FEWEST_SKETCHED:
        values, low = _split(_summable(flat))
        return Summary(phases=_phases(values), low_phases=_phases(low))
    sums = torch.zeros(2, _BUCKETS, dtype=torch.float64)
    squares = 0.0
    for start in range(0, len(flat), _BLOCK):
        values, low = _split(_summable(flat[start : start + _BLOCK]))
        sums += torch.stack([_bucket_sums(values, _BUCKETS, start), _bucket_sums(low.abs(), _BUCKETS, None)])
        squares += float(values.dot(values))
    sketch = sums[0] @ _signs(0, _BUCKETS * SKETCH_LENGTH).view(_BUCKETS, -1) / math.sqrt(SKETCH_LENGTH)
    return Summary(norm=math.sqrt(squares), sketch=tuple(sketch.tolist()), low_phases=_phases(sums[1]))


def _in_first_format(tensor: torch.Tensor) -> Summary:
    values, _ = _split(_summable(plain(tensor).flatten()))
    return Summary(norm=float(values.norm()), sketch=tuple(_bucket_sums(values, SKETCH_LENGTH, 0).tolist()))


def _summable(flat: torch.Tensor) -> torch.Tensor:
    """The elements as doubles. Integers are scrambled, so that every change is as large."""
    if not is_inexact(flat):
        return (flat.double() * _GOLDEN) % 1 - 0.5
    return (torch.view_as_real(flat) if flat.is_complex() else flat).double().flatten()


def _split(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The ordinary elements and the very low ones, each with zeros for the others.

    NaN and infinities are in neither.
    """
    is_low = values <= MASK_LEVEL
    return values.where(~is_low & (values < _HIGHEST), 0.0), values.where(is_low & (values > -_HIGHEST), 0.0)


def _bucket_sums(values: torch.Tensor, buckets: int, start: int | None) -> torch.Tensor:
    """A count sketch, whose signs follow from each element's position; with no `start`, plain sums."""
    padded = torch.nn.functional.pad(values, (0, -len(values) % buckets))
    return (padded if start is None else padded * _signs(start, len(padded))).view(-1, buckets).sum(0)


def _signs(start: int, count: int) -> torch.Tensor:
    mixed = torch.arange(start, start + count) * 2654435761 % 2**31
    return (((mixed ^ (mixed >> 13)) * 1274126177 >> 24 & 1) * 2 - 1).double()


def _phases(values: torch.Tensor) -> tuple[float, ...]:
    """Where the logarithms of a few distances lie within their periods. Empty for zeros."""
    if not (norm := float(values.norm())):
        return ()
    # The distance to a point that scales with the tensor, so that signs and order count too.
    distances = (values / norm + _directions(len(values))).norm(dim=1).tolist()
    return tuple(
        round(math.log(norm * one) / period % 1, 6) for one, period in zip(distances, PERIODS, strict=True)
    )


@cache
def _directions(length: int) -> torch.Tensor:
    return _signs(1, len(PERIODS) * length).view(len(PERIODS), length) / (2 * math.sqrt(length))
