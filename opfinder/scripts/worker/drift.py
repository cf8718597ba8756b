"""Follows the difference between two free runs through the calls, and finds the call to blame for it."""

from __future__ import annotations

import heapq
import weakref
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import torch

from opfinder.aten.operator_roles import OperatorRole
from opfinder.scripts.results import Site
from opfinder.scripts.worker.calls import Call, is_inexact
from opfinder.scripts.worker.findings import SeenCall, Suspects, describe
from opfinder.scripts.worker.gaps import epsilon

# A result's relative error matters above both of these. docs/run-scripts.md has the measurements.
_HARMLESS: Final = 1e-3
_HARMLESS_EPSILONS: Final = 16
# The limit is so much lower if one call adds most of the error and another swells it.
_CONCENTRATED: Final = 4
AMPLIFIES: Final = 30  # the gain at which a call is blamed for an error that it only inherits
_SWELLS: Final = 8
_MOST_SOURCES = 128
_SINGLE = epsilon(torch.float32)


@dataclass(eq=False)
class Source:
    """A call that adds error of its own."""

    site: Site
    error: float
    call: Call | None  # with the inputs of the other run; kept only while the call may be blamed
    cast_at: object = None  # for a cast: the Python instruction, which autocast's share with their operator


class Amplifier(NamedTuple):
    """A call that turned a small difference of its inputs into a larger one."""

    site: Site
    before: float
    after: float
    gain: float
    is_choice: bool  # its result is an index or a truth value
    calls: tuple[Call, Call] | None  # with the inputs of each run


class Drift(NamedTuple):
    """How a tensor differs between the runs."""

    size: float  # relative
    epsilon: float  # of the narrowest dtype on its way
    shares: dict[Source, float]  # an estimate of each call's part in the squared error
    amplifier: Amplifier | None


class Step(NamedTuple):
    """What one call did to the difference, for one of its outputs."""

    size: float
    own: float  # on the same inputs
    inherited: float
    other_call: Call | None = None  # with the inputs of the other run


class DriftLedger:
    """Keeps a Drift for each storage. `is_wider` says that the other run has the higher precision."""

    def __init__(self, suspects: Suspects, other: str, is_wider: bool) -> None:
        self._suspects = suspects
        self._other = other
        self._is_wider = is_wider
        self._drifts: weakref.WeakKeyDictionary[object, Drift] = weakref.WeakKeyDictionary()
        self.result_error: float | None = None
        self.module_shares: dict[str | None, float] = {}  # in that error

    def of(self, tensors: Iterable[torch.Tensor]) -> list[Drift]:
        return [drift for tensor in tensors if (drift := self._drifts.get(tensor.untyped_storage()))]

    def forget(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            self._drifts.pop(tensor.untyped_storage(), None)

    def clear(self) -> None:
        self._drifts.clear()

    def record(self, seen: SeenCall, output: torch.Tensor, inputs: Sequence[Drift], step: Step) -> None:
        """Notes an output's drift. `inputs` are those of the tensors that the call read."""
        if not step.size:
            self.forget([output])
            return
        site = seen.site(output)
        own_share = step.own**2 / (step.own**2 + step.inherited**2) if inputs and step.inherited else 1.0
        shares = _inherited_shares(inputs, 1 - own_share)
        is_cast = seen.call.traits.role is OperatorRole.COPIES
        instruction = seen.location.instruction
        if instruction and not is_cast:
            own_share += sum(shares.pop(one) for one in list(shares) if one.cast_at == instruction)
        if own_share:
            kept = step.other_call if own_share > 0.25 else None
            error = max(step.own, step.size * own_share**0.5)
            shares[Source(site, error, kept, instruction if is_cast else None)] = own_share
        narrowest = max([epsilon(output.dtype), *(drift.epsilon for drift in inputs)])
        amplifier = None
        if inputs and step.size > _HARMLESS_EPSILONS * _SINGLE:
            amplifier = _amplifier(seen, site, output, max(inputs, key=lambda drift: drift.size), step)
        self._drifts[output.untyped_storage()] = Drift(step.size, narrowest, shares, amplifier)

    def reaches(self, tensor: torch.Tensor, what: str, *, is_summary: bool = False) -> None:
        """Judges a result. A summary, such as a printed mean, may cancel without harm."""
        for drift in self.of([tensor]):
            is_choice = drift.amplifier is not None and drift.amplifier.is_choice
            if is_summary and not is_choice:
                continue
            # In a narrow dtype, a few of a classifier's close calls always go the other way.
            if not is_inexact(tensor) and drift.epsilon > _SINGLE:
                drift = drift._replace(size=drift.size**2)
            if drift.size > (self.result_error or 0):
                self.result_error = drift.size
                self.module_shares = defaultdict(float)
                for source, share in drift.shares.items():
                    self.module_shares[source.site.module] += share
            self._blame(drift, f"{what} differs from {self._other} by {drift.size:.1e} of its size")

    def _blame(self, drift: Drift, outcome: str) -> None:
        source, share = max(drift.shares.items(), key=lambda item: item[1])
        amplifier, is_narrow = drift.amplifier, drift.epsilon > _SINGLE
        limit = harmless_error(drift.epsilon)
        if is_narrow and share > 0.5 and amplifier and amplifier.gain >= _SWELLS:
            limit /= _CONCENTRATED
        if drift.size <= limit:
            return
        loses_precision = self._is_wider and is_narrow
        if amplifier and amplifier.gain >= AMPLIFIES and (amplifier.is_choice or not loses_precision):
            text = (
                f"Its inputs differ by only {amplifier.before:.1e}, mostly from {describe(source.site)}, and "
                f"its result by {amplifier.after:.1e}. It is sensitive, not wrong. In the end {outcome}."
            )
            site = replace(amplifier.site, kind="amplified", text=text, error=amplifier.after)
            self._suspects.add(site, True, *(amplifier.calls or ()))
            return
        text = f"It adds an error of {source.error:.1e}"
        if amplifier and amplifier.gain >= _SWELLS:
            text += f", which {describe(amplifier.site)} makes {amplifier.gain:,.0f} times larger"
        text += f". In the end {outcome}, of which about {share:.0%} starts here (an estimate)."
        site = replace(
            source.site, kind="precision" if self._is_wider else "own", text=text, error=source.error
        )
        # Small errors that merely add up over many calls have no culprit, unless the dtype is too narrow.
        self._suspects.add(site, loses_precision or source.error > limit, source.call)


def harmless_error(narrowest_epsilon: float) -> float:
    """The relative error up to which a result counts as healthy."""
    return max(_HARMLESS, _HARMLESS_EPSILONS * narrowest_epsilon)


def _inherited_shares(inputs: Sequence[Drift], total: float) -> dict[Source, float]:
    """Divides `total` among the sources of the inputs, as if their errors were independent."""
    shares: dict[Source, float] = {}
    variance = sum(drift.size**2 for drift in inputs)
    for drift in inputs if total and variance else ():
        weight = total * drift.size**2 / variance
        for source, share in drift.shares.items():
            shares[source] = shares.get(source, 0.0) + weight * share
    if len(shares) > 2 * _MOST_SOURCES:
        return dict(heapq.nlargest(_MOST_SOURCES, shares.items(), key=lambda item: item[1]))
    return shares


def _amplifier(
    seen: SeenCall, site: Site, output: torch.Tensor, worst: Drift, step: Step
) -> Amplifier | None:
    """The call with the highest gain on the way here."""
    gain = step.inherited / max(worst.size, _SINGLE)
    if gain <= max(2, worst.amplifier.gain if worst.amplifier else 0):
        return worst.amplifier
    calls = None
    if gain >= AMPLIFIES and seen.before and step.other_call:
        calls = (seen.before.with_tensors(torch.clone), step.other_call.with_tensors(torch.clone))
    return Amplifier(site, worst.size, step.inherited, gain, not is_inexact(output), calls)
