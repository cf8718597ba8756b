"""`opfinder where` and `opfinder callers`."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from opfinder.cli.common import (
    ExtraOption,
    JsonOption,
    SourceOption,
    complete_operator,
    open_finder,
    report,
    reporting_errors,
)
from opfinder.errors import NotFoundError, OpfinderError, UsageError

if TYPE_CHECKING:
    from opfinder.model import Answer

WHERE_EXAMPLES = """\b
Examples:
  opfinder where torch.div
  opfinder where "x[mask] = 0" nn.LSTM MulBackward0
  opfinder where 'torch.div(a, b, rounding_mode="floor")' --show
  opfinder where F.conv2d --backward
  opfinder where add --device sparse
  opfinder where "\\"addmm_impl_cpu_\\" not implemented for 'Half'"
"""
CALLERS_EXAMPLES = """\b
Examples:
  opfinder callers div_true_kernel
  opfinder callers aten::bmm
"""


class Format(str, Enum):
    terminal = "terminal"
    json = "json"
    quickfix = "quickfix"
    markdown = "markdown"
    dot = "dot"


FormatOption = Annotated[
    Format, typer.Option("--format", help="For a terminal, an editor, a forum or Graphviz.")
]


def where(
    queries: Annotated[
        list[str],
        typer.Argument(
            metavar="QUERY...",
            help="A name, a call, an operator, a kernel, path:line or an error message.",
            autocompletion=complete_operator,
        ),
    ],
    everything: Annotated[bool, typer.Option("--all", help="Show the whole trail.")] = False,
    backward: Annotated[
        bool, typer.Option("--backward", help="Show the backward instead of the forward.")
    ] = False,
    show: Annotated[bool, typer.Option("--show", help="Print the code of each device's kernel.")] = False,
    device: Annotated[
        list[str] | None,
        typer.Option(
            "--device", metavar="D", help="cpu, cuda, mps, sparse, nested, quantized or a dispatch key."
        ),
    ] = None,
    output: FormatOption = Format.terminal,
    open_best: Annotated[
        bool, typer.Option("--open", help="Open the best hit in $EDITOR or a browser.")
    ] = False,
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where an operator is implemented, from its binding to its kernels."""
    output = Format.json if as_json else output
    with reporting_errors(output is Format.json):
        finder = open_finder(source, extra)
    complete = everything or output is Format.json

    def present(query: str) -> None:
        answer = finder.where(query, device or (), backward=backward, complete=complete)
        _print(answer, output, everything)
        if show and output is Format.terminal:
            from opfinder.render.where.code import print_code

            print_code(answer, finder.fetch_hint(answer.source.version))
        if open_best:
            from opfinder.cli.opener import open_node

            open_node(answer.best[0], answer.source)

    _each(queries, present, output)


def callers(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...",
            help="A stub, a C++ function, a kernel or an operator.",
            autocompletion=complete_operator,
        ),
    ],
    output: FormatOption = Format.terminal,
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the ways by which operators reach a kernel, stub or function."""
    output = Format.json if as_json else output
    with reporting_errors(output is Format.json):
        finder = open_finder(source, extra)
    _each(names, lambda name: _print(finder.callers(name), output, everything=True), output)


def _each(queries: list[str], present: Callable[[str], None], output: Format) -> None:
    """A failed query does not stop the others."""
    exit_code = 0
    for turn, query in enumerate(queries):
        if turn and output in (Format.terminal, Format.markdown):
            print()
        try:
            present(query)
        except OpfinderError as error:
            report(error, output is Format.json, query=query)
            exit_code = max(exit_code, error.exit_code)
            if not isinstance(error, NotFoundError | UsageError):
                break
    raise typer.Exit(exit_code)


def _print(answer: Answer, output: Format, everything: bool) -> None:
    if output is Format.json:
        from opfinder.render.json import answer_json, json_line

        print(json_line(answer_json(answer)))
    elif output is Format.terminal:
        from opfinder.render.where.terminal import print_answer

        print_answer(answer, everything)
    else:
        from opfinder.render.where import formats

        print(getattr(formats, output.value)(answer, everything))
