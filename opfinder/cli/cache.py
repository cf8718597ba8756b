"""`opfinder cache`: see and remove what opfinder keeps on disk."""

from typing import Annotated

import typer

from opfinder.cli.common import JsonOption, notice, reporting_errors


def cache(
    action: Annotated[str, typer.Argument(metavar="[list|clean]", help="What to do.")] = "list",
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="The entries to clean. Default: all.", show_default=False),
    ] = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Clean only what no query can use any more.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Also clean fetched trees that you edited.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List or clean the cached indexes and source trees."""
    from opfinder.errors import UsageError
    from opfinder.render.environment import cache_json, cache_listing, cache_total
    from opfinder.render.json import json_line
    from opfinder.sources.cache import cache_folder
    from opfinder.sources.cache_contents import cache_entries, clean_cache

    folder = cache_folder()
    with reporting_errors(as_json):
        if action == "list" and not (names or stale or force):
            entries = cache_entries()
            print(json_line(cache_json(folder, entries)) if as_json else cache_listing(folder, entries))
        elif action == "clean":
            cleaning = clean_cache(names or (), only_stale=stale, force=force)
            removed = cleaning.removed
            print(json_line(cache_json(folder, removed)) if as_json else f"Removed {cache_total(removed)}")
            for entry in cleaning.kept:
                notice(f"kept {entry.path}, which you edited; to remove it add --force")
        else:
            raise UsageError("use `opfinder cache list` or `opfinder cache clean [NAME]...`")
