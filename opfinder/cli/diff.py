"""`opfinder diff`: what changed in an operator between two sources."""

from typing import Annotated

import typer

from opfinder.changes.compare import diff as compare
from opfinder.cli.common import ExtraOption, JsonOption, complete_operator
from opfinder.cli.output import print_rendering, view_options
from opfinder.cli.streams import notice, open_quietly, reporting_errors
from opfinder.errors import UsageError
from opfinder.render.diff.formats import FORMATS

EXAMPLES = """\b
Examples:
  opfinder diff torch.div --from 2.5.1 --to 2.6.0
  opfinder diff softmax --from pytorch-v2.5.1.tar.gz --to ~/pytorch
"""


def diff(
    query: Annotated[
        str,
        typer.Argument(metavar="OP", help="Anything that `where` takes.", autocompletion=complete_operator),
    ],
    before: Annotated[
        str | None,
        typer.Option("--from", metavar="SOURCE", help="The old checkout, tarball or fetched version."),
    ] = None,
    after: Annotated[
        str | None, typer.Option("--to", metavar="SOURCE", help="The new one. Default: the source in use.")
    ] = None,
    device: Annotated[
        list[str] | None, typer.Option("--device", metavar="D", help="As for `where`. Default: cpu and cuda.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Show every change in full.")] = False,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what changed in an operator between two PyTorch sources."""
    with reporting_errors(as_json):
        if before is None:
            raise UsageError("diff needs the old source: --from 2.6.0, a checkout or a tarball")
        finders = [open_quietly(source, extra) for source in (before, after)]
        # Which torch is installed does not matter when the user names the versions.
        for message in dict.fromkeys(note for finder in finders for note in finder.workspace.index_notices):
            notice(message)
        difference = compare(query, finders[0], finders[1], device or ())
    print_rendering(FORMATS["json" if as_json else "terminal"](difference, view_options(everything)))
