"""Traces each NaN and infinity to the call that made it, and tells those that spoil a result from masks."""

from __future__ import annotations

import cmath
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from opfinder.scripts.results import Site
from opfinder.scripts.worker.calls import Call, is_dense, is_inexact
from opfinder.scripts.worker.findings import MOST_SUSPECTS, SeenCall, Suspect, Suspects, describe, evidence_of

# A gradient scaler lets gradients overflow on purpose, and then skips the step.
_CHECKS_SCALED_GRADIENTS = "aten::_amp_foreach_non_finite_check_and_unscale"


@dataclass(eq=False)
class _Origin:
    """A call that made a NaN or an infinity from inputs that had none."""

    site: Site
    call: Call | None
    is_nan: bool
    became_nan_in: Site | None = None
    was_masked: bool = False  # some call has turned it into finite numbers
    is_expected: bool = False
    is_reported: bool = False


class _Kinds(NamedTuple):
    nan: bool
    infinity: bool


_Note = _Origin | None  # None for a value that is meant to be there, and for memory that nothing wrote


class NonfiniteSearch:
    """Notes, for each storage that holds a NaN or an infinity, where that came from.

    A NaN is a finding until a call turns it into finite numbers, as `where` does. An infinity is one only
    if it becomes a NaN or ends up in a result.
    """

    def __init__(self, suspects: Suspects) -> None:
        self._suspects = suspects
        self._notes: weakref.WeakKeyDictionary[object, _Note] = weakref.WeakKeyDictionary()
        self._unwritten: weakref.WeakSet[object] = weakref.WeakSet()
        self._open: dict[tuple[object, ...], _Origin] = {}  # by site: those that nothing has masked yet

    def __bool__(self) -> bool:
        """Whether any tensor is known to hold a NaN or an infinity."""
        return bool(self._notes)

    def allocated(self, tensor: torch.Tensor) -> None:
        """Notes memory that holds whatever was there before."""
        self._unwritten.add(tensor.untyped_storage())

    def check(self, seen: SeenCall) -> None:
        """Scans a call's outputs."""
        spoiled = [output for output in seen.outputs if not _is_finite(output)]
        if seen.call.name.startswith(_CHECKS_SCALED_GRADIENTS):
            for origin in self._origins_in(seen.call.reads):
                origin.is_expected = origin.site.phase == "backward"
                self._close(origin)
        elif spoiled:
            for output in spoiled:
                self._notes[output.untyped_storage()] = self._trace(seen, output)
        elif self._notes and any(map(is_inexact, seen.outputs)):
            for origin in self._origins_in(seen.call.reads):
                self._close(origin)

    def reaches(self, tensor: torch.Tensor, what: str, *, is_final: bool) -> None:
        """Notes that a tensor is a result. What is not final may still be masked by later calls."""
        origin = self._notes.get(tensor.untyped_storage())
        if not origin or origin.is_expected or origin.is_reported or _is_finite(tensor):
            return
        if is_final:
            origin.is_reported = True
            self._close(origin)
            self._suspects.add(_described(origin, f"It reaches {what}."), matters=True, call=origin.call)
        else:
            self._keep_open(origin)

    def holds_nan(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage() in self._notes and _kinds(tensor).nan

    def is_masked(self, tensor: torch.Tensor) -> bool:
        """Whether some call has turned what this tensor holds into finite numbers."""
        origin = self._notes.get(tensor.untyped_storage())
        return origin is not None and origin.was_masked

    def open_suspects(self) -> list[Suspect]:
        """The origins that nothing has masked so far."""
        origins = sorted(self._open.values(), key=lambda origin: origin.site.call)
        return [
            Suspect(
                _described(origin, "No later call masks it."),
                matters=True,
                evidence=evidence_of(origin.call) if origin.call and origin is origins[0] else None,
            )
            for origin in origins
        ]

    def _trace(self, seen: SeenCall, output: torch.Tensor) -> _Note:
        made = _kinds(output)
        given = _kinds_of_numbers(seen.call)
        inputs = self._spoiled_inputs(seen)
        nans = [note for kinds, note in inputs if kinds.nan]
        infinities = [note for kinds, note in inputs if kinds.infinity]
        if made.nan and (nans or given.nan):
            origin = _earliest(nans)
        elif made.nan and (origin := _earliest(infinities)):
            origin.became_nan_in = origin.became_nan_in or seen.site(output)
        elif not made.nan and (inputs or given.infinity):
            return _earliest(note for _, note in inputs)
        else:
            origin = self._new_origin(seen, output, made.nan, from_infinity=bool(infinities))
            if not made.nan or output is not seen.outputs[0]:  # a further output may be scratch memory
                return origin
        if origin and not (origin.is_expected or origin.is_reported):
            self._keep_open(origin)
        return origin

    def _spoiled_inputs(self, seen: SeenCall) -> list[tuple[_Kinds, _Note]]:
        """What each input held that is not finite, and where that came from."""
        overwritten = set() if seen.before else set(map(id, seen.call.written))
        found = []
        for tensor, old in zip(seen.call.reads, (seen.before or seen.call).reads, strict=True):
            storage = tensor.untyped_storage()
            note = self._notes.get(storage)
            is_known = storage in self._notes or storage in self._unwritten
            if id(tensor) in overwritten:
                is_garbage = is_known and storage not in self._notes
                was_nan = note is not None and (note.is_nan or note.became_nan_in is not None)
                kinds = _Kinds(nan=is_garbage or was_nan, infinity=is_known)
            else:
                kinds = _kinds(old)
            if kinds.nan and not is_known:
                text = "Its input holds NaN that no watched call made, as loaded data or a literal can."
                note = self._notes[storage] = _Origin(replace(seen.site(old), text=text), None, is_nan=True)
            if any(kinds):
                found.append((kinds, note))
        return found

    def _new_origin(self, seen: SeenCall, output: torch.Tensor, is_nan: bool, from_infinity: bool) -> _Origin:
        count = int((output.isnan() if is_nan else output.isinf()).sum())
        inputs = "inputs that hold an intended infinity and no NaN" if from_infinity else "finite inputs"
        text = f"It makes {'NaN' if is_nan else 'an infinity'} in {count:,} of {output.numel():,} elements, "
        site = replace(seen.site(output), text=f"{text}from {inputs}.")
        is_wanted = self._suspects.wants(site, matters=True) and site.identity not in self._open
        return _Origin(
            site, seen.before.with_tensors(torch.clone) if seen.before and is_wanted else None, is_nan
        )

    def _origins_in(self, tensors: Iterable[torch.Tensor]) -> list[_Origin]:
        return [origin for tensor in tensors if (origin := self._notes.get(tensor.untyped_storage()))]

    def _keep_open(self, origin: _Origin) -> None:
        if origin.site.identity not in self._open and len(self._open) < MOST_SUSPECTS:
            self._open[origin.site.identity] = origin

    def _close(self, origin: _Origin) -> None:
        origin.was_masked = True
        if self._open.get(origin.site.identity) is origin:
            del self._open[origin.site.identity]


def _described(origin: _Origin, outcome: str) -> Site:
    turn = f" {describe(origin.became_nan_in)} turns that into NaN." if origin.became_nan_in else ""
    return replace(origin.site, kind="nonfinite", text=f"{origin.site.text}{turn} {outcome}")


def _earliest(notes: Iterable[_Note]) -> _Note:
    return min(filter(None, notes), key=lambda origin: origin.site.call, default=None)


def _is_finite(tensor: torch.Tensor) -> bool:
    if not is_dense(tensor) or not is_inexact(tensor) or tensor.element_size() == 1:  # float8 has no sum
        return True
    # A sum is several times quicker than `isfinite`, but may itself overflow.
    return cmath.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


def _kinds(tensor: torch.Tensor) -> _Kinds:
    if _is_finite(tensor):
        return _Kinds(nan=False, infinity=False)
    return _Kinds(bool(tensor.isnan().any()), bool(tensor.isinf().any()))


def _kinds_of_numbers(call: Call) -> _Kinds:
    numbers = [value for value in call.arguments.values() if isinstance(value, float | complex)]
    return _Kinds(any(map(cmath.isnan, numbers)), any(map(cmath.isinf, numbers)))
