"""The formats of `diff`. A new one is a module and a row here."""

from collections.abc import Callable

from opfinder.changes.results import Difference
from opfinder.render.diff.json import difference_json
from opfinder.render.diff.terminal import difference_lines
from opfinder.render.json import json_line
from opfinder.render.views import Rendering, ViewOptions

FORMATS: dict[str, Callable[[Difference, ViewOptions], Rendering]] = {
    "terminal": difference_lines,
    "json": lambda difference, _: json_line(difference_json(difference)),
}
