"""The list of commands. Each module imports its machinery only when its command runs."""

from typing import Annotated

import typer

from opfinder import __version__
from opfinder.cli import cache, diff, doctor, fetch, mcp, ops, run, trace, where

EXAMPLES = """\b
Examples:
  opfinder where torch.div
  opfinder trace "x[0,1]=1"
  opfinder run div --devices cpu,cuda
"""

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opfinder {__version__}")
        raise typer.Exit


@app.callback(epilog=EXAMPLES)
def _opfinder(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Show where a PyTorch operator is implemented, what code really calls, and why results differ."""


app.command(epilog=where.WHERE_EXAMPLES)(where.where)
app.command(epilog=trace.EXAMPLES)(trace.trace)
app.command(epilog=run.EXAMPLES)(run.run)
app.command(epilog=where.CALLERS_EXAMPLES)(where.callers)
app.command(epilog=ops.EXAMPLES)(ops.ops)
app.command(epilog=diff.EXAMPLES)(diff.diff)
app.command()(fetch.fetch)
app.command()(doctor.doctor)
app.add_typer(cache.cache)
app.command()(mcp.mcp)
