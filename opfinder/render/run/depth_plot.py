"""Lays out the plot of a script's error against depth, with a point for each module."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from opfinder.render.run.plots import GridLine, PlotLabel, decades
from opfinder.render.run.script_wording import module_name
from opfinder.scripts.results import Layer, ScriptRun

_WIDTH, _HEIGHT = 900, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 150, 880, 14, 210
_MOST_NAMES = 24
_LONGEST_NAME = 28


class Point(NamedTuple):
    """A module's error, with the text that shows on hovering."""

    x: float
    y: float
    text: str
    is_culprit: bool


@dataclass(frozen=True, kw_only=True)
class DepthPlot:
    """The shapes of the plot, in SVG's coordinates."""

    grid: list[GridLine]
    ticks: list[PlotLabel]
    names: list[PlotLabel]  # drawn slanted
    own: list[Point]
    total: list[Point]
    width: int = _WIDTH
    height: int = _HEIGHT


class Frame:
    """The axes: so many columns, and the decades that hold some logarithms."""

    below = _BOTTOM + 12  # where a column's name stands

    def __init__(self, logs: list[float], columns: int) -> None:
        self._decades = decades(logs)
        self._columns = columns

    def across(self, column: int) -> float:
        """A column's x."""
        return _LEFT + (_RIGHT - _LEFT) * (column + 0.5) / self._columns

    def up(self, log: float) -> float:
        """The y of a value with this logarithm."""
        lowest, highest = self._decades[0], self._decades[-1]
        return _BOTTOM - (_BOTTOM - _TOP) * (log - lowest) / (highest - lowest)

    def grid(self) -> list[GridLine]:
        """A line for each decade."""
        return [GridLine(_LEFT, _RIGHT, self.up(decade)) for decade in self._decades]

    def ticks(self) -> list[PlotLabel]:
        """A label for each decade."""
        return [PlotLabel(_LEFT - 24, self.up(decade) + 4, f"1e{decade}") for decade in self._decades]


def depth_plot(run: ScriptRun) -> DepthPlot | None:
    """None if no module has an error. The vertical axis is logarithmic."""
    layers = [layer for layer in run.layers if layer.module is not None] or list(run.layers)
    logs = [math.log10(error) for layer in layers for error in (layer.own_error, layer.error) if error]
    if not logs:
        return None
    frame = Frame(logs, len(layers))

    def points(error_of: Callable[[Layer], float]) -> list[Point]:
        return [
            Point(
                frame.across(position),
                frame.up(math.log10(error_of(layer))),
                f"{module_name(layer)}: {error_of(layer):.1e}",
                run.culprit is not None and layer.module == run.culprit.module,
            )
            for position, layer in enumerate(layers)
            if error_of(layer)
        ]

    named = list(enumerate(layers))[:: math.ceil(len(layers) / _MOST_NAMES)]
    return DepthPlot(
        grid=frame.grid(),
        ticks=frame.ticks(),
        names=[
            PlotLabel(frame.across(position), frame.below, _short_name(layer)) for position, layer in named
        ],
        own=points(lambda layer: layer.own_error),
        total=points(lambda layer: layer.error),
    )


def _short_name(layer: Layer) -> str:
    name = layer.module or module_name(layer)
    return name if len(name) <= _LONGEST_NAME else "\N{HORIZONTAL ELLIPSIS}" + name[1 - _LONGEST_NAME :]
