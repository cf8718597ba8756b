"""Checks each call against float64 and against the other target, and carries that target's free run along."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from opfinder.aten.operator_roles import OperatorRole
from opfinder.scripts.worker.accuracy import SUSPECT, WRONG, Reference, with_error
from opfinder.scripts.worker.calls import Call, UncheckedError, is_inexact
from opfinder.scripts.worker.drift import Drift, DriftLedger, Step
from opfinder.scripts.worker.findings import SeenCall, Suspects
from opfinder.scripts.worker.gaps import NO_GAP, Gap, epsilon, gap_between
from opfinder.scripts.worker.mirrors import Mirrors, fills_storage
from opfinder.scripts.worker.replaying import Replayer, Widened, following_dtype
from opfinder.scripts.worker.tally import Tally

_WORTH_FOLLOWING = 1e-4  # with one target, a smaller error is followed only through elementwise calls
# These cannot make a small relative error of their inputs large.
_TAME = re.compile(r"(?:relu|gelu|silu|tanh|sigmoid|mul|div|neg|abs|r?sqrt|reciprocal|clone)_?")
_JUMP = 4  # a gain above which the inputs' mirrors are checked
_STALE = 100  # a mirror that is so much further off than was noted has missed a write


@dataclass(frozen=True)
class Twin:
    """The other target."""

    name: str
    replayer: Replayer
    is_wider: bool  # it has the higher precision, so it is meant to differ


@dataclass
class _Replays:
    """A call's outputs on the same inputs. A list is empty if that replay failed or was not needed."""

    reference: Reference | None
    reference_gaps: list[Gap]
    twin_outputs: list[torch.Tensor]
    twin_gaps: list[Gap]
    unchecked: str | None


class Comparer:
    """With no twin, the free run is in float64, and starts afresh wherever the error is negligible."""

    def __init__(self, host: str, twin: Twin | None, suspects: Suspects, tally: Tally) -> None:
        self._host = host
        self._twin = twin
        self._suspects = suspects
        self._tally = tally
        self._float64 = Widened(torch.float64)
        self._mirrors = Mirrors()
        self._free_run = twin.replayer if twin else self._float64
        self.ledger = DriftLedger(suspects, twin.name if twin else "float64", not twin or twin.is_wider)

    def check(self, seen: SeenCall) -> None:
        assert seen.before
        replays = self._replay(seen, seen.before)
        if self._looks_wrong(seen, replays):  # a write that we cannot see may have outdated a weight's copy
            self.forget_weights(seen.call.tensors)
            replays = self._replay(seen, seen.before)
            self._judge(seen, replays)
        if replays.unchecked:
            self._tally.skip(seen.call.name, replays.unchecked)
        self._note_difference(seen, replays)
        drift = 0.0
        if seen.location.phase == "forward":
            drift = self._follow(seen, replays)
        else:
            self.restart(seen.call.written)
        gaps = zip(seen.outputs, replays.reference_gaps, strict=False)
        own = max((gap.relative for output, gap in gaps if is_inexact(output)), default=0.0)
        self._tally.add_errors(seen, own, drift)

    def forget_weights(self, tensors: Sequence[torch.Tensor]) -> None:
        """Drops what was kept of tensors that have changed."""
        self._float64.forget(tensors)
        self._free_run.forget(tensors)

    def restart(self, tensors: Sequence[torch.Tensor]) -> None:
        """Lets the free run go on from the script's own values of these tensors."""
        self._mirrors.forget(tensors)
        self.ledger.forget(tensors)

    def end_step(self) -> None:
        """Over many steps any two runs part, so each step starts from the same values."""
        self._mirrors.clear()
        self.ledger.clear()

    def close(self) -> None:
        self._free_run.close()

    def _replay(self, seen: SeenCall, call: Call) -> _Replays:
        replays = _Replays(None, [], [], [], None)
        if _needs_reference(seen):
            try:
                replays.reference = Reference(following_dtype(call, seen.outputs), self._float64)
                replays.reference_gaps = _reference_gaps(seen.outputs, replays.reference.outputs)
            except UncheckedError as error:
                replays.reference, replays.unchecked = None, str(error)
        if self._twin:
            try:
                same = following_dtype(call, seen.outputs) if self._twin.is_wider else call
                replays.twin_outputs = self._twin.replayer.replay(same)
                replays.twin_gaps = list(map(gap_between, seen.outputs, replays.twin_outputs))
            except UncheckedError as error:
                replays.unchecked = str(error)
        return replays

    def _looks_wrong(self, seen: SeenCall, replays: _Replays) -> bool:
        def any_large(gaps: Iterable[Gap]) -> bool:
            return any(
                gap.largest > SUSPECT * epsilon(output.dtype) * gap.scale
                for output, gap in zip(seen.outputs, gaps, strict=False)
                if is_inexact(output)
            )

        if not self._twin or self._twin.is_wider:
            return any_large(replays.reference_gaps)
        is_exact = not any(map(is_inexact, seen.call.tensors))
        disagree = any(gap.nonfinite or (is_exact and gap.differs) for gap in replays.twin_gaps)
        return disagree or any_large(replays.reference_gaps) or any_large(replays.twin_gaps)

    def _judge(self, seen: SeenCall, replays: _Replays) -> None:
        for position, output in enumerate(seen.outputs):
            if self._twin and not self._twin.is_wider and position < len(replays.twin_gaps):
                self._judge_targets(seen, replays, position, self._twin.name)
            if replays.reference and is_inexact(output):
                gap = replays.reference_gaps[position]
                score = replays.reference.score(position, output.dtype, gap)
                if score > SUSPECT and self._is_steady(seen, position):
                    site = with_error(seen.site(output), "precision", "it is off float64", gap, score)
                    self._suspects.add(site, score > WRONG, seen.before)

    def _judge_targets(self, seen: SeenCall, replays: _Replays, position: int, other: str) -> None:
        output, gap, reference = seen.outputs[position], replays.twin_gaps[position], replays.reference
        site = replace(seen.site(output), kind="own")
        is_exact = not any(map(is_inexact, (output, *seen.call.tensors)))
        if gap.nonfinite or (is_exact and gap.differs):
            what = (
                f"{gap.nonfinite:,} elements are finite on only one" if gap.nonfinite else "integers differ"
            )
            text = f"On the same inputs, {self._host} and {other} disagree: {what}."
            if position == 0:  # further outputs may be scratch memory
                self._suspects.add(replace(site, text=text), True, seen.before)
        elif reference and is_inexact(output):
            score = reference.score(position, output.dtype, gap)
            if score > SUSPECT and self._is_steady(seen, position):
                theirs = gap_between(replays.twin_outputs[position], reference.outputs[position])
                further = other if theirs.largest > replays.reference_gaps[position].largest else self._host
                site = with_error(site, "own", f"{self._host} and {other} differ", gap, score)
                site = replace(site, target=further, text=f"{site.text} {further} is further from float64.")
                self._suspects.add(site, score > WRONG, seen.before)

    def _is_steady(self, seen: SeenCall, position: int) -> bool:
        """Whether an output is a result, and no scratch memory that differs from call to call."""
        assert seen.before
        if position == 0:
            return True
        try:
            again = gap_between(seen.outputs[position], Replayer().replay(seen.before)[position])
        except UncheckedError:
            return False
        return again.largest <= SUSPECT * epsilon(seen.outputs[position].dtype) * again.scale

    def _note_difference(self, seen: SeenCall, replays: _Replays) -> None:
        if not self._twin or not replays.twin_gaps:
            return
        self._tally.compared += 1
        output, gap = seen.outputs[0], replays.twin_gaps[0]
        if gap.differs and not self._tally.first_difference:
            text = f"On the same inputs it differs by {gap.relative:.1e} of its size."
            self._tally.first_difference = replace(seen.site(output), text=text, error=gap.relative)

    def _follow(self, seen: SeenCall, replays: _Replays) -> float:
        """Takes the free run through the call, and returns the largest drift of an output."""
        same, own_gaps = replays.twin_outputs, replays.twin_gaps
        if not self._twin:
            same, own_gaps = replays.reference.outputs if replays.reference else [], replays.reference_gaps
        inputs = self.ledger.of(seen.call.reads)
        if not self._twin and not self._is_worth_following(seen, inputs):
            inputs = []
        other_call = self._mirrored(seen) if inputs else seen.before
        assert other_call
        try:
            free = self._free_run.replay(other_call) if inputs else same
        except UncheckedError:
            free, inputs = same, []
        gaps = list(map(gap_between, seen.outputs, free)) if inputs else own_gaps
        if inputs and self._missed_a_write(seen, gaps):
            free, gaps, inputs = same, own_gaps, []
        if not same and not inputs:
            self.restart([output for output in seen.outputs if fills_storage(output)])
        for position, (output, values, gap) in enumerate(zip(seen.outputs, free, gaps, strict=False)):
            own = own_gaps[position] if position < len(same) else NO_GAP
            inherited = _inherited(gap, own) if inputs else 0.0
            step = Step(gap.relative, own.relative, inherited, other_call if self._twin else None)
            self._carry(seen, output, values, inputs, step)
        return max((gap.relative for gap in gaps[:1]), default=0.0)

    def _carry(
        self, seen: SeenCall, output: torch.Tensor, values: torch.Tensor, inputs: list[Drift], step: Step
    ) -> None:
        if not step.size and not fills_storage(output):  # the rest of the storage may still differ
            if self.ledger.of([output]):
                self._mirrors.store(output, values)
            return
        if not step.size or not (self._twin or is_inexact(output)):
            self.restart([output])
            return
        self.ledger.record(seen, output, inputs, step)
        if values.shape == output.shape:
            self._mirrors.store(output, values.to(output.device) if self._twin else values)
        else:
            self.ledger.reaches(output, "the shape of a tensor")
            self.restart([output])

    def _is_worth_following(self, seen: SeenCall, inputs: Sequence[Drift]) -> bool:
        # Choices flip between float32 and float64 in healthy code, which one target must not be blamed for.
        if not any(map(is_inexact, seen.outputs)):
            return False
        may_amplify = seen.call.traits.is_pointwise and not _TAME.fullmatch(seen.call.traits.schema.name.base)
        return may_amplify or any(drift.size > _WORTH_FOLLOWING for drift in inputs)

    def _mirrored(self, seen: SeenCall) -> Call:
        """The call with the inputs that it has in the free run."""
        assert seen.before
        olds = {id(now): old for now, old in zip(seen.call.tensors, seen.before.tensors, strict=True)}

        def mirrored(tensor: torch.Tensor) -> torch.Tensor:
            mirror = self._mirrors.view(tensor)
            return olds[id(tensor)] if mirror is tensor else mirror

        return seen.call.with_tensors(mirrored)

    def _missed_a_write(self, seen: SeenCall, gaps: Sequence[Gap]) -> bool:
        """Whether a jump of the error comes from a mirror that is out of date, as after a write by NumPy."""
        assert seen.before
        largest = max((gap.relative for gap in gaps), default=0.0)
        for tensor, old in zip(seen.call.reads, seen.before.reads, strict=True):
            for drift in self.ledger.of([tensor]):
                is_jump = largest > max(_JUMP * drift.size, _WORTH_FOLLOWING)
                if is_jump and gap_between(old, self._mirrors.view(tensor)).relative > _STALE * drift.size:
                    self.restart([tensor])
                    return True
        return False


def _needs_reference(seen: SeenCall) -> bool:
    """Whether the call rounds, to a dtype that has a wider one."""
    narrow = {o.dtype for o in seen.outputs if is_inexact(o)} - {torch.float64, torch.complex128}
    if seen.call.traits.role is OperatorRole.COPIES:
        return any(tensor.dtype not in narrow for tensor in seen.call.reads) and bool(narrow)
    return bool(narrow)


def _reference_gaps(outputs: Sequence[torch.Tensor], references: Sequence[torch.Tensor]) -> list[Gap]:
    if len(outputs) != len(references) or (
        is_inexact(outputs[0]) and references[0].dtype == outputs[0].dtype
    ):
        raise UncheckedError("does not follow its inputs to float64")
    # A workspace may have another size in another dtype.
    return [
        gap_between(a, b) if a.shape == b.shape else NO_GAP for a, b in zip(outputs, references, strict=True)
    ]


def _inherited(total: Gap, own: Gap) -> float:
    """The part of an error that the inputs bring, taking it to be independent of the call's own."""
    return float(max(total.relative**2 - own.relative**2, 0.0) ** 0.5)
