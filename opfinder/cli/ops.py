"""`opfinder ops`."""

import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from opfinder.api import Finder
from opfinder.cli.common import ExtraOption, JsonOption, SourceOption
from opfinder.cli.output import print_rendering, view_options
from opfinder.cli.signals import interrupt_on_signals
from opfinder.cli.streams import new_notices, open_finder, pasted_argument, reporting_errors
from opfinder.errors import NotFoundError, UsageError
from opfinder.render.json import json_line, operator_json
from opfinder.render.where.operators import operator_lines

if TYPE_CHECKING:
    from opfinder.scripts.job import JobForm

EXAMPLES = """\b
Examples:
  opfinder ops conv
  opfinder ops "*norm*" --mutating
  opfinder ops --methods --views
  opfinder ops --device mps --json
  opfinder ops --used-by model.py --device mps
  opfinder ops --used-by --exec --device mps -- pytest tests
"""
_FORMS: dict[str, "JobForm"] = {"-f": "script", "-m": "module", "--exec": "command"}


def ops(
    pattern: Annotated[str | None, typer.Argument(help="A part of the name, or a glob.")] = None,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- ARGS]", help="With --used-by, the script's own arguments."),
    ] = None,
    mutating: Annotated[bool, typer.Option("--mutating", help="Those that write an argument.")] = False,
    views: Annotated[bool, typer.Option("--views", help="Those that can return a view.")] = False,
    has_out: Annotated[bool, typer.Option("--has-out", help="Those with an out= form.")] = False,
    methods: Annotated[bool, typer.Option("--methods", help="Every Tensor method, and where it is.")] = False,
    device: Annotated[
        str | None, typer.Option("--device", metavar="D", help="Those with a kernel of their own for D.")
    ] = None,
    used_by: Annotated[
        str | None,
        typer.Option(
            "--used-by",
            metavar="SCRIPT",
            help="Run a script on the CPU, and sort its operators for D. Also: -m MODULE, --exec -- COMMAND.",
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="With --used-by, a place for every operator.")
    ] = False,
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """List operators, or those that a script uses and a backend lacks."""
    with reporting_errors(as_json):
        finder = open_finder(source, extra)
        if used_by is not None:
            if not device or mutating or views or has_out or methods:
                raise UsageError(
                    "--used-by takes a device and no filter, as in --used-by model.py --device mps"
                )
            words = [] if pattern is None else [pattern, *(arguments or ())]
            _show_needs(used_by, words, device, finder, everything, as_json)
        if arguments:
            raise UsageError(f"{arguments[0]!r} is one argument too many; give one pattern, in quotes")
        with new_notices(finder):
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


def _show_needs(
    script: str, arguments: list[str], device: str, finder: Finder, everything: bool, as_json: bool
) -> NoReturn:
    from opfinder.render.backend_needs import needs_json, needs_lines
    from opfinder.scripts.backend_needs import used_by

    interrupt_on_signals()
    form = _FORMS.get(script, "script")
    if script in _FORMS:  # the parser has taken the flag for the value of --used-by
        if not arguments:
            raise UsageError("name the job, as in --used-by -m package.train or --used-by --exec -- pytest")
        script, *arguments = arguments
    needs = used_by(
        script, device, arguments, form=form, output=sys.stderr.fileno() if as_json else None, finder=finder
    )
    print_rendering(json_line(needs_json(needs)) if as_json else needs_lines(needs, view_options(everything)))
    raise typer.Exit(1 if needs.ending or not needs.operators else 0)
