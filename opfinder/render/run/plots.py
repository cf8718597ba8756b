"""Lays out the plots of the HTML report. Its template draws them as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opfinder.kernels.results import ULP_BINS, Finding
from opfinder.render.run.wording import has_ulps

_WIDTH, _HEIGHT = 420, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 404, 22, 178
_HISTOGRAM_LEFT = 8  # it needs no room for ticks
_BELOW_AXIS = _BOTTOM + 15
_BAR_GAP = 10
_MOST_TICKS = 5


class PlotLabel(NamedTuple):
    """A text, and the point at which it stands."""

    x: float
    y: float
    text: str


class GridLine(NamedTuple):
    """A horizontal line."""

    left: float
    right: float
    y: float


class Bar(NamedTuple):
    """A bar of a histogram, by its top left corner."""

    x: float
    y: float
    width: float
    height: float


@dataclass
class Plot:
    """The shapes of one plot, in SVG's coordinates."""

    title: str
    labels: list[PlotLabel]
    grid: list[GridLine] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    dots: list[tuple[float, float]] = field(default_factory=list)
    width: int = _WIDTH
    height: int = _HEIGHT


def plots_of(finding: Finding) -> list[Plot]:
    """The plots for which a finding has at least two values."""
    plots = []
    if has_ulps(finding.worst) and sum(finding.worst.histogram) >= 2:
        plots.append(_histogram(finding.worst.histogram))
    if len(finding.points) >= 2:
        plots.append(_scatter(finding.points))
    return plots


def _histogram(counts: Sequence[int]) -> Plot:
    plot = _empty_plot("Differing elements by distance", x_title="ULP")
    plot.grid.append(GridLine(_HISTOGRAM_LEFT, _RIGHT, _BOTTOM))
    step = (_RIGHT - _HISTOGRAM_LEFT) / len(counts)
    for position, (name, count) in enumerate(zip(ULP_BINS, counts, strict=True)):
        left = _HISTOGRAM_LEFT + step * position
        plot.labels.append(PlotLabel(left + step / 2, _BELOW_AXIS, name))
        if count:
            height = max((_BOTTOM - _TOP) * count / max(counts), 1)
            plot.bars.append(Bar(left + _BAR_GAP / 2, _BOTTOM - height, step - _BAR_GAP, height))
            plot.labels.append(PlotLabel(left + step / 2, _BOTTOM - height - 5, f"{count:,}"))
    return plot


def _scatter(points: Sequence[tuple[float, float]]) -> Plot:
    """Both axes are logarithmic."""
    xs = [math.log10(magnitude) for magnitude, _ in points]
    ys = [math.log10(error) for _, error in points]
    x_ticks, y_ticks = decades(xs), decades(ys)

    def across(value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (value - x_ticks[0]) / (x_ticks[-1] - x_ticks[0])

    def up(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])

    plot = _empty_plot("Absolute error by size of the result", x_title="size of the result")
    plot.labels += [PlotLabel(across(tick), _BELOW_AXIS, f"1e{tick}") for tick in x_ticks]
    plot.labels += [PlotLabel(_LEFT - 24, up(tick) + 4, f"1e{tick}") for tick in y_ticks]
    plot.grid += [GridLine(_LEFT, _RIGHT, up(tick)) for tick in y_ticks]
    plot.dots += [(across(x), up(y)) for x, y in zip(xs, ys, strict=True)]
    return plot


def _empty_plot(title: str, x_title: str) -> Plot:
    return Plot(title, [PlotLabel((_LEFT + _RIGHT) / 2, _HEIGHT - 8, x_title)])


def decades(logs: Sequence[float]) -> range:
    """Evenly spaced powers of ten that span the values."""
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1
    step = math.ceil((high - low) / _MOST_TICKS)
    return range(low, high + step, step)
