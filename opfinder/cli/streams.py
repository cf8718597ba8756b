"""What commands read from stdin and say on stderr: pastes, notices, progress and errors."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from opfinder.api import Finder
from opfinder.cli.progress import progress_bar
from opfinder.errors import NotFoundError, OpfinderError, UsageError
from opfinder.render.json import error_json, json_line
from opfinder.render.terminal import printable
from opfinder.support.pasted import LONGEST_PASTE, within_limit


def notice(message: str) -> None:
    """Tells the user something on stderr."""
    with suppress(OSError):  # a full or closed stderr must not cost the answer
        print(f"opfinder: {printable(message)}", file=sys.stderr)


def report_error(error: OpfinderError, as_json: bool, **json_fields: object) -> None:
    """Prints an error on stderr, and for a script also as JSON on stdout."""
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
        report_error(error, as_json)
        raise SystemExit(error.exit_code) from None
    except MemoryError:
        refusal = UsageError("there is not enough memory for this; try smaller shapes or files")
        report_error(refusal, as_json)
        raise SystemExit(refusal.exit_code) from None


def open_stdin() -> BinaryIO:
    if not sys.stdin:
        raise UsageError("standard input is closed; give the text as an argument, or pipe it in")
    return sys.stdin.buffer


def pasted_argument(argument: str) -> str:
    """The argument, or for `-` what comes on standard input."""
    if argument != "-":
        return argument
    return within_limit(open_stdin().read(4 * LONGEST_PASTE + 4).decode("utf-8-sig", "replace"))


def open_quietly(source: str | None, extra: list[str] | None) -> Finder:
    """Opens the index with a progress bar, and leaves its notices to the caller."""
    with progress_bar("Indexing") as progress:
        return Finder(source, extra=extra or (), progress=progress)


def open_finder(source: str | None, extra: list[str] | None = None, python: str | None = None) -> Finder:
    """Opens the index, and passes on what to know about it. `python` runs the torch that will be used."""
    finder = open_quietly(source, extra)
    for message in finder.for_interpreter(python).notices:
        notice(message)
    return finder


@contextmanager
def new_notices(finder: Finder) -> Iterator[None]:
    """Passes on the notices that arise in the block, since a wheel is read as lookups need it."""
    said = finder.notices
    yield
    for message in finder.notices:
        if message not in said:
            notice(message)
