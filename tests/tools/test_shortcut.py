"""The shortcut must read a command line exactly as typer does, or leave it to typer."""

import functools
import shlex
import subprocess
import sys

import pytest
import typer

from opfinder.cli import where
from opfinder.cli.shortcut import shortcut


@pytest.fixture
def calls(monkeypatch):
    """Replaces the commands with ones that only note their arguments."""
    noted = []
    for name in ("where", "callers"):

        @functools.wraps(getattr(where, name))
        def note(*names, **options):
            noted.append((names, options))

        monkeypatch.setattr(where, name, note)
    return noted


@pytest.mark.parametrize(
    "line",
    [
        "where div",
        "where div 'x / y' '' --all --json",
        "where --device cpu div --device mps,cuda --backward --show --open",
        "where --source a --source 'b c' --extra one --extra two/ div",
        "where --format dot div",
        "where --source --json div",
        "where --json -- -x --all --",
        "callers div_true_stub --format quickfix --source tree",
    ],
)
def test_plain_arguments_mean_what_they_mean_to_typer(calls, line):
    words = shlex.split(line)
    shortcut(words)()
    app = typer.Typer()
    app.command()(where.where)
    app.command()(where.callers)
    typer.main.get_command(app)(words, standalone_mode=False)

    ((names,), given), (_, parsed) = calls
    assert names == list(parsed.pop("queries" if words[0] == "where" else "names"))
    assert given == {name: value for name, value in parsed.items() if value not in (None, False, "terminal")}


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--version",
        "ops div",
        "where",
        "where --json",
        "where -h",
        "where div --help",
        "where -x",
        "where div --source",
        "where div --source=tree",
        "where div --format svg",
        "callers div --show",
    ],
)
def test_anything_else_is_left_to_typer(line):
    assert shortcut(line.split()) is None


def test_a_plain_query_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "opfinder", "where", "div"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "div_true_kernel" in done.stdout
    assert "sqlite3" in loaded
    assert not loaded & {"torch", "numpy", "pydantic", "tree_sitter", "yaml", "mcp"}
