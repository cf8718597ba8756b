"""A list of operators in the terminal, one on a line so that it can be searched and counted."""

from collections.abc import Callable, Sequence

from rich.text import Text

from opfinder.model import Node, Operator, Source
from opfinder.render.remarks import memory_summary
from opfinder.render.terminal import console, place, printable

_NAME_WIDTH = 28


def print_operators(
    operators: Sequence[Operator], source: Source, permalink: Callable[[str, int], str | None]
) -> None:
    lines = []
    for operator in operators:
        path, line = (
            (operator.binding.path, operator.binding.line)
            if operator.binding
            else (operator.path, operator.line)
        )
        remarks = memory_summary(operator) + ["generated"] * operator.generated
        lines.append(
            Text.assemble(
                printable(operator.op).ljust(_NAME_WIDTH) + " ",
                place(Node("op", operator.op, path, line, permalink(path, line)), source),
                (printable(f"  {'; '.join(remarks)}".rstrip()), "dim"),
            )
        )
    screen = console()
    for text in lines:
        screen.print(text)
