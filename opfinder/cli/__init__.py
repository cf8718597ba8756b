"""Thin typer commands over the public Python API."""

import gc
import io
import os
import signal
import sys
from typing import NoReturn

from opfinder.cli.signals import exit_on_signals

_CLOSED_PIPE = 128 + 13  # what a shell reports for a program that SIGPIPE ended
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # more than one lookup makes


def main() -> None:
    """Runs the command line, and turns signals and failures of output into exit codes."""
    # With stderr closed, `print` would send the notices to stdout.
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 must not crash us
    exit_on_signals()
    try:
        try:
            _run_command()
        finally:
            if sys.stdout:
                sys.stdout.flush()  # left to the interpreter's exit, a failure would print a traceback
    except SystemExit as leaving:
        # typer and rich turn a closed pipe into exit code 1, which here means "not found".
        if isinstance(leaving.__context__, BrokenPipeError):
            _abandon_output(_CLOSED_PIPE)
        raise
    except BrokenPipeError:
        _abandon_output(_CLOSED_PIPE)
    except KeyboardInterrupt:
        _abandon_output(128 + signal.SIGINT)
    except OSError as error:  # such as output redirected to a full disk
        print(f"opfinder: {error.filename or 'cannot go on'}: {error.strerror or error}", file=sys.stderr)
        _abandon_output(2)


def _run_command() -> None:
    gc.disable()  # imports make many objects and no garbage; loading the command enables it again
    words = sys.argv[1:]
    try:
        if words[:1] == ["where"]:
            _run_plain_where(words[1:])
        from opfinder.cli.app import run_command

        run_command(words)
    finally:
        gc.freeze()  # spares the interpreter a search of everything for cycles as it exits


def _run_plain_where(words: list[str]) -> None:
    """Answers and exits, unless the command line needs typer."""
    from opfinder.cli.lookup import answer_queries, plain_arguments

    if arguments := plain_arguments(words):
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        exit_code = answer_queries(**arguments)
        print(end="", flush=True)
        os._exit(exit_code)  # freeing every module and fact, one by one, would add a twentieth to the time


def _abandon_output(exit_code: int) -> NoReturn:
    """Exits without another try at writing what stdout still buffers."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(exit_code)
