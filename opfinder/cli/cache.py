"""`opfinder cache`: see and remove what opfinder keeps on disk."""

from typing import Annotated

import typer

from opfinder.cli.common import JsonOption
from opfinder.cli.streams import notice, reporting_errors
from opfinder.render.cache import cache_json, cache_listing, cache_total
from opfinder.render.json import json_line
from opfinder.sources.cache import cache_folder
from opfinder.sources.cache_contents import cache_entries, clean_cache

cache = typer.Typer(name="cache", rich_markup_mode=None)


@cache.callback(invoke_without_command=True)
def _cache(context: typer.Context, as_json: JsonOption = False) -> None:
    """List or clean the cached indexes and source trees."""
    if not context.invoked_subcommand:
        list_entries(as_json)


@cache.command("list")
def list_entries(as_json: JsonOption = False) -> None:
    """Show each entry and its size."""
    folder, entries = cache_folder(), cache_entries()
    print(json_line(cache_json(folder, entries)) if as_json else cache_listing(folder, entries))


@cache.command()
def clean(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Entries, as listed. Default: all.", show_default=False),
    ] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Only what no query can use any more.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also trees that may hold your edits.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove entries. Your own checkouts are never touched."""
    with reporting_errors(as_json):
        removed, kept = clean_cache(names or (), only_stale=stale, force=force)
    print(json_line(cache_json(cache_folder(), removed)) if as_json else f"Removed {cache_total(removed)}")
    for entry, reason in kept.items():
        notice(f"kept {entry.path}: {reason}; to remove it add --force")
