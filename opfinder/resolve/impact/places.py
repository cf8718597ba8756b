"""What changed: the places that a user names, or else all that a checkout differs in."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opfinder.errors import NotFoundError, SourceError, UsageError
from opfinder.indexers.corpus import wanted_file
from opfinder.model import Source
from opfinder.resolve.impact.outline import is_test_file, test_files
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.queries.place_lookup import indexed_paths
from opfinder.resolve.queries.reports import Location
from opfinder.sources.changes import Base, FileChange, changed_files, find_base
from opfinder.sources.git import GitError
from opfinder.support.pasted import plain, unwrapped

_PLACE = re.compile(r"(.*?)(?:(?::|#L)(\d{1,7})(?:-L?(\d{1,7})|:\d+)?:?)?", re.S)


class Change(NamedTuple):
    """The changed files by path, whether they are indexed or not."""

    files: dict[str, FileChange]
    base: Base | None = None  # None if the user named the places


def checkout_change(source: Source, named_base: str | None) -> Change:
    """All in which a checkout differs from `named_base`, or from where the user's own work starts."""
    if not (root := _checkout(source)):
        raise UsageError(
            "the source is no git checkout, so it has no changes; name files, as in FILE or FILE:LINE"
        )
    try:
        base = find_base(root, named_base)
        return Change(
            changed_files(root, base.commit, lambda path: wanted_file(path) or is_test_file(path)), base
        )
    except (GitError, OSError) as error:
        raise SourceError(
            f"cannot tell what changed in {root}: {error}; check git status there, or name the files"
        ) from None


def named_change(source: Source, graph: Graph, places: Sequence[str]) -> Change:
    """The files and lines that `FILE`, `FILE:LINE` and `FILE:FIRST-LAST` stand for."""
    files: dict[str, FileChange] = {}
    unknown = []
    for place in places:
        written, lines = _read_place(place)
        paths = written and (
            indexed_paths(graph, Location(written, 0)) or _meant(written, test_files(source))
        )
        if len(paths) > 1:
            raise NotFoundError(f"{len(paths)} files are named {Path(written).name}; add a folder", paths)
        if paths:
            before = files.get(paths[0], FileChange(lines=())).lines
            files[paths[0]] = FileChange([*before, lines] if lines and before is not None else None)
        else:
            unknown.append(written)
    # `git diff --name-only` lists deleted files too, and only git still knows what they held.
    if _checkout(source) and any(map(wanted_file, unknown)):
        changed = checkout_change(source, None).files
        files |= {path: changed[path] for path in unknown if path in changed}
    if not files:
        raise NotFoundError(
            f"no indexed file is {unknown[0][-200:]}; for an extension's file, add --extra DIR"
        )
    return Change({**dict.fromkeys(unknown, FileChange()), **files})


def _read_place(place: str) -> tuple[str, range | None]:
    match = _PLACE.fullmatch(unwrapped(plain(place)).replace("\\", "/"))
    assert match  # every part of the pattern may be empty
    written, first, last = match.groups()
    if first and not 0 < int(first) <= int(last or first):
        raise UsageError(f"{place} names no lines; write FILE:LINE or FILE:FIRST-LAST, counted from 1")
    return written, range(int(first), int(last or first) + 1) if first else None


def _meant(written: str, paths: Sequence[str]) -> list[str]:
    """The paths that end with what was written, or that it ends with."""
    given = "/" + written.removeprefix("./")
    return [path for path in paths if given.endswith(f"/{path}")] or [
        path for path in paths if path.endswith(given)
    ]


def _checkout(source: Source) -> Path | None:
    return source.root if source.root and os.path.lexists(source.root / ".git") else None
