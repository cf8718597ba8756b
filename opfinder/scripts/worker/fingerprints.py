"""Compares a script's calls with those of another machine, from a few numbers for each call."""

from __future__ import annotations

import json
import math
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from opfinder.runtime.worker.tensors import plain, to_raw
from opfinder.scripts.protocol import MOST_SAVED_CALLS, SKETCH_LENGTH
from opfinder.scripts.worker.accuracy import WRONG, Reference
from opfinder.scripts.worker.calls import UncheckedError, is_inexact
from opfinder.scripts.worker.drift import DriftLedger, Step
from opfinder.scripts.worker.findings import SeenCall, Suspects, describe
from opfinder.scripts.worker.gaps import MASK_LEVEL, Gap, epsilon
from opfinder.scripts.worker.replaying import Widened
from opfinder.scripts.worker.tally import Tally

_GOLDEN = 0.6180339887498949

Fingerprint = dict[str, Any]  # as `saved.CallRecord` declares it


def fingerprint(seen: SeenCall) -> Fingerprint:
    """Checksums of a call's inputs and first output, and a sketch of that output."""
    assert seen.before
    place, output = seen.location.place, seen.outputs[0]
    values = _summable(output)
    return {
        "step": seen.step,
        "key": f"{seen.location.phase} {place.module} {place.line} {seen.call.name} {list(output.shape)}",
        "inputs": _checksum(seen.before.reads),
        "output": _checksum([output]),
        "norm": float(values.norm()),
        "sketch": _sketch(values),
    }


def _checksum(tensors: Iterable[torch.Tensor]) -> int:
    checksum = 0
    for tensor in tensors:
        checksum = zlib.crc32(to_raw(plain(tensor)).data, checksum)
    return checksum


def _summable(tensor: torch.Tensor) -> torch.Tensor:
    """The elements as doubles, without masks. Integers are scrambled, so that every change is as large."""
    tensor = plain(tensor)
    if not is_inexact(tensor):
        return (tensor.double().flatten() * _GOLDEN) % 1 - 0.5
    values = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double().flatten()
    return values.where((values > MASK_LEVEL) & (values < 1e100), 0.0)


def _sketch(values: torch.Tensor) -> list[float]:
    """A count sketch: the distance between two of them estimates the distance between the tensors."""
    padded = torch.nn.functional.pad(values, (0, -len(values) % SKETCH_LENGTH))
    mixed = torch.arange(len(padded), device="cpu") * 2654435761 % 2**31
    signs = ((mixed ^ (mixed >> 13)) * 1274126177 >> 24 & 1) * 2 - 1
    sums: list[float] = (padded * signs).view(-1, SKETCH_LENGTH).sum(0).tolist()
    return sums


class FingerprintWriter:
    """Appends a line for each call, up to a limit."""

    def __init__(self, path: Path, tally: Tally) -> None:
        self._file = path.open("w", buffering=1)
        self._tally = tally
        self._count = 0

    def add(self, record: Fingerprint) -> None:
        self._count += 1
        if self._count <= MOST_SAVED_CALLS:
            self._file.write(json.dumps(record) + "\n")
        else:
            self._tally.notes[
                f"Only the first {MOST_SAVED_CALLS:,} calls are saved; choose with --steps."
            ] = None


class SavedComparer:
    """Matches each call with the saved one of the same step, place and shape. It reads one step at a time."""

    def __init__(self, path: Path, suspects: Suspects, tally: Tally) -> None:
        self._records: Iterator[Fingerprint] = map(json.loads, path.open(encoding="utf-8"))
        self._next = next(self._records, None)
        self._step = -1
        self._by_key: dict[str, deque[Fingerprint]] = {}
        self._suspects = suspects
        self._tally = tally
        self._has_other_data = False
        self.ledger = DriftLedger(suspects, "the saved run", is_wider=False)

    def check(self, seen: SeenCall, ours: Fingerprint) -> None:
        self._read_step(seen.step)
        output = seen.outputs[0]
        if not (matches := self._by_key.get(ours["key"])):
            self._tally.skip(seen.call.name, "has no counterpart in the saved run")
            self.ledger.forget(seen.outputs)
            return
        theirs = matches.popleft()
        self._tally.compared += 1
        if ours["output"] == theirs["output"]:
            self.ledger.forget([output])
            return
        distance = math.dist(ours["sketch"], theirs["sketch"])
        size = distance / max(theirs["norm"], distance) if distance else 0.0
        site, inputs = seen.site(output), self.ledger.of(seen.call.reads)
        has_same_inputs = ours["inputs"] == theirs["inputs"]
        if not self._tally.first_difference:
            text = f"It differs by about {size:.1e} of its size."
            self._tally.first_difference = replace(site, text=text, error=size)
        is_large = size > WRONG * epsilon(output.dtype)
        if is_large and (seen.call.draws or not (has_same_inputs or inputs)):
            self._note_other_data(seen, describe(site))
        if self._has_other_data:
            return
        if has_same_inputs and is_large and self._is_beyond_rounding(seen, distance, theirs["norm"]):
            text = f"On the same inputs it differs from the saved run by about {size:.1e} of its size."
            self._suspects.add(replace(site, kind="own", text=text, error=size), True, seen.before)
        is_own = has_same_inputs or not inputs
        self.ledger.record(seen, output, inputs, Step(size, size * is_own, size * (not is_own)))

    def _note_other_data(self, seen: SeenCall, where: str) -> None:
        """After other random numbers or other data, no difference says anything about a kernel."""
        if not self._has_other_data:
            what = "draws other random numbers" if seen.call.draws else "reads other data"
            self._tally.gaps.append(f"in step {seen.step}, {where} {what} than in the saved run")
            self._has_other_data = True
            self.ledger.clear()

    def _is_beyond_rounding(self, seen: SeenCall, distance: float, norm: float) -> bool:
        assert seen.before
        output = seen.outputs[0]
        if not is_inexact(output):  # ties may break either way; the drift shows whether that matters
            return False
        root = math.sqrt(output.numel())
        try:
            reference = Reference(seen.before, Widened(torch.float64))
        except UncheckedError:
            return False
        return reference.score(0, output.dtype, Gap(distance / root, norm / root)) > WRONG

    def _read_step(self, step: int) -> None:
        if step != self._step:
            self._step, self._by_key = step, defaultdict(deque)
            while self._next and self._next["step"] <= step:
                if self._next["step"] == step:
                    self._by_key[self._next["key"]].append(self._next)
                self._next = next(self._records, None)
