"""Takes each selected call through the replays, within the memory budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.observe.tensors import is_inexact
from opfinder.scripts.replay.budget import Budget, bytes_of
from opfinder.scripts.replay.comparing import Comparer
from opfinder.scripts.replay.excerpts import Excerpts
from opfinder.scripts.replay.following import ReferenceRun
from opfinder.scripts.replay.purity import may_run_again
from opfinder.scripts.replay.recorder import Recorder, SeenCall
from opfinder.scripts.replay.replaying import elements_to_widen
from opfinder.scripts.replay.sampling import sample_of
from opfinder.scripts.replay.twins import Twin
from opfinder.scripts.replay.updates import UpdateTracker
from opfinder.scripts.replay.wrapping import WrapTracker
from opfinder.scripts.results import DRAWS

_SAMPLED = 2**14  # elements of a large call whose drift is not followed
_WIDE_BYTES = 8


class Prepared(NamedTuple):
    """A call on its inputs as they were before it ran. For a sample, `pick` cuts an output to match."""

    call: Call
    pick: Callable[[torch.Tensor], torch.Tensor] | None = None


class Checks:
    """All that is measured by running a call again."""

    def __init__(
        self,
        twin: Twin | None,
        recorder: Recorder,
        budget: Budget,
        excerpts: Excerpts,
        name_of: Callable[[torch.Tensor], str | None],
    ) -> None:
        self.twin = twin
        self.reference_run = ReferenceRun(twin, recorder, budget, excerpts)
        self.updates = UpdateTracker(name_of)
        self.wraps = WrapTracker(recorder)
        self._recorder = recorder
        self._comparer = Comparer(twin, recorder)

    def prepare(self, call: Call, stamp: Stamp) -> Prepared | None:
        """Keeps what a replay needs of a call that is about to run. None if it must not be run again."""
        if call.traits.base.startswith("_amp_"):  # a gradient scaler's bookkeeping, by powers of two
            return None
        if call.draws:
            self._recorder.skip(DRAWS)
            return None
        if not may_run_again(call, self._recorder.request.options.pure):
            advice = f"it may have side effects; if not, add --pure {call.traits.schema.name.packet}"
            self._recorder.skip(f"{call.name} was not run again, since {advice}", is_gap=bool(self.twin))
            return None
        self.updates.before(call, stamp)
        if not self._follows(stamp) and (sample := sample_of(call, _SAMPLED)):
            return Prepared(*sample)
        if call.written:
            self.reference_run.make_room(bytes_of(call.written), call.written[0].device)
        return Prepared(call.isolated())

    def check(self, seen: SeenCall, prepared: Prepared) -> float | None:
        """Replays a call that has run.

        Returns its own relative error against float64, if that was measured.
        """
        self.updates.after(seen.call)
        call, pick = prepared
        checked = SeenCall(call, call, list(map(pick, seen.outputs)), seen.stamp) if pick else seen
        self.reference_run.make_room(self._bytes_needed(checked), seen.outputs[0].device)
        replays = self._comparer.compare(checked)
        self.wraps.check(checked)
        drift = 0.0
        if self._follows(seen.stamp):
            drift = self.reference_run.follow(seen, replays)
        else:
            self.reference_run.restart(seen.call.written)
        pairs = zip(seen.outputs, replays.reference_gaps, strict=False)
        own = max((gap.relative for output, gap in pairs if is_inexact(output)), default=None)
        self._recorder.add_errors(seen.stamp, own or 0.0, drift if seen.stamp.phase == "forward" else 0.0)
        return own

    def out_of_sight(self, what: str, outputs: Sequence[torch.Tensor]) -> None:
        """Counts a call whose inside was not seen, such as a fused kernel, and which cannot be replayed."""
        self.reference_run.restart(outputs)
        self._recorder.skip(f"{what} was checked only for NaN and infinities", is_gap=bool(self.twin))

    def _follows(self, stamp: Stamp) -> bool:
        return stamp.phase == "forward" or (stamp.phase == "backward" and self.twin is not None)

    def _bytes_needed(self, seen: SeenCall) -> int:
        """An estimate: wide copies of the inputs, and of the outputs for each run."""
        if (
            seen.call.traits.only_moves
            and not self.twin
            and not self.reference_run.has_drift(seen.call.tensors)
        ):
            return 0
        runs = 3 if self.twin else 2
        return _WIDE_BYTES * (elements_to_widen(seen.call) + runs * sum(one.numel() for one in seen.outputs))
