"""Carries a reference run along with the job, and logs how far the job's results drift from it.

The reference run is the other target's, computed from its own earlier values. With one target it is in
float64, covers the forward pass, and starts afresh wherever the error is negligible.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from opfinder.aten.operator_roles import OperatorRole
from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.tensors import fills_storage, is_inexact
from opfinder.scripts.drift import Change, Drift, ErrorSource, carried
from opfinder.scripts.limits import AMPLIFIES, CONCENTRATED, NEGLIGIBLE_GRADIENT, SUSPECT, harmless_error
from opfinder.scripts.log import Drifted
from opfinder.scripts.replay.accuracy import FLOAT64
from opfinder.scripts.replay.budget import Budget, bytes_of
from opfinder.scripts.replay.comparing import Replays
from opfinder.scripts.replay.excerpts import Excerpt, Excerpts
from opfinder.scripts.replay.gaps import NO_GAP, Gap, epsilon, gap_between
from opfinder.scripts.replay.mirrors import Mirrors
from opfinder.scripts.replay.recorder import Recorder, SeenCall, UncheckedError
from opfinder.scripts.replay.studies import study_of_amplifier, study_of_range
from opfinder.scripts.replay.twins import Twin

_WORTH_FOLLOWING = 1e-4  # with one target, a smaller error is followed only through elementwise calls
# These cannot make a small relative error of their inputs large.
_TAME = re.compile(r"(?:relu|gelu|silu|tanh|sigmoid|mul|div|neg|abs|r?sqrt|reciprocal|clone)_?")
_JUMP = 4  # a gain above which the inputs' reference values are checked
_STALE = 100  # reference values that are so much further off than was noted have missed a write
_KEPT_WITH_ONE_TARGET = 2**27  # bytes of reference values, beside the newest few
_NEWEST_FEW = 4
_SMALL_INPUTS = 2**18  # bytes that are kept of any call, in case it is blamed
_TF32_EPSILON = 2.0**-10


class _Amplified(NamedTuple):
    """What is kept of a call that may be blamed for amplifying."""

    calls: tuple[Call, Call] | None  # with the inputs of each run
    excerpt: Excerpt | None


class _Gradient(NamedTuple):
    name: str
    drift: Drift
    norm: float


class ReferenceRun:
    """The values of the reference run, for the tensors of the job that differ from it."""

    def __init__(self, twin: Twin | None, recorder: Recorder, budget: Budget, excerpts: Excerpts) -> None:
        self._twin = twin
        self._recorder = recorder
        self._budget = budget
        self._excerpts = excerpts
        self._mirrors = Mirrors(budget)
        self._replayer = twin.replayer if twin else FLOAT64
        self._gradients: list[_Gradient] = []

    def restart(self, tensors: Sequence[torch.Tensor]) -> None:
        """Lets the reference run go on from the job's own values of these tensors."""
        self._mirrors.forget(tensors)

    def end_step(self) -> None:
        """Over many steps any two runs part, so each step starts from the same values."""
        self._mirrors.clear()

    def make_room(self, needed: int, device: torch.device) -> None:
        """Forgets the oldest values if a replay needs their memory.

        Raises UncheckedError if that is too little.
        """
        limit = self._budget.room(device) + self._budget.held
        if not self._twin:
            self._mirrors.shrink(_KEPT_WITH_ONE_TARGET, _NEWEST_FEW)
        if needed <= limit and self._mirrors.shrink(limit - needed) and self._twin:
            self._recorder.remark(
                "gap", f"the run on {self._twin.name} did not fit its memory; raise --memory"
            )
        self._budget.check(needed, device)

    def follow(self, seen: SeenCall, replays: Replays) -> float:
        """Takes the reference run through a call, and returns the drift of its first output."""
        same, own_gaps = replays.twin_outputs, replays.twin_gaps
        if not self._twin:
            same, own_gaps = replays.reference.outputs if replays.reference else [], replays.reference_gaps
        inputs = self._mirrors.drifts(seen.call.reads)
        if not self._twin and not _is_worth_following(seen, inputs):
            inputs = []
        other_call = self._mirrored(seen) if inputs else seen.before
        assert other_call
        try:
            values = self._replayer.replay(other_call) if inputs else same
        except UncheckedError as error:
            self._recorder.skip(
                f"{seen.call.name} {error}", is_gap=bool(self._twin) or "memory" in str(error)
            )
            values, inputs = same, []
        gaps = list(map(gap_between, seen.outputs, values)) if inputs else own_gaps
        if inputs and self._missed_a_write(seen, gaps):
            values, gaps, inputs = same, own_gaps, []
        self.restart([output for output in seen.outputs[len(values) :] if fills_storage(output)])
        for position, (output, value, gap) in enumerate(zip(seen.outputs, values, gaps, strict=False)):
            own = own_gaps[position] if position < len(same) else NO_GAP
            size, own_size = _size(gap, output), _size(own, output)
            if position and value.shape != output.shape:  # a workspace
                continue
            if size and (self._twin or is_inexact(output)):
                inherited = max(size**2 - own_size**2, 0.0) ** 0.5 if inputs else 0.0
                rounding = _TF32_EPSILON if replays.without_tf32 and not self._twin else epsilon(output.dtype)
                change = Change(size, own_size, inherited, rounding, not is_inexact(output))
                drift = self._drift(seen, replays, position, inputs, change, other_call)
                value = _uncopied(seen.call, value) if not inputs else value
                self._store(output, value, self._with_range(seen, drift, own, position))
            elif fills_storage(output):
                self.restart([output])
            else:  # the rest of the storage may still differ
                for drift in self._mirrors.drifts([output]):
                    self._mirrors.store(output, value, drift)
        return max((gap.relative for gap in gaps[:1]), default=0.0)

    def reaches(self, tensor: torch.Tensor, what: str, *, is_summary: bool = False) -> None:
        """Logs the drift of a result."""
        for drift in self._mirrors.drifts([tensor]):
            if counted := drift.as_result(is_exact=not is_inexact(tensor), is_summary=is_summary):
                self._log(counted, what, is_gradient=False)

    def take_gradient(self, tensors: Sequence[torch.Tensor], name: str) -> None:
        """Notes the drift of a weight's gradient as it arrives, and frees its reference values."""
        for tensor in tensors:
            for drift in self._mirrors.drifts([tensor]):
                self._gradients.append(_Gradient(name, drift, float(self._mirrors.view(tensor).norm())))
        self.restart(tensors)

    def has_drift(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether any of these tensors differs in the reference run."""
        return bool(self._mirrors.drifts(tensors))

    def end_backward(self) -> None:
        """Logs the drift of the gradient that differs most."""
        gradients, self._gradients = [one for one in self._gradients if 0 < one.norm < torch.inf], []
        if gradients:
            least = NEGLIGIBLE_GRADIENT * max(one.norm for one in gradients)
            sizes = [one.drift.size * min(one.norm / least, 1.0) for one in gradients]
            name, drift, _ = gradients[sizes.index(max(sizes))]
            self._log(drift._replace(size=max(sizes)), f"the gradient of {name}", is_gradient=True)

    def _drift(
        self,
        seen: SeenCall,
        replays: Replays,
        position: int,
        inputs: list[Drift],
        change: Change,
        other: Call,
    ) -> Drift:
        assert seen.before
        is_cast = seen.call.traits.role is OperatorRole.COPIES
        source = ErrorSource(
            seen.stamp.site_of(seen.outputs[position]), 0.0, is_cast and seen.stamp.instruction
        )
        source.without_tf32 = replays.without_tf32 and replays.without_tf32.relative
        drift = carried(inputs, source, change, seen.stamp.instruction)
        size = bytes_of(other.tensors)
        fits = size <= self._budget.room(seen.outputs[0].device) // 4
        is_notable = change.own > SUSPECT * change.epsilon and fits
        if self._twin and drift.shares.get(source, 0) > 0.25 and (size <= _SMALL_INPUTS or is_notable):
            source.inputs = other.with_tensors(torch.clone)
        amplifier = drift.amplifier
        if not amplifier or amplifier.site is not source.site or amplifier.gain < AMPLIFIES or not fits:
            return drift
        if amplifier.after < harmless_error(0) / SUSPECT:  # too small to be worth copies
            return drift
        calls = (
            (seen.before.with_tensors(torch.clone), other.with_tensors(torch.clone)) if self._twin else None
        )
        excerpt = None if change.is_choice else self._excerpts.around(seen)
        return drift._replace(amplifier_inputs=_Amplified(calls, excerpt))

    def _with_range(self, seen: SeenCall, drift: Drift, own: Gap, position: int) -> Drift:
        """Marks a drift that starts with a result that is too large or too small for its dtype."""
        output = seen.outputs[position]
        if (
            position
            or drift.out_of_range
            or not is_inexact(output)
            or (self._twin and not self._twin.is_wider)
        ):
            return drift
        underflows = (
            own.relative > SUSPECT * epsilon(output.dtype) and own.scale < torch.finfo(output.dtype).tiny
        )
        return (
            drift._replace(out_of_range=self._excerpts.around(seen)) if own.nonfinite or underflows else drift
        )

    def _store(self, output: torch.Tensor, values: torch.Tensor, drift: Drift) -> None:
        if values.shape != output.shape:
            self._log(drift, "the shape of a tensor", is_gradient=False)
            self.restart([output])
        elif output.device.type == "mps" and values.dtype in (torch.float64, torch.complex128):
            self._mirrors.store(output, values, drift)  # it stays on the CPU
        else:
            self._mirrors.store(output, values.to(output.device), drift)

    def _log(self, drift: Drift, what: str, *, is_gradient: bool) -> None:
        recorder, twin = self._recorder, self._twin
        if is_gradient:
            recorder.gradient_error = max(recorder.gradient_error or 0.0, drift.size)
        elif drift.size > (recorder.result_error or 0):
            recorder.result_error, recorder.module_shares = drift.size, drift.module_shares()
        source, amplifier = drift.main_source, drift.amplifier
        key = (source.site.identity, amplifier and amplifier.site.identity, is_gradient)
        if drift.size * CONCENTRATED <= harmless_error(drift.epsilon, is_gradient):
            return
        if not recorder.is_new(Drifted, key, drift.size):
            return
        is_wider = not twin or twin.is_wider
        record = drift.record(
            what, twin.name if twin else "float64", is_wider=is_wider, is_gradient=is_gradient
        )
        if drift.out_of_range:
            record = replace(record, out_of_range=study_of_range(drift.out_of_range))
            recorder.keep_inputs(drift.out_of_range.stamp.number, drift.out_of_range.call)
        if amplifier and (kept := drift.amplifier_inputs):
            study = kept.excerpt and study_of_amplifier(kept.excerpt)
            record = replace(record, amplifier=replace(amplifier, study=study))
            recorder.keep_inputs(amplifier.site.call, *(kept.calls or [kept.excerpt and kept.excerpt.call]))
        if source.inputs and twin and twin.is_wider:
            [wide, *_], [exact, *_] = twin.replayer.replay(source.inputs), FLOAT64.replay(source.inputs)
            record = replace(record, wider_error=gap_between(wide, exact).relative)
        recorder.keep_inputs(source.site.call, source.inputs)
        recorder.append(record)

    def _mirrored(self, seen: SeenCall) -> Call:
        """The call with the inputs that it has in the reference run."""
        assert seen.before
        olds = {id(now): old for now, old in zip(seen.call.tensors, seen.before.tensors, strict=True)}

        def mirrored(tensor: torch.Tensor) -> torch.Tensor:
            mirror = self._mirrors.view(tensor)
            return olds[id(tensor)] if mirror is tensor else mirror

        return seen.call.with_tensors(mirrored)

    def _missed_a_write(self, seen: SeenCall, gaps: Sequence[Gap]) -> bool:
        """Whether a jump of the error comes from values that are out of date, as after a write by NumPy."""
        assert seen.before
        largest = max((gap.relative for gap in gaps), default=0.0)
        for tensor, old in zip(seen.call.reads, seen.before.reads, strict=True):
            for drift in self._mirrors.drifts([tensor]):
                is_jump = largest > max(_JUMP * drift.size, _WORTH_FOLLOWING)
                if is_jump and gap_between(old, self._mirrors.view(tensor)).relative > _STALE * drift.size:
                    self.restart([tensor])
                    return True
        return False


def _uncopied(call: Call, value: torch.Tensor) -> torch.Tensor:
    """The weight itself for a cast of it that the reference run leaves out, so that no copy is kept."""
    weight = call.args[0] if call.name == "aten::_to_copy" else None
    is_same = isinstance(weight, torch.nn.Parameter) and (weight.dtype, weight.device) == (
        value.dtype,
        value.device,
    )
    return weight if is_same and weight is not None else value


def _size(gap: Gap, output: torch.Tensor) -> float:
    """A gap as one number, in which an element that is finite on one side only counts as wholly wrong."""
    return max(gap.relative, (gap.nonfinite / output.numel()) ** 0.5) if gap.nonfinite else gap.relative


def _is_worth_following(seen: SeenCall, inputs: Sequence[Drift]) -> bool:
    # Choices flip between float32 and float64 in healthy code, which one target must not be blamed for.
    if not any(map(is_inexact, seen.outputs)):
        return False
    may_amplify = seen.call.traits.is_pointwise and not _TAME.fullmatch(seen.call.traits.base)
    return may_amplify or any(drift.size > _WORTH_FOLLOWING for drift in inputs)
