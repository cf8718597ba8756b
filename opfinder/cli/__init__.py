"""Thin typer commands over the public Python API."""

import io
import sys

import typer

from opfinder.cli.app import app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 must not crash us
    typer.main.get_command(app)(prog_name="opfinder")
