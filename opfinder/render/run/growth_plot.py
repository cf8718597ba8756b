"""Lays out the plot of a magnitude over the steps, for a culprit whose cause is growth."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opfinder.render.run.depth_plot import DepthPlot, Frame, Point
from opfinder.render.run.plots import PlotLabel

_MOST_STEP_LABELS = 12
_HEIGHT = 240


def growth_plot(magnitudes: Sequence[tuple[int, float]]) -> DepthPlot | None:
    """None if there is nothing to draw. The vertical axis is logarithmic, and the last point is marked."""
    points = [(step, value) for step, value in magnitudes if value > 0]
    if len(points) < 2:
        return None
    first, last = points[0][0], points[-1][0]
    frame = Frame([math.log10(value) for _, value in points], last - first + 1)
    labelled = range(first, last + 1, math.ceil((last - first + 1) / _MOST_STEP_LABELS))
    return DepthPlot(
        grid=frame.grid(),
        ticks=frame.ticks()
        + [PlotLabel(frame.across(step - first), frame.below + 6, f"step {step}") for step in labelled],
        names=[],
        own=[],
        total=[
            Point(
                frame.across(step - first),
                frame.up(math.log10(value)),
                f"step {step}: {value:.3g}",
                step == last,
            )
            for step, value in points
        ],
        height=_HEIGHT,
    )
