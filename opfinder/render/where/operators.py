"""A list of operators in the terminal, one on a line so that it can be searched and counted."""

from collections.abc import Callable, Sequence

from rich.text import Text

from opfinder.model import Node, Operator, Source
from opfinder.render.terminal import console, place, printable
from opfinder.render.where.remarks import memory_summary

_NAME_WIDTH = 28


def print_operators(
    operators: Sequence[Operator], source: Source, permalink: Callable[[str, int], str | None]
) -> None:
    screen = console()
    for operator in operators:
        home = operator.binding or operator
        remarks = memory_summary(operator) + ["generated"] * operator.generated
        screen.print(
            Text.assemble(
                printable(operator.op).ljust(_NAME_WIDTH) + " ",
                place(Node("op", operator.op, home.path, home.line, permalink(home.path, home.line)), source),
                (printable(f"  {'; '.join(remarks)}".rstrip()), "dim"),
            )
        )
