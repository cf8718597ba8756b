"""Answers `opfinder where` and `opfinder callers`, without importing typer."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from opfinder.api import Finder
from opfinder.cli.output import print_rendering, view_options
from opfinder.cli.progress import progress_bar
from opfinder.cli.streams import (
    new_notices,
    notice,
    open_finder,
    open_stdin,
    pasted_argument,
    report_error,
    reporting_errors,
)
from opfinder.errors import NotFoundError, OpfinderError, UsageError
from opfinder.model import Affected, Answer
from opfinder.render.json import answer_json, json_line, tests_json
from opfinder.render.views import Line, Rendering, ViewOptions
from opfinder.render.where.formats import FORMATS

_LINES_WITH_CODE = 150  # for one device
_LINES_OF_A_HINT = 2
# The parameter of `answer_queries` that each option sets.
_FLAGS = {
    **{f"--{name}": name for name in ("backward", "show", "why", "layers", "tests")},
    "--all": "everything",
    "--open": "open_best",
    "--json": "as_json",
}
_VALUES = {"--dtype": "dtype", "--profile": "profile", "--format": "format_name", "--source": "source"}
_REPEATED = {"--device": "device", "--extra": "extra"}


def plain_arguments(words: list[str]) -> dict[str, Any] | None:
    """The arguments of a well-formed `where`. None for help, a mistake or `--name=value`: typer reads those.

    Importing typer takes longer than a lookup's search.
    """
    arguments: dict[str, Any] = {"queries": []}
    rest = words[::-1]
    while rest:
        word = rest.pop()
        if word == "--":
            arguments["queries"] += reversed(rest)
            break
        if word == "-" or not word.startswith("-"):
            arguments["queries"].append(word)
        elif word in _FLAGS:
            arguments[_FLAGS[word]] = True
        elif word in _VALUES and rest:
            arguments[_VALUES[word]] = rest.pop()
        elif word in _REPEATED and rest:
            arguments.setdefault(_REPEATED[word], []).append(rest.pop())
        else:
            return None
    return arguments


def answer_queries(
    queries: list[str] | None,
    *,
    everything: bool = False,
    backward: bool = False,
    show: bool = False,
    device: list[str] | None = None,
    dtype: str | None = None,
    why: bool = False,
    layers: bool = False,
    tests: bool = False,
    profile: str | None = None,
    format_name: str = "terminal",
    open_best: bool = False,
    source: str | None = None,
    extra: list[str] | None = None,
    as_json: bool = False,
) -> int:
    """Does `opfinder where`, and returns its exit code."""
    format_name = _chosen_format(format_name, as_json)
    with reporting_errors(format_name == "json"):
        if profile is not None and (queries or format_name not in ("terminal", "json")):
            raise UsageError("--profile takes no query, and prints for the terminal or with --json")
        if tests and format_name not in ("terminal", "json"):
            raise UsageError("--tests prints for the terminal or with --json")
        if profile is None and not queries:
            queries = [pasted_argument("-") if sys.stdin and not sys.stdin.isatty() else ""]
        finder = open_finder(source, extra)
        if profile is not None:
            _show_profile(profile, finder, everything, as_json=format_name == "json")
    output, options = FORMATS[format_name], view_options(everything)

    def present(query: str) -> None:
        ask = partial(finder.where, query, device or (), backward=backward, dtype=dtype)
        with new_notices(finder):
            answer = ask(complete=everything or output.needs_whole_trail, why=why, layers=layers)
        if tests:
            rendering = _with_tests(answer, finder.tests(query), options, as_json=format_name == "json")
        else:
            rendering = output.view(answer, options)
        if show and not isinstance(rendering, str):
            rendering = _with_code(list(rendering), ask(), finder, dtype, options)
        print_rendering(rendering)
        if open_best:
            from opfinder.cli.opener import open_node

            open_node(answer.best[0], answer.source)

    exit_code = _present_each(queries or [], present, format_name)
    if (
        format_name == "terminal" and not exit_code
    ):  # the other formats are for programs, which wait for the exit
        _read_ahead(finder)
    return exit_code


def _read_ahead(finder: Finder) -> None:
    """Indexes the rest of a newly installed torch, once, while the user reads the first answer."""
    print(end="", flush=True)
    with reporting_errors(), new_notices(finder), progress_bar("Indexing for later queries") as progress:

        def report(done: int, total: int) -> None:
            if done == 1:  # in words too, since a pipe gets no bar
                notice("indexing torch once, to speed up later queries; Ctrl-C puts it off")
            progress(done, total)

        finder.workspace.index.read_ahead(report)


def answer_callers(
    names: list[str], format_name: str, source: str | None, extra: list[str] | None, as_json: bool
) -> int:
    """Does `opfinder callers`, and returns its exit code."""
    format_name = _chosen_format(format_name, as_json)
    with reporting_errors(format_name == "json"):
        finder = open_finder(source, extra)
    output, options = FORMATS[format_name], view_options(everything=True)

    def present(name: str) -> None:
        with new_notices(finder):
            answer = finder.callers(name)
        print_rendering(output.view(answer, options))

    return _present_each(names, present, format_name)


def _with_tests(answer: Answer, tests: Affected, options: ViewOptions, as_json: bool) -> Rendering:
    from opfinder.render.where.affected import suite_lines
    from opfinder.render.where.terminal import answer_lines

    if as_json:
        notes = [*answer.notes, *tests.notes]
        return json_line({**answer_json(answer), **tests_json(tests), "notes": notes})
    return [*answer_lines(answer, options), *suite_lines(tests, options)]


def _with_code(
    trail: list[Line], answer: Answer, finder: Finder, dtype: str | None, options: ViewOptions
) -> Rendering:
    from opfinder.render.where.code import listing_lines

    room = max(_LINES_WITH_CODE - len(trail) - _LINES_OF_A_HINT, _LINES_WITH_CODE // 3)
    listing = finder.code(answer, most_lines=None if options.everything else room, dtype=dtype)
    hint = finder.fetch_hint(answer.source.version)
    return [*trail, *listing_lines(listing, answer.source, hint, options.width)]


def _show_profile(file: str, finder: Finder, everything: bool, as_json: bool) -> None:
    from opfinder.profiles.hotspots import profile
    from opfinder.render.where.profile import profile_json, profile_lines

    found = profile(open_stdin() if file == "-" else file, top=100 if everything else 10, finder=finder)
    print_rendering(json_line(profile_json(found)) if as_json else profile_lines(found, view_options().width))


def _chosen_format(name: str, as_json: bool) -> str:
    with reporting_errors(as_json):
        if name not in FORMATS:
            raise UsageError(f"--format {name} is unknown; use one of: {', '.join(FORMATS)}")
    return "json" if as_json else name


def _present_each(queries: list[str], present: Callable[[str], None], format_name: str) -> int:
    """Returns the worst exit code. A failed query does not stop the others, but an unusable source does."""
    exit_code = 0
    for turn, query in enumerate(queries):
        if turn and FORMATS[format_name].blank_line_between_answers:
            print()
        try:
            present(_query_text(query))
        except OpfinderError as error:
            last_line = query.rstrip().rpartition("\n")[2][:1000] if "\n" in query else query  # of a log
            report_error(error, format_name == "json", query=last_line)
            exit_code = max(exit_code, error.exit_code)
            if not isinstance(error, NotFoundError | UsageError):
                break
    return exit_code


def _query_text(argument: str) -> str:
    """A lone `-` is standard input, unless that is a terminal: then it is the minus operator."""
    if argument != "-" or not sys.stdin or sys.stdin.isatty():
        return argument
    if not (text := pasted_argument(argument)).strip():
        raise UsageError(
            "nothing came on standard input; a program's errors need 2>&1 before the pipe, "
            "and the minus operator is: opfinder where 'a - b'"
        )
    return text
