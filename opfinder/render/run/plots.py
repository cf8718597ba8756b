"""The plots of the HTML report, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

from opfinder.kernels.results import ULP_BINS

_WIDTH, _HEIGHT = 420, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 404, 22, 178
_MOST_TICKS = 5


def histogram(counts: Sequence[int]) -> str:
    if sum(counts) < 2:
        return ""
    left = 8
    step, shapes = (_RIGHT - left) / len(counts), [_line(left, _BOTTOM, _RIGHT, _BOTTOM)]
    for position, (name, count) in enumerate(zip(ULP_BINS, counts, strict=True)):
        x, height = left + step * position, max((_BOTTOM - _TOP) * count / max(counts), 1)
        shapes.append(_text(x + step / 2, _BOTTOM + 15, name))
        if count:
            size = f'width="{step - 10:.1f}" height="{height:.1f}"'
            shapes.append(f'<rect x="{x + 5:.1f}" y="{_BOTTOM - height:.1f}" {size}/>')
            shapes.append(_text(x + step / 2, _BOTTOM - height - 5, f"{count:,}"))
    return _figure("Differing elements by distance", "ULP", shapes)


def scatter(points: Sequence[tuple[float, float]]) -> str:
    if len(points) < 2:
        return ""
    xs, ys = ([math.log10(point[axis]) for point in points] for axis in (0, 1))
    x_ticks, y_ticks = _decades(xs), _decades(ys)

    def across(value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (value - x_ticks[0]) / (x_ticks[-1] - x_ticks[0])

    def up(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])

    shapes = [_text(across(tick), _BOTTOM + 15, f"1e{tick}") for tick in x_ticks]
    for tick in y_ticks:
        shapes += [_line(_LEFT, up(tick), _RIGHT, up(tick)), _text(_LEFT - 24, up(tick) + 4, f"1e{tick}")]
    shapes += [
        f'<circle cx="{across(x):.1f}" cy="{up(y):.1f}" r="2.5"/>' for x, y in zip(xs, ys, strict=True)
    ]
    return _figure("Absolute error by size of the result", "size of the result", shapes)


def _decades(logs: Sequence[float]) -> range:
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1
    step = math.ceil((high - low) / _MOST_TICKS)
    return range(low, high + step, step)


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _figure(title: str, x_label: str, shapes: Sequence[str]) -> str:
    drawing = "".join([*shapes, _text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, x_label)])
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{drawing}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"
