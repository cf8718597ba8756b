"""A list of operators in the terminal, one on a line so that it can be searched and counted."""

from collections.abc import Callable, Iterable, Iterator

from opfinder.model import Operator, Source
from opfinder.render.styled import Text
from opfinder.render.terminal import link, printable
from opfinder.render.where.wording import memory_summary

_NAME_WIDTH = 28


def operator_lines(
    operators: Iterable[Operator], source: Source, permalink: Callable[[str, int], str | None]
) -> Iterator[Text]:
    for operator in operators:
        home = operator.binding or operator
        remarks = memory_summary(operator)
        if operator.generated:
            remarks.append("generated")
        if operator.falls_back:
            remarks.insert(0, "falls back to the CPU")
        yield Text.assemble(
            printable(operator.op).ljust(_NAME_WIDTH) + " ",
            link(home.path, home.line, source, permalink(home.path, home.line)),
            (printable(f"  {'; '.join(remarks)}".rstrip()), "dim"),
        )
