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


def depth_plot(run: ScriptRun) -> DepthPlot | None:
    """None if no module has an error. The vertical axis is logarithmic."""
    layers = [layer for layer in run.layers if layer.module is not None] or list(run.layers)
    logs = [math.log10(error) for layer in layers for error in (layer.own_error, layer.error) if error]
    if not logs:
        return None
    ticks = decades(logs)

    def across(position: int) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (position + 0.5) / len(layers)

    def up(log: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (log - ticks[0]) / (ticks[-1] - ticks[0])

    def points(error_of: Callable[[Layer], float]) -> list[Point]:
        return [
            Point(
                across(position),
                up(math.log10(error_of(layer))),
                f"{module_name(layer)}: {error_of(layer):.1e}",
                run.culprit is not None and layer.module == run.culprit.module,
            )
            for position, layer in enumerate(layers)
            if error_of(layer)
        ]

    named = list(enumerate(layers))[:: math.ceil(len(layers) / _MOST_NAMES)]
    return DepthPlot(
        grid=[GridLine(_LEFT, _RIGHT, up(tick)) for tick in ticks],
        ticks=[PlotLabel(_LEFT - 24, up(tick) + 4, f"1e{tick}") for tick in ticks],
        names=[PlotLabel(across(position), _BOTTOM + 12, _short_name(layer)) for position, layer in named],
        own=points(lambda layer: layer.own_error),
        total=points(lambda layer: layer.error),
    )


def _short_name(layer: Layer) -> str:
    name = layer.module or module_name(layer)
    return name if len(name) <= _LONGEST_NAME else "\N{HORIZONTAL ELLIPSIS}" + name[1 - _LONGEST_NAME :]
