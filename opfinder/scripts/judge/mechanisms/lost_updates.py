"""Updates that round away: they are less than half the distance between two 16-bit numbers."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.kernels.results import Cause
from opfinder.scripts.judge.findings import Finding, Gravity, site_of
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.log import Updates
from opfinder.scripts.results import Remedy

_DUE = 0.25  # the share of one weight that is frozen, though its updates add up to a step of its dtype
_FROZEN = 0.8  # the share of all weights that is frozen, whatever their updates add up to
_FEWEST_STEPS = 5
_FEWEST_ELEMENTS = 8


def lost_updates(process: ProcessLog) -> Iterator[Finding]:
    """The optimizer's call, if weights that should have moved never did."""
    latest = {record.name: record for record in process.all(Updates)}
    weights = [one for one in latest.values() if one.steps >= _FEWEST_STEPS and one.size >= _FEWEST_ELEMENTS]
    if not weights:
        return
    size, frozen = sum(one.size for one in weights), sum(one.frozen for one in weights)
    idle = sum(one.frozen_in_master for one in weights)  # such as the rows of tokens that never came
    worst = max(weights, key=lambda one: (one.due / one.size, (one.frozen - one.frozen_in_master) / one.size))
    if worst.due < _DUE * worst.size and frozen - idle <= _FROZEN * (size - idle):
        return
    dtype, share = worst.site.dtype, worst.frozen / worst.size
    text = (
        f"In {worst.steps:,} steps, {share:.0%} of the weights in {worst.name} never moved, and "
        f"{frozen / size:.0%} of the {size:,} that were sampled from all {dtype} parameters."
    )
    cause = (
        f"Lost updates in {dtype}: a typical update of such a weight is {worst.update:.1e}, and the next "
        f"{dtype} number is {worst.spacing:.1e} away, so the update rounds away."
    )
    remedy = Remedy(
        "keep float32 master weights",
        f"{share:.0%} of {worst.name} never moved",
        f"{worst.frozen_in_master / worst.size:.0%}, with the same updates",
    )
    site = site_of(
        worst.site,
        process,
        kind="precision",
        charge="makes updates that round away",
        text=text,
        causes=(Cause("lost-update", "a lost update", cause),),
        remedy=remedy,
    )
    yield Finding(site, Gravity.WRONG, is_arithmetic=True)
