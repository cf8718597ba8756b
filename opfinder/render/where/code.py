"""The code of each device's kernel, highlighted."""

from collections.abc import Iterator
from pathlib import Path

from rich.syntax import Syntax
from rich.text import Text

from opfinder.model import Answer, Node, Source
from opfinder.render.terminal import place, printable

_MOST_LINES = 120
_LINES_BEFORE_A_CHECK = 6
_LEXERS = {".py": "python", ".yaml": "yaml", ".cu": "cuda", ".cuh": "cuda", ".mm": "objective-c++"}


def code_listings(answer: Answer, fetch_command: str) -> Iterator[Text]:
    """A heading and a listing for each best hit, and for the macro that made it."""
    for node in {(node.path, node.line): node for node in answer.best if node.path}.values():
        yield Text()
        if not answer.source.local_file(node.path or ""):
            yield Text(f"--show needs the source on disk; run `{fetch_command}`, or pass --source")
            return
        yield from _listing(node, node.end_line or node.line or 1, answer.source)
        if node.macro:  # the use shows only the arguments
            yield from _listing(Node("helper", *node.macro), None, answer.source)


def _listing(node: Node, end: int | None, source: Source) -> Iterator[Text]:
    """With no `end`, runs to the first line that a backslash does not continue."""
    path, first = node.path or "", node.line or 1
    yield Text.assemble((printable(node.name), "bold"), "  ", place(node, source))
    file = source.local_file(path)
    try:
        lines = file.read_bytes().decode(errors="replace").replace("\r", "").split("\n") if file else []
    except OSError as error:
        yield Text(f"cannot read it: {error.strerror}")
        return
    first = max(first - _LINES_BEFORE_A_CHECK, 1) if node.role == "raise" else first
    last = end or next((n for n in range(first, len(lines)) if not lines[n - 1].endswith("\\")), first)
    code = printable("\n".join(lines[first - 1 : last][:_MOST_LINES]))
    lexer = _LEXERS.get(Path(path).suffix, "cpp")
    for number, line in enumerate(Syntax("", lexer, theme="ansi_dark").highlight(code).split(), first):
        yield Text.assemble((f"{number:>5} ", "dim"), line)
    if (hidden := last - first + 1 - _MOST_LINES) > 0:
        yield Text(f"... and {hidden} more lines", "dim")
