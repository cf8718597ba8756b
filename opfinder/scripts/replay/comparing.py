"""Runs each call again on the same inputs, in float64 and on the other target, and logs its own error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from opfinder.aten.operator_roles import OperatorRole
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.tensors import is_inexact
from opfinder.scripts.limits import SUSPECT, WRONG
from opfinder.scripts.log import Deviated, Differed
from opfinder.scripts.replay.accuracy import Reference, has_one_right_result, may_use_tf32, without_tf32
from opfinder.scripts.replay.gaps import NO_GAP, Gap, epsilon, gap_between
from opfinder.scripts.replay.recorder import Recorder, SeenCall, UncheckedError
from opfinder.scripts.replay.replaying import Replayer, following_dtype
from opfinder.scripts.replay.twins import Twin


@dataclass
class Replays:
    """A call's outputs on the same inputs. A list is empty if that replay failed or was not needed."""

    reference: Reference | None = None
    reference_gaps: list[Gap] = field(default_factory=list)
    twin_outputs: list[torch.Tensor] = field(default_factory=list)
    twin_gaps: list[Gap] = field(default_factory=list)
    without_tf32: Gap | None = None  # the first output's, if TF32 is what made it differ


class Comparer:
    """Measures the error that a call makes itself, apart from what it inherits."""

    def __init__(self, twin: Twin | None, recorder: Recorder) -> None:
        self._twin = twin
        self._recorder = recorder
        self._host = recorder.request.options.host.name

    def compare(self, seen: SeenCall) -> Replays:
        """Replays a call whose `before` is known, and logs an error that rounding does not explain."""
        assert seen.before
        replays = self._replay(seen, seen.before)
        if self._looks_wrong(seen, replays):
            for position, output in enumerate(seen.outputs):
                if self._twin and not self._twin.is_wider and position < len(replays.twin_gaps):
                    self._between_targets(seen, replays, position, self._twin)
                if position < len(replays.reference_gaps) and is_inexact(output):
                    self._against_float64(seen, replays, position)
        if replays.twin_gaps:
            self._note_difference(seen, replays.twin_gaps[0])
        return replays

    def _replay(self, seen: SeenCall, call: Call) -> Replays:
        replays, recorder = Replays(), self._recorder
        if not has_one_right_result(call):
            recorder.skip(f"{call.name} has more than one right result")
        elif _needs_reference(seen):
            try:
                reference = Reference(following_dtype(call, seen.outputs))
                replays.reference_gaps = _reference_gaps(seen.outputs, reference.outputs)
                replays.reference = reference
            except UncheckedError as error:
                recorder.skip(f"{call.name} {error}", is_gap="memory" in str(error))
        if self._twin:
            try:
                same = following_dtype(call, seen.outputs) if self._twin.is_wider else call
                replays.twin_outputs = self._twin.replayer.replay(same)
                replays.twin_gaps = _gaps(seen.outputs, replays.twin_outputs)
            except UncheckedError as error:
                recorder.failed(call.name, error)
        return replays

    def _looks_wrong(self, seen: SeenCall, replays: Replays) -> bool:
        def any_large(gaps: Sequence[Gap]) -> bool:
            pairs = zip(seen.outputs, gaps, strict=False)
            return any(is_inexact(output) and _is_large(gap, output) for output, gap in pairs)

        if not self._twin or self._twin.is_wider:
            return any_large(replays.reference_gaps)
        is_exact = not any(map(is_inexact, seen.call.tensors))
        disagree = any(gap.nonfinite or (is_exact and gap.differs) for gap in replays.twin_gaps)
        return disagree or any_large(replays.reference_gaps) or any_large(replays.twin_gaps)

    def _against_float64(self, seen: SeenCall, replays: Replays, position: int) -> None:
        assert replays.reference
        output, gap = seen.outputs[position], replays.reference_gaps[position]
        if not _is_large(gap, output):
            return
        exact = self._with_tf32_off(seen, Replayer(), {output.device.type}, position, replays.reference)
        score = replays.reference.score(position, output.dtype, gap)
        self._log(seen, replays, position, Deviated(site=seen.stamp.site_of(output), score=score), gap, exact)

    def _between_targets(self, seen: SeenCall, replays: Replays, position: int, twin: Twin) -> None:
        output, gap, reference = seen.outputs[position], replays.twin_gaps[position], replays.reference
        record = Deviated(site=seen.stamp.site_of(output), other=twin.name)
        is_exact = not any(map(is_inexact, seen.call.tensors)) and not is_inexact(output)
        if gap.nonfinite or (is_exact and gap.differs):
            # Further outputs may be scratch memory.
            if position == 0 and self._recorder.is_new(Deviated, (record.site.identity, "exact")):
                self._recorder.append(
                    replace(record, nonfinite=gap.nonfinite, integers_differ=not gap.nonfinite)
                )
                self._recorder.keep_inputs(seen.stamp.number, seen.before)
        elif (
            reference and position < len(reference.outputs) and is_inexact(output) and _is_large(gap, output)
        ):
            theirs = gap_between(replays.twin_outputs[position], reference.outputs[position])
            is_theirs = theirs.largest > replays.reference_gaps[position].largest
            replayer = twin.replayer if is_theirs else Replayer()
            exact = self._with_tf32_off(
                seen, replayer, {output.device.type, twin.device_type}, position, reference
            )
            score = reference.score(position, output.dtype, gap)
            record = replace(record, score=score, further=twin.name if is_theirs else self._host)
            self._log(seen, replays, position, record, gap, exact)

    def _with_tf32_off(
        self, seen: SeenCall, replayer: Replayer, devices: set[str], position: int, reference: Reference
    ) -> Gap | None:
        """The gap to float64 with TF32 off, if the call then has no more error than rounding explains."""
        assert seen.before
        if not may_use_tf32(seen.before, devices):
            return None
        output = without_tf32(seen.before, replayer)[position]
        gap = gap_between(output, reference.outputs[position])
        return gap if reference.score(position, output.dtype, gap) <= WRONG else None

    def _log(
        self, seen: SeenCall, replays: Replays, position: int, record: Deviated, gap: Gap, exact: Gap | None
    ) -> None:
        replays.without_tf32 = replays.without_tf32 or exact
        if record.score <= SUSPECT or not self._is_steady(seen, position):
            return
        if self._recorder.is_new(Deviated, (record.site.identity, record.other), record.score):
            record = replace(
                record, largest=gap.largest, scale=gap.scale, without_tf32=exact and exact.largest
            )
            self._recorder.append(record)
            if record.score > WRONG:
                self._recorder.keep_inputs(seen.stamp.number, seen.before)

    def _is_steady(self, seen: SeenCall, position: int) -> bool:
        """Whether an output is a result, and no scratch memory that differs from call to call."""
        assert seen.before
        output = seen.outputs[position]
        return position == 0 or not _is_large(
            gap_between(output, Replayer().replay(seen.before)[position]), output
        )

    def _note_difference(self, seen: SeenCall, gap: Gap) -> None:
        self._recorder.compared += 1
        if gap.differs and self._recorder.is_new(Differed, "first"):
            text = f"On the same inputs it differs by {gap.relative:.1e} of its size."
            self._recorder.append(
                Differed(site=seen.stamp.site_of(seen.outputs[0]), text=text, error=gap.relative)
            )


def _is_large(gap: Gap, output: torch.Tensor) -> bool:
    return gap.largest > SUSPECT * epsilon(output.dtype) * gap.scale


def _needs_reference(seen: SeenCall) -> bool:
    """Whether the call rounds, to a dtype that has a wider one."""
    narrow = {o.dtype for o in seen.outputs if is_inexact(o)} - {torch.float64, torch.complex128}
    if seen.call.traits.role is OperatorRole.COPIES:
        return any(tensor.dtype not in narrow for tensor in seen.call.reads) and bool(narrow)
    return bool(narrow) and not seen.call.traits.only_moves


def _reference_gaps(outputs: Sequence[torch.Tensor], references: Sequence[torch.Tensor]) -> list[Gap]:
    if not references or (is_inexact(outputs[0]) and references[0].dtype == outputs[0].dtype):
        raise UncheckedError("does not follow its inputs to float64")
    return _gaps(outputs, references)


def _gaps(outputs: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> list[Gap]:
    """The gap of each output. A further one with another shape is a workspace, and has none."""
    pairs = enumerate(zip(outputs, others, strict=False))
    return [gap_between(a, b) if a.shape == b.shape or not position else NO_GAP for position, (a, b) in pairs]
