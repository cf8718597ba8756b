"""The formats in which the results of `run` are printed. A new one is a module and a row here."""

from collections.abc import Callable
from typing import NamedTuple

from opfinder.kernels.results import Run, Sweep
from opfinder.render.json import json_line
from opfinder.render.run.json import run_json, script_json, sweep_json
from opfinder.render.run.script import script_lines
from opfinder.render.run.sweep import sweep_lines
from opfinder.render.run.terminal import run_lines
from opfinder.render.views import Rendering, ViewOptions
from opfinder.scripts.results import ScriptRun


class RunFormat(NamedTuple):
    """A view for each kind of result."""

    of_run: Callable[[Run, ViewOptions], Rendering]
    of_sweep: Callable[[Sweep, ViewOptions], Rendering]
    of_script: Callable[[ScriptRun, ViewOptions], Rendering]

    def view(self, result: Run | Sweep | ScriptRun, options: ViewOptions) -> Rendering:
        if isinstance(result, ScriptRun):
            return self.of_script(result, options)
        return self.of_run(result, options) if isinstance(result, Run) else self.of_sweep(result, options)


FORMATS = {
    "terminal": RunFormat(run_lines, sweep_lines, script_lines),
    "json": RunFormat(
        lambda run, _: json_line(run_json(run)),
        lambda sweep, _: json_line(sweep_json(sweep)),
        lambda script, _: json_line(script_json(script)),
    ),
}
