"""Any result as the text of its report, for a notebook, a REPL or an error's message."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opfinder.model import Answer, Displayed
from opfinder.render.views import ViewOptions, plain_text

if TYPE_CHECKING:
    from opfinder.render.views import Rendering


def report_text(result: Displayed) -> str:
    """What the command would print for a result, without styles."""
    return plain_text(_rendering(result, ViewOptions()))


def _rendering(result: Displayed, options: ViewOptions) -> Rendering:
    """Imports only the view that is needed, since a lookup must not load those of `trace` and `run`."""
    if isinstance(result, Answer):
        from opfinder.render.where.formats import FORMATS as ANSWER_FORMATS

        return ANSWER_FORMATS["terminal"].view(result, options)
    from opfinder.kernels.results import Run, Sweep
    from opfinder.render.run.formats import FORMATS
    from opfinder.render.trace.terminal import trace_lines
    from opfinder.scripts.results import ScriptRun
    from opfinder.tracing.results import Trace

    if isinstance(result, Trace):
        return trace_lines(result, options.width)
    assert isinstance(result, Run | Sweep | ScriptRun)
    return FORMATS["terminal"].view(result, options)
