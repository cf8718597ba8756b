"""The options that several commands share."""

from __future__ import annotations

from typing import Annotated

import typer

from opfinder.index.store import Index, bundled_layer
from opfinder.resolve.linking.catalog import Catalog

SourceOption = Annotated[
    str | None,
    typer.Option(
        "--source",
        metavar="PATH",
        help="A checkout, tarball, environment or wheel; or installed, or bundled.",
    ),
]
ExtraOption = Annotated[
    list[str] | None,
    typer.Option("--extra", metavar="DIR", help="Also index this extension or out-of-tree backend."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]


def complete_operator(incomplete: str) -> list[str]:
    """The names that start so. They are the bundled index's, since a shell cannot wait for indexing."""
    from opfinder.resolve.queries.suggestions import completions

    return completions(Catalog(Index([bundled_layer()])), incomplete)
