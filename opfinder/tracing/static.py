"""What the source alone says about a snippet, for a device that is not there. Runs nothing."""

from opfinder.tracing.links import Linker
from opfinder.tracing.results import Step
from opfinder.tracing.snippet import Snippet


def static_steps(prelude, snippet: Snippet, assumptions, device: str, linker: Linker) -> tuple[Step, ...]:
    return ()
