"""`opfinder ops`."""

from typing import Annotated

import typer

from opfinder.cli.common import (
    ExtraOption,
    JsonOption,
    SourceOption,
    open_finder,
    pasted_argument,
    reporting_errors,
)
from opfinder.cli.output import print_rendering
from opfinder.errors import NotFoundError
from opfinder.render.json import json_line, operator_json
from opfinder.render.where.operators import operator_lines

EXAMPLES = """\b
Examples:
  opfinder ops conv
  opfinder ops "*norm*" --mutating
  opfinder ops --methods --views
  opfinder ops --device mps --json
"""


def ops(
    pattern: Annotated[str | None, typer.Argument(help="A part of the name, or a glob.")] = None,
    mutating: Annotated[bool, typer.Option("--mutating", help="Those that write an argument.")] = False,
    views: Annotated[bool, typer.Option("--views", help="Those that can return a view.")] = False,
    has_out: Annotated[bool, typer.Option("--has-out", help="Those with an out= form.")] = False,
    methods: Annotated[bool, typer.Option("--methods", help="Every Tensor method, and where it is.")] = False,
    device: Annotated[
        str | None, typer.Option("--device", metavar="D", help="Those with a kernel of their own for D.")
    ] = None,
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """List operators."""
    with reporting_errors(as_json):
        finder = open_finder(source, extra)
        found = finder.operators(
            pattern and pasted_argument(pattern),
            mutating=mutating,
            views=views,
            has_out=has_out,
            methods=methods,
            device=device,
        )
        if not found:
            raise NotFoundError("no operator matches; try a shorter pattern or fewer filters")
    if as_json:
        for operator in found:
            print(json_line(operator_json(operator)))
    else:
        print_rendering(operator_lines(found, finder.source, finder.workspace.permalink))
