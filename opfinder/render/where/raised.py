"""An error in the terminal: its words, the user's line, the operator and the check."""

import textwrap
from collections.abc import Iterator, Sequence

from opfinder.model import Answer, Failure, Node, Ranked, Source
from opfinder.render.styled import Text
from opfinder.render.terminal import node_link, printable
from opfinder.render.where.layout import LABEL_WIDTH, clipped, labelled, row
from opfinder.render.where.wording import node_marks

_MOST_OTHERS = 3
_MOST_HEADING_LINES = 3
_LEAST_WEIGHT = 0.005


def error_heading(failure: Failure, version: str, width: int) -> Iterator[Text]:
    *above, last = textwrap.wrap(
        printable(failure.error), max(width, 20), max_lines=_MOST_HEADING_LINES, placeholder="..."
    ) or [""]
    yield from (Text(line, "bold") for line in above)
    yield from row(Text(last, "bold"), Text(version, "dim"), width)


def raised_lines(answer: Answer, width: int, everything: bool) -> Iterator[Text]:
    """The call that failed, the likeliest place with its condition and values, and then the others."""
    if answer.failure:
        yield from _call(answer.failure, width)
    if not answer.raised:
        return
    first, *others = answer.raised
    yield from _place("raised", first, answer.source, width)
    yield from labelled("requires", [first.condition] if first.condition else [], width)
    yield from labelled("values", [f"{expression} was {value}" for expression, value in first.values], width)
    shown = others if everything else others[:_MOST_OTHERS]
    for rank, other in enumerate(shown):
        yield from _place("" if rank else "or", other, answer.source, width)
    if hidden := len(others) - len(shown):
        yield from labelled("", [f"and {hidden} more; --all shows them"], width)


def advice_lines(failure: Failure, width: int) -> Iterator[Text]:
    """The errors that were passed over, the command that tells more, and what decided the ranking."""
    for rank, other in enumerate(failure.others):
        yield Text.assemble(_label("" if rank else "also"), clipped(other, width - LABEL_WIDTH))
    if failure.command:
        yield Text.assemble(_label("next"), printable(failure.command))
        yield from labelled("", [failure.command_tells or ""], width)
    yield from labelled("why", _reasons(failure.why[: _MOST_OTHERS + 1]), width)


def _call(failure: Failure, width: int) -> Iterator[Text]:
    if failure.wrappers:
        yield from labelled("inside", [", ".join(failure.wrappers)], width)
    if failure.rank is not None:
        yield from labelled("rank", [str(failure.rank)], width)
    if line := failure.user_line:
        path = line.path.rpartition("-packages/")[2]
        code = clipped(line.code or line.function, width - LABEL_WIDTH).plain
        where = Text(printable(f"{path}:{line.line}" if line.line else path), "cyan")
        yield from row(Text.assemble(_label("called" if line.package else "yours"), code), where, width)
    yield from labelled("operator", [failure.operator or ""], width)


def _reasons(ranked: Sequence[Ranked]) -> Iterator[str]:
    """All the features of the first place, and for each rival those in which it differs."""
    first = dict(ranked[0].reasons) if ranked else {}
    for position, one in enumerate(ranked):
        weights = dict(one.reasons)
        base = first if position else {}
        gaps = {name: weights.get(name, 0) - base.get(name, 0) for name in {**base, **weights}}
        listed = "; ".join(
            f"{'' if name in weights else 'lacks: '}{name} ({round(gap, 2):+g})"
            for name, gap in gaps.items()
            if abs(gap) >= _LEAST_WEIGHT
        )
        yield f"{one.node.name} scores {one.cost:g}: {listed or 'a tie, and its operator is used no more'}"


def _label(label: str) -> Text:
    return Text(label.ljust(LABEL_WIDTH), "bold")


def _place(label: str, node: Node, source: Source, width: int) -> Iterator[Text]:
    name = Text.assemble(_label(label), printable(node.name), (node_marks(node), "dim"))
    return row(name, node_link(node, source), width)
