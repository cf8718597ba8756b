"""Carries the difference between two runs through their calls, and estimates each call's share in it.

A replay uses it for the reference run, and a judge for a saved run. It sees sizes, and no tensors.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opfinder.runtime.places import CallSite
from opfinder.scripts.limits import SINGLE, SUSPECT
from opfinder.scripts.log import Amplifier, Drifted

_MOST_SOURCES = 128


@dataclass(eq=False)
class ErrorSource:
    """A call that adds error of its own."""

    site: CallSite
    error: float
    cast_at: object = None  # for a cast: the Python instruction, which autocast's share with their operator
    wider_error: float | None = None
    without_tf32: float | None = None
    inputs: Any = None  # whatever the owner keeps, in case the call is blamed


class Drift(NamedTuple):
    """How a tensor differs between the runs."""

    size: float  # relative
    epsilon: float  # of the narrowest dtype on its way
    shares: dict[ErrorSource, float]  # an estimate of each call's part in the squared error
    amplifier: Amplifier | None = None
    amplifier_inputs: Any = None
    out_of_range: Any = None  # what the owner keeps of a call on its way that overflowed or underflowed

    @property
    def main_source(self) -> ErrorSource:
        """The call with the largest share."""
        return max(self.shares, key=self.shares.__getitem__)

    def module_shares(self) -> dict[str | None, float]:
        """The shares, added up by module."""
        shares: dict[str | None, float] = defaultdict(float)
        for source, share in self.shares.items():
            shares[source.site.module] += share
        return shares

    def as_result(self, *, is_exact: bool, is_summary: bool) -> Drift | None:
        """The drift that counts for a result. A summary, such as a printed mean, may cancel without harm."""
        if is_summary and not (self.amplifier and self.amplifier.is_choice):
            return None
        # In a narrow dtype, a few of a classifier's close calls always go the other way.
        return self._replace(size=self.size**2) if is_exact and self.epsilon > SINGLE else self

    def record(self, what: str, other: str, *, is_wider: bool, is_gradient: bool = False) -> Drifted:
        """The record that says that this drift has reached a result."""
        source = self.main_source
        return Drifted(
            what=what,
            other=other,
            is_wider=is_wider,
            is_gradient=is_gradient,
            size=self.size,
            epsilon=self.epsilon,
            source=source.site,
            error=source.error,
            share=self.shares[source],
            wider_error=source.wider_error,
            without_tf32=source.without_tf32,
            amplifier=self.amplifier,
        )


class Change(NamedTuple):
    """What one call did to the difference, for one of its outputs."""

    size: float
    own: float  # on the same inputs
    inherited: float
    epsilon: float  # of the output's dtype
    is_choice: bool  # the output is an index or a truth value


def carried(
    inputs: Sequence[Drift], source: ErrorSource, change: Change, instruction: object = None
) -> Drift:
    """The drift of a call's output. `source` stands for the call, and gets the error that it adds."""
    own_share = change.own**2 / (change.own**2 + change.inherited**2) if inputs and change.inherited else 1.0
    shares = _inherited_shares(inputs, 1 - own_share)
    if instruction and not source.cast_at:
        own_share += sum(shares.pop(one) for one in list(shares) if one.cast_at == instruction)
    if own_share or not shares:
        source.error = max(change.own, change.size * own_share**0.5)
        shares[source] = own_share
    drift = Drift(change.size, max([change.epsilon, *(one.epsilon for one in inputs)]), shares)
    if not inputs or change.size <= SUSPECT * SINGLE:
        return drift
    worst = max(inputs, key=lambda one: one.size)
    if change.size > SUSPECT * change.epsilon:  # else a call has absorbed what was out of range
        drift = drift._replace(out_of_range=worst.out_of_range)
    gain = change.inherited / max(worst.size, SINGLE)
    if gain <= max(2, worst.amplifier.gain if worst.amplifier else 0):
        return drift._replace(amplifier=worst.amplifier, amplifier_inputs=worst.amplifier_inputs)
    amplifier = Amplifier(
        site=source.site, before=worst.size, after=change.inherited, gain=gain, is_choice=change.is_choice
    )
    return drift._replace(amplifier=amplifier)


def _inherited_shares(inputs: Sequence[Drift], total: float) -> dict[ErrorSource, float]:
    """Divides `total` among the sources of the inputs, as if their errors were independent."""
    shares: dict[ErrorSource, float] = {}
    variance = sum(drift.size**2 for drift in inputs)
    for drift in inputs if total and variance else ():
        weight = total * drift.size**2 / variance
        for source, share in drift.shares.items():
            shares[source] = shares.get(source, 0.0) + weight * share
    if len(shares) > 2 * _MOST_SOURCES:
        return dict(heapq.nlargest(_MOST_SOURCES, shares.items(), key=lambda item: item[1]))
    return shares
