"""A progress bar on stderr that costs nothing until there is progress to show."""

import atexit
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

_FIRST_LINE_SECONDS = 10.0
_MOST_SECONDS_BETWEEN_LINES = 60.0


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `report(done, total)`. Draws only on a terminal.

    A wheel is indexed as lookups need it, so reports may come after the block. Each job gets its own bar.
    """
    with ExitStack() as stack:
        draw: Callable[[int, int], None] | None = None

        def report(done: int, total: int) -> None:
            nonlocal draw
            if not draw:
                if not sys.stderr.isatty():  # asked first, since a bar puts its own object in stderr's place
                    return
                draw = stack.enter_context(_rich_bar(title))
                atexit.register(stack.close)  # gives the cursor back if such a job is interrupted
            draw(done, total)
            if done == total:
                stack.close()
                draw = None

        yield report


def script_progress() -> Callable[[int, int], None]:
    """Returns `report(calls, step)`, which prints a line now and then. A bar would cut into the script's."""
    started, due = time.monotonic(), _FIRST_LINE_SECONDS

    def report(calls: int, step: int) -> None:
        nonlocal due
        elapsed = time.monotonic() - started
        if elapsed >= due:
            due = elapsed + min(elapsed, _MOST_SECONDS_BETWEEN_LINES)
            with suppress(OSError):
                print(f"opfinder: step {step}, {calls:,} calls checked in {elapsed:.0f} s", file=sys.stderr)

    return report


@contextmanager
def _rich_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    with Progress(
        *columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
