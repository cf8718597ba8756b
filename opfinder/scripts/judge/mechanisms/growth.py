"""Growth over steps, as under too high a learning rate."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from opfinder.kernels.results import Cause
from opfinder.scripts.judge.findings import Finding, Gravity, site_of
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.log import History, Origin

_USUAL = 2  # up to so many times its early level, a magnitude has not yet begun to grow
_BEFORE_OVERFLOW = 4  # the growth that explains an overflow of the same call
_RUNAWAY = 1e3  # the growth of the loss that explains any NaN
_DIVERGED = 1e6  # the growth of the loss that is a fault without a NaN
_MOST_QUOTED = 4


def growth(origin: Origin, overflows: bool) -> tuple[Cause, History] | None:
    """The cause of a NaN or an infinity that a value grew towards, and that value's history."""
    if overflows and (rise := _rise(origin.magnitudes, _BEFORE_OVERFLOW)):
        return _cause("its result", rise), origin.magnitudes
    if rise := _rise(origin.losses, _RUNAWAY):
        return _cause("the loss", rise), origin.losses
    return None


def divergence(process: ProcessLog) -> Iterator[Finding]:
    """A loss that has run away, although the job ended before anything overflowed."""
    losses, site = process.counts.losses, process.counts.loss_site
    rise = _rise(losses, _DIVERGED)
    # A gradient scaler doubles the loss now and then, so it must still be rising, and fast.
    if site and rise and rise[-1][1] > max(_DIVERGED, 4 * rise[-3][1]):
        text = f"The loss ends at {rise[-1][1]:.3g}, and is still rising."
        said = {"kind": "growth", "charge": "gives a loss that diverges", "text": text, "magnitudes": losses}
        yield Finding(
            site_of(site, process, **said, causes=(_cause("the loss", rise),)), Gravity.WRONG, None, True
        )


def _rise(history: History, factor: float) -> History:
    """The end of a history from its last usual value on, if it then rose by `factor` over several steps."""
    if len(history) < 3:
        return ()
    values = [value for _, value in history]
    usual = (at for at in range(1, len(values)) if values[at] <= _USUAL * statistics.median(values[:at]))
    starts = [max(usual, default=0)]
    half = len(values) // 2
    if statistics.median(values[half:]) >= _USUAL * statistics.median(values[:half]):  # slow and steady
        starts.append(
            max(at for at, value in enumerate(values) if value <= max(_USUAL * values[0], values[0]))
        )
    rises = (history[start:] for start in starts if 0 < factor * values[start] <= values[-1])
    return next((rise for rise in rises if len(rise) >= 3), ())


def _cause(subject: str, rise: History) -> Cause:
    quoted = rise if len(rise) <= _MOST_QUOTED else (*rise[:2], rise[(len(rise) + 1) // 2], rise[-1])
    values = ", ".join(f"{value:.3g} in step {step}" for step, value in quoted)
    return Cause(
        "growth",
        "growth over steps",
        f"Growth: {subject} began to grow in step {rise[1][0]}. It was {values}.",
    )
