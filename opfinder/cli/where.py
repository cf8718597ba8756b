"""The options of `opfinder where` and `opfinder callers`. `lookup.py` does their work."""

from typing import Annotated

import typer

from opfinder.cli.common import ExtraOption, JsonOption, SourceOption, complete_operator
from opfinder.cli.lookup import answer_callers, answer_queries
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
    show: Annotated[bool, typer.Option("--show", help="Print the code that computes.")] = False,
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
    raise typer.Exit(answer_queries(**locals()))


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
    raise typer.Exit(answer_callers(names, format_name, source, extra, as_json))
