"""Remembers how large each call's result and the loss have been over the steps, in bounded memory."""

from __future__ import annotations

from opfinder.runtime.worker.observe.places import Stamp
from opfinder.scripts.log import History

_LONGEST = 48  # points of one history; the older half is then thinned
_MOST_SITES = 20_000

_Points = list[tuple[int, float]]


class Magnitudes:
    """The largest magnitude in each step, for each forward call and for the loss."""

    def __init__(self) -> None:
        self.loss_stamp: Stamp | None = None
        self._by_site: dict[object, _Points] = {}
        self._losses: _Points = []

    def add(self, stamp: Stamp, magnitude: float) -> None:
        """Notes the magnitude of a call's finite result."""
        points = self._by_site.get((stamp.op, stamp.place))
        if points is not None:
            _add(points, stamp.step, magnitude)
        elif len(self._by_site) < _MOST_SITES:
            self._by_site[stamp.op, stamp.place] = [(stamp.step, magnitude)]

    def add_loss(self, stamp: Stamp, loss: float) -> None:
        """Notes a finite loss, and the call that made it."""
        self.loss_stamp = stamp
        _add(self._losses, stamp.step, loss)

    def of(self, stamp: Stamp) -> History:
        """The history of a call's site."""
        return tuple(self._by_site.get((stamp.op, stamp.place), ()))

    @property
    def losses(self) -> History:
        """The history of the loss."""
        return tuple(self._losses)


def _add(points: _Points, step: int, value: float) -> None:
    if points and points[-1][0] == step:
        if value > points[-1][1]:
            points[-1] = step, value
        return
    if len(points) >= _LONGEST:
        points[: _LONGEST // 2] = points[: _LONGEST // 2 : 2]
    points.append((step, value))
