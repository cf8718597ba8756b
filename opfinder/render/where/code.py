"""The code of each device's kernel, highlighted."""

from rich.syntax import Syntax
from rich.text import Text

from opfinder.model import Answer, Node
from opfinder.render.terminal import console, place, printable

_MOST_LINES = 120
_LEXERS = {"py": "python", "yaml": "yaml", "cu": "cuda", "cuh": "cuda", "mm": "objective-c++"}


def print_code(answer: Answer, fetch_command: str) -> None:
    screen = console()
    for node in {(node.path, node.line): node for node in answer.best if node.path}.values():
        screen.print()
        if not answer.source.local_file(node.path or ""):
            screen.print(f"--show needs the source on disk; run `{fetch_command}`, or pass --source")
            return
        _print_span(node, node.end_line or node.line or 1, answer)
        if node.macro:  # the use shows only the arguments
            _print_span(Node("helper", *node.macro), None, answer)


def _print_span(node: Node, end: int | None, answer: Answer) -> None:
    """With no `end`, prints up to the first line that a backslash does not continue."""
    screen, file, first = console(), answer.source.local_file(node.path or ""), node.line or 1
    screen.print(Text.assemble((printable(node.name), "bold"), "  ", place(node, answer.source)))
    try:
        lines = file.read_bytes().decode(errors="replace").replace("\r", "").split("\n") if file else []
    except OSError as error:
        screen.print(f"cannot read it: {error.strerror}")
        return
    last = end or next((n for n in range(first, len(lines)) if not lines[n - 1].endswith("\\")), first)
    code = printable("\n".join(lines[first - 1 : last][:_MOST_LINES]))
    lexer = _LEXERS.get((node.path or "").rpartition(".")[2], "cpp")
    syntax = Syntax(code, lexer, theme="ansi_dark", line_numbers=True, start_line=first, word_wrap=True)
    screen.print(syntax, soft_wrap=False)
    if (hidden := last - first + 1 - _MOST_LINES) > 0:
        screen.print(f"... and {hidden} more lines", style="dim")
