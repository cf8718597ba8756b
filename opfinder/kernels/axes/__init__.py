"""The axes along which a run compares results. Each module declares one, and `AXES` lists them."""

from typing import Final

from opfinder.kernels.axes.base import ComparisonAxis
from opfinder.kernels.axes.batch import BatchAxis
from opfinder.kernels.axes.layout import LayoutAxis
from opfinder.kernels.axes.reference import ReferenceAxis
from opfinder.kernels.axes.spelling import SpellingAxis
from opfinder.kernels.axes.target import TargetAxis

# By name, in the order in which they are shown and in which equally grave findings are ranked.
AXES: Final[dict[str, ComparisonAxis]] = {
    axis.name: axis for axis in (TargetAxis(), SpellingAxis(), LayoutAxis(), BatchAxis(), ReferenceAxis())
}
