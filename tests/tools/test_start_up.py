"""A lookup starts without typer's conversions, and must read a command line exactly as typer does."""

import functools
import shlex
import subprocess
import sys
from importlib import import_module
from typing import get_type_hints

import pytest
import typer
from typer.core import TyperCommand
from typer.testing import CliRunner

from opfinder.cli.app import COMMANDS
from opfinder.cli.lookup import answer_queries, plain_arguments
from opfinder.cli.text_command import TextCommand

LOOKUPS = [name for name, entry in COMMANDS.items() if entry.command_class is TextCommand]


def function_of(name):
    return getattr(import_module(f"opfinder.cli.{COMMANDS[name].module}"), name)


def outcome(line, command_class):
    """The exit code, the output, and the arguments that the command's function gets."""
    name, *words = shlex.split(line)
    calls = []

    @functools.wraps(function_of(name))
    def note(**arguments):
        calls.append(arguments)

    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(cls=command_class)(note)
    result = CliRunner().invoke(app, words)
    return result.exit_code, result.output, calls


@pytest.mark.parametrize(
    "line",
    [
        "where div",
        "where div 'x / y' '' --all --json",
        "where --device cpu div --device mps,cuda --backward --show --open",
        "where --source a --source 'b c' --extra one --extra two/ div",
        "where --format dot div",
        "where div --source=tree --device=cpu --format=json",
        "where div --source ''",
        "where --source --json div",
        "where --json -- -x --all --",
        "callers div_true_stub --format quickfix --source tree",
        "ops",
        "ops '' --views",
        "ops conv --device=mps --json",
        "ops --used-by model.py --device mps -- --steps 3",
        "diff div --from a --to=b --all",
    ],
)
def test_arguments_mean_what_they_mean_to_typer(line):
    exit_code, _, calls = outcome(line, TextCommand)
    assert (exit_code, len(calls)) == (0, 1)
    assert calls == outcome(line, TyperCommand)[2]


@pytest.mark.parametrize(
    "line",
    [
        "where div --help",
        "where -x",
        "where div --source",
        "where div --all=yes",
        "callers div --show",
        "ops --device",
        "diff --from a",
    ],
)
def test_help_and_mistakes_get_typers_answer(line):
    exit_code, output, calls = outcome(line, TextCommand)
    assert output and not calls
    assert (exit_code, output, calls) == outcome(line, TyperCommand)


@pytest.mark.parametrize(
    "line",
    [
        "where div 'x / y' '' - --all --json",
        "where --device cpu div --device mps,cuda --backward --show --open --why --layers --tests",
        "where --source a --source 'b c' --extra one --extra two/ div --dtype half",
        "where --source --json div --format dot --profile -",
        "where --json -- -x --all --",
    ],
)
def test_where_without_typer_reads_every_option_as_typer_does(line):
    read = answer_queries.__kwdefaults__ | plain_arguments(shlex.split(line)[1:])
    assert [read] == outcome(line, TyperCommand)[2]


@pytest.mark.parametrize("line", ["div --help", "-x", "div --source", "div --all=yes", "div --source=a"])
def test_other_command_lines_are_left_to_typer(line):
    assert plain_arguments(line.split()) is None


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_lookup_takes_only_values_that_need_no_conversion(name):
    hints = get_type_hints(function_of(name))
    del hints["return"]
    assert set(hints.values()) <= {bool, str, str | None, list[str], list[str] | None}


@pytest.mark.parametrize(
    "line", ["where div", "where div --source=bundled", "callers div_true_stub", "ops div"]
)
def test_a_lookup_loads_nothing_heavy_and_no_other_command(line):
    command = [sys.executable, "-X", "importtime", "-m", "opfinder", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "aten::div" in done.stdout
    assert "sqlite3" in loaded
    assert not loaded & {"torch", "numpy", "pydantic", "tree_sitter", "yaml", "mcp", "jinja2"}
    assert not loaded & {"opfinder.cli.run", "opfinder.cli.trace", "opfinder.changes"}
    assert line != "where div" or not loaded & {"typer", "rich"}
