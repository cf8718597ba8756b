"""`opfinder where` and `opfinder callers`."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from opfinder.api import Finder
from opfinder.cli.common import (
    ExtraOption,
    JsonOption,
    SourceOption,
    complete_operator,
    new_notices,
    open_finder,
    open_stdin,
    pasted_argument,
    report_error,
    reporting_errors,
)
from opfinder.cli.output import print_listings, print_rendering, view_options
from opfinder.errors import NotFoundError, OpfinderError, UsageError
from opfinder.model import Affected, Answer
from opfinder.render.json import answer_json, json_line, tests_json
from opfinder.render.views import ViewOptions
from opfinder.render.where.formats import FORMATS

WHERE_EXAMPLES = """\b
Examples:
  opfinder where torch.div
  opfinder where "x[mask] = 0" nn.LSTM MulBackward0
  opfinder where 'torch.div(a, b, rounding_mode="floor")' --show
  opfinder where F.conv2d --backward
  opfinder where add --device sparse
  opfinder where torch.linalg.eigh --device mps
  opfinder where layer_norm --layers
  opfinder where "mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)"
  python train.py 2>&1 | opfinder where -
  opfinder where --profile trace.json.gz
"""
CALLERS_EXAMPLES = """\b
Examples:
  opfinder callers div_true_kernel
  opfinder callers aten::bmm
"""


FormatOption = Annotated[
    str,
    typer.Option(
        "--format",
        metavar=f"<{'|'.join(FORMATS)}>",
        help="For a terminal, an editor, a forum or Graphviz.",
        autocompletion=lambda: list(FORMATS),
    ),
]


def where(
    queries: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="QUERY...",
            help="A name, a call, an operator, a kernel, a path, an error or a traceback; - for stdin.",
            autocompletion=complete_operator,
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Show the whole trail.")] = False,
    backward: Annotated[
        bool, typer.Option("--backward", help="Show the backward instead of the forward.")
    ] = False,
    show: Annotated[bool, typer.Option("--show", help="Print the code of each device's kernel.")] = False,
    device: Annotated[
        list[str] | None,
        typer.Option(
            "--device",
            metavar="D",
            help="cpu, cuda, mps, sparse, nested, quantized, or a dispatch key such as Autograd.",
        ),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option("--dtype", metavar="T", help="The tensors' dtype, if it is not float32.")
    ] = None,
    why: Annotated[bool, typer.Option("--why", help="Show what put the first answer ahead.")] = False,
    layers: Annotated[
        bool,
        typer.Option("--layers", help="Show autocast, autograd, vmap, meta, decomposition and lowering."),
    ] = False,
    tests: Annotated[bool, typer.Option("--tests", help="List its OpInfo entries and tests.")] = False,
    profile: Annotated[
        str | None,
        typer.Option(
            "--profile", metavar="FILE", help="List the costliest kernels of a trace, table or CSV."
        ),
    ] = None,
    format_name: FormatOption = "terminal",
    open_best: Annotated[
        bool, typer.Option("--open", help="Open the best hit in $EDITOR or a browser.")
    ] = False,
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where an operator is implemented, from its binding to its kernels."""
    format_name = _chosen_format(format_name, as_json)
    with reporting_errors(format_name == "json"):
        if profile is not None and (queries or format_name not in ("terminal", "json")):
            raise UsageError("--profile takes no query, and prints for the terminal or with --json")
        if tests and format_name not in ("terminal", "json"):
            raise UsageError("--tests prints for the terminal or with --json")
        if profile is None and not queries:
            queries = [pasted_argument("-") if sys.stdin and not sys.stdin.isatty() else ""]
        finder = open_finder(source, extra)
        if profile is not None:
            _show_profile(profile, finder, everything, as_json=format_name == "json")
    output, options = FORMATS[format_name], view_options(everything)

    def present(query: str) -> None:
        complete = everything or output.needs_whole_trail
        with new_notices(finder):
            answer = finder.where(
                query, device or (), backward=backward, complete=complete, dtype=dtype, why=why, layers=layers
            )
        if tests:
            _show_with_tests(answer, finder.tests(query), options, as_json=format_name == "json")
        else:
            print_rendering(output.view(answer, options))
        # These two import much that a plain lookup does without.
        if show and format_name == "terminal":
            from opfinder.render.where.code import code_listings

            print_listings(code_listings(answer, finder.fetch_hint(answer.source.version)))
        if open_best:
            from opfinder.cli.opener import open_node

            open_node(answer.best[0], answer.source)

    _present_each(queries or [], present, format_name)


def callers(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...",
            help="A stub, a C++ function, a kernel or an operator.",
            autocompletion=complete_operator,
        ),
    ],
    format_name: FormatOption = "terminal",
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the ways by which operators reach a kernel, stub or function."""
    format_name = _chosen_format(format_name, as_json)
    with reporting_errors(format_name == "json"):
        finder = open_finder(source, extra)
    output, options = FORMATS[format_name], view_options(everything=True)

    def present(name: str) -> None:
        with new_notices(finder):
            answer = finder.callers(name)
        print_rendering(output.view(answer, options))

    _present_each(names, present, format_name)


def _show_with_tests(answer: Answer, tests: Affected, options: ViewOptions, as_json: bool) -> None:
    from opfinder.render.where.affected import suite_lines
    from opfinder.render.where.terminal import answer_lines

    if as_json:
        notes = [*answer.notes, *tests.notes]
        print(json_line({**answer_json(answer), **tests_json(tests), "notes": notes}))
    else:
        print_rendering([*answer_lines(answer, options), *suite_lines(tests, options)])


def _show_profile(file: str, finder: Finder, everything: bool, as_json: bool) -> None:
    from opfinder.profiles.hotspots import profile
    from opfinder.render.where.profile import profile_json, profile_lines

    found = profile(open_stdin() if file == "-" else file, top=100 if everything else 10, finder=finder)
    print_rendering(json_line(profile_json(found)) if as_json else profile_lines(found, view_options().width))


def _chosen_format(name: str, as_json: bool) -> str:
    with reporting_errors(as_json):
        if name not in FORMATS:
            raise UsageError(f"--format {name} is unknown; use one of: {', '.join(FORMATS)}")
    return "json" if as_json else name


def _present_each(queries: list[str], present: Callable[[str], None], format_name: str) -> None:
    """Exits with the worst code. A failed query does not stop the others, but an unusable source does."""
    exit_code = 0
    for turn, query in enumerate(queries):
        if turn and FORMATS[format_name].blank_line_between_answers:
            print()
        try:
            present(_query_text(query))
        except OpfinderError as error:
            report_error(error, format_name == "json", query=query)
            exit_code = max(exit_code, error.exit_code)
            if not isinstance(error, NotFoundError | UsageError):
                break
    raise typer.Exit(exit_code)


def _query_text(argument: str) -> str:
    """A lone `-` is standard input, unless that is a terminal or empty: then it is the minus operator."""
    if argument != "-" or not sys.stdin or sys.stdin.isatty():
        return argument
    return pasted_argument(argument) or argument
