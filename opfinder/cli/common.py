"""Options and error handling that several commands share."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opfinder.errors import NotFoundError, OpfinderError

if TYPE_CHECKING:
    from opfinder.api import Finder

SourceOption = Annotated[
    str | None,
    typer.Option("--source", metavar="PATH", help="A PyTorch checkout or release tarball to answer from."),
]
ExtraOption = Annotated[
    list[Path] | None,
    typer.Option("--extra", metavar="DIR", help="Also index this extension or out-of-tree backend."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]


def notice(message: str) -> None:
    from opfinder.render.terminal import printable

    print(f"opfinder: {printable(message)}", file=sys.stderr)


def report(error: OpfinderError, as_json: bool, **json_fields: object) -> None:
    from opfinder.render.json import error_json, json_line

    if as_json:
        print(json_line({**json_fields, **error_json(error)}))
    notice(str(error))
    if isinstance(error, NotFoundError) and error.suggestions:
        notice(f"did you mean: {', '.join(error.suggestions)}")


@contextmanager
def reporting_errors(as_json: bool = False) -> Iterator[None]:
    """Turns our own errors into a short message and their exit code."""
    try:
        yield
    except OpfinderError as error:
        report(error, as_json)
        raise typer.Exit(error.exit_code) from None


def indexed(source: str | None, extra: list[Path] | None) -> Finder:
    """Opens the index with a progress bar."""
    from opfinder.api import Finder
    from opfinder.cli.progress import progress_bar

    with progress_bar("Indexing") as progress:
        return Finder(source, extra=extra or (), progress=progress)


def open_finder(source: str | None, extra: list[Path] | None = None) -> Finder:
    """Opens the index, and passes on what the user should know about it."""
    finder = indexed(source, extra)
    for message in finder.notices:
        notice(message)
    return finder


def complete_operator(incomplete: str) -> list[str]:
    """From the bundled index, since a shell cannot wait for a checkout to be indexed."""
    from opfinder.index.store import Index, bundled_layer
    from opfinder.resolve.linking.catalog import Catalog
    from opfinder.resolve.queries.suggestions import completions

    return completions(Catalog(Index([bundled_layer()])), incomplete)
