"""`opfinder affected`."""

from typing import Annotated

import typer

from opfinder.cli.common import ExtraOption, JsonOption, SourceOption
from opfinder.cli.output import print_rendering, view_options
from opfinder.cli.streams import open_finder, pasted_argument, reporting_errors
from opfinder.errors import UsageError
from opfinder.render.json import affected_json, json_line
from opfinder.render.where.affected import affected_lines

EXAMPLES = """\b
Examples:
  opfinder affected
  opfinder affected --base HEAD~3
  opfinder affected aten/src/ATen/native/cpu/SoftMaxKernel.cpp
  opfinder affected LossNLL.cpp:240-260
  git diff --name-only | opfinder affected -
"""


def affected(
    places: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE[:LINE]]...", help="What changed; - for stdin. Default: the checkout's diff."
        ),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            "--base", metavar="COMMIT", help="Compare with this. Default: the merge base with main."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every name.")] = False,
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which operators a change to PyTorch reaches, and which tests to run."""
    with reporting_errors(as_json):
        named = [
            line for place in places or () for line in pasted_argument(place).splitlines() if line.strip()
        ]
        if places and not named:
            raise UsageError(
                "no file was named; give FILE or FILE:LINE, or nothing for the checkout's changes"
            )
        found = open_finder(source, extra).affected(named, base=base)
    print_rendering(
        json_line(affected_json(found)) if as_json else affected_lines(found, view_options(everything))
    )
