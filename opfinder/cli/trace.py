"""`opfinder trace`."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from opfinder.cli.common import ExtraOption, JsonOption, SourceOption
from opfinder.cli.signals import interrupt_on_signals
from opfinder.cli.streams import notice, open_finder, open_stdin, reporting_errors
from opfinder.errors import UsageError
from opfinder.support.pasted import LONGEST_PASTE, pasted_code

EXAMPLES = """\b
Examples:
  opfinder trace "x[0,1]=1"
  opfinder trace "b.resize_(2,3)" --shape 2,4
  opfinder trace "a @ b" --shape a=4,5,256 --shape b=1,256,1
  opfinder trace "t = torch.from_numpy(a); t = torch.ones_like(t)"
  opfinder trace "m(x).sum().backward()" --setup "m = nn.Linear(4, 2)"
  opfinder trace "x / y" --confirm
  opfinder trace -f train.py -- --steps 2
"""
_INTERRUPTED = 128 + signal.SIGINT


def trace(
    code: Annotated[
        str | None, typer.Argument(metavar="CODE", help="An expression or statements, or - for stdin.")
    ] = None,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="With -f, the script's own arguments.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="SCRIPT", help="Trace a script.")
    ] = None,
    setup: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="Run this first, without tracing it.")
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]2,3", help="Shape of the assumed tensors, or of one. Repeatable."),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]TYPE", help="Dtype of the assumed tensors, or of one. Repeatable."),
    ] = None,
    device: Annotated[
        str,
        typer.Option(
            "--device",
            metavar="DEVICE",
            help="Device of the assumed tensors. If it is missing, nothing runs and the source answers.",
        ),
    ] = "cpu",
    requires_grad: Annotated[
        bool, typer.Option("--requires-grad", help="The assumed tensors require gradients.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Stop the code after this long; 0 for no limit.")
    ] = 60,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Run under this interpreter and its torch.")
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Run under gdb, and mark the CPU kernels really entered.")
    ] = False,
    gdb: Annotated[
        bool, typer.Option("--gdb", help="Print a gdb script that breaks on the kernels instead.")
    ] = False,
    keys: Annotated[
        bool, typer.Option("--keys", help="Show the dispatch keys that each call passes, and why.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Show every op, argument and effect.")] = False,
    source: SourceOption = None,
    extra: ExtraOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run code, and show the ops it calls and what it does to memory.

    This runs your code with your rights, in a separate process but with no sandbox.

    torch, nn, F, np, math, inf, nan and pi are in scope. An undefined name gets a value, which is shown.
    """
    from opfinder.tracing import api
    from opfinder.tracing.results import TraceInterrupted

    interrupt_on_signals()
    interrupted = False
    if file and code is not None and "--" in sys.argv:
        arguments = [code, *(arguments or ())]
        code = None
    with reporting_errors(as_json):
        if arguments and not file:
            raise UsageError(f"{arguments[0]!r} is one argument too many; put quotes around the code")
        try:
            result = api.trace(
                _read_code(code, file),
                setup="\n".join(map(pasted_code, setup or ())),
                shape=shape or (),
                dtype=dtype or (),
                device=device,
                requires_grad=requires_grad,
                timeout=timeout,
                python=python,
                confirm=confirm,
                gdb=gdb,
                keys=keys,
                filename=None if file == Path("-") else file,
                arguments=arguments or (),
                finder=open_finder(source, extra, python),
            )
        except TraceInterrupted as interruption:
            result, interrupted = interruption.trace, True

    if as_json:
        from opfinder.render.json import json_line
        from opfinder.render.trace.json import trace_json

        print(json_line(trace_json(result)))
    elif result.gdb_script:
        print(result.gdb_script, end="")
    else:
        from opfinder.render.terminal import console
        from opfinder.render.trace.terminal import trace_lines

        screen = console()
        for line in trace_lines(result, screen.width, everything):
            screen.print(line)
    sys.stdout.flush()
    for note in result.notes:
        notice(note)
    if result.error:
        if as_json or result.gdb_script or not sys.stdout.isatty():
            notice(result.error)  # on a terminal, the trace has just said it
        raise typer.Exit(_INTERRUPTED if interrupted else 1)


def _read_code(code: str | None, file: Path | None) -> str:
    from opfinder.runtime.snippet import decode, read_script

    if (code is None) == (file is None):
        raise UsageError('give one of CODE, - or -f SCRIPT [-- ARGS]; for example: opfinder trace "x[0,1]=1"')
    if code == "-" or file == Path("-"):
        return decode(open_stdin().read(4 * LONGEST_PASTE + 4), "the input")
    if file is None:
        if code and code.endswith(".py") and os.path.isfile(code):
            raise UsageError(f"{code} is a file; to trace it, run: opfinder trace -f {shlex.quote(code)}")
        return code or ""
    return read_script(file)
