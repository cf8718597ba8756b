"""What a script needs of a backend, on the terminal and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from opfinder.aten.names import OpName
from opfinder.model import SupportKind
from opfinder.render.json import node_json, source_json
from opfinder.render.styled import Text
from opfinder.render.terminal import node_link, printable, version_heading
from opfinder.render.views import ViewOptions
from opfinder.render.where.layout import labelled, row
from opfinder.scripts.backend_needs import BackendNeeds, UsedOperator

_HEADINGS: dict[SupportKind, str] = {
    "decomposition": "A decomposition can stand in, under torch.compile or once registered",
    "fallback": "Fall back to the CPU",
    "cpu only": "Chosen for the CPU; the device takes another way, which is not checked",
    "composite": "Free by a composite",
    "kernel": "Have a kernel",
}
_NAMES_ONLY = ("decomposition", "composite", "kernel")
_STYLES = {"lacking": "bold red", "incomplete": "bold yellow", "served": "bold green"}
_CALLS_WIDTH = 9


def needs_lines(needs: BackendNeeds, options: ViewOptions) -> Iterator[Text]:
    title = Text.assemble(
        (printable(f"{needs.script}: "), "bold"), (_headline(needs), _STYLES[needs.verdict])
    )
    yield from row(title, Text(version_heading(needs.source), "dim"), options.width)
    yield from labelled("note", _notes(needs), options.width)
    for dtype, ops in needs.lacking_dtypes.items():
        yield from _heading(f"Called with {dtype}", len(ops))
        yield from labelled("", [", ".join(map(_short, ops))], options.width, margin=2)
    if needs.to_implement:
        yield from _heading("To implement", len(needs.to_implement))
        for op in needs.to_implement:
            yield from _needed_row(op, needs, options.width)
    for kind, heading in _HEADINGS.items():
        listed = [used for used in needs.operators if used.support.kind == kind]
        if not listed:
            continue
        yield from _heading(heading, len(listed))
        if kind in _NAMES_ONLY and not options.everything:
            names = ", ".join(f"{_short(used.support.op)}({used.calls:,})" for used in listed)
            yield from labelled("", [names], options.width, margin=2)
        else:
            for used in listed:
                yield from _row(used, needs, options.width)


def _headline(needs: BackendNeeds) -> str:
    device = needs.device.upper()
    kinds = Counter(used.support.kind for used in needs.operators)
    if needs.verdict == "lacking":
        operators = [_operators(len(needs.to_implement))] if needs.to_implement else []
        return f"{device} lacks {' and '.join([*operators, *needs.lacking_dtypes])}"
    if needs.ending:
        return "incomplete, the script stopped early"
    if needs.unseen:
        return "incomplete, some calls were not seen"
    if not needs.operators:
        return "no operator ran, so none was checked"
    if kinds["cpu only"]:
        return f"incomplete, {_operators(kinds['cpu only'])} not checked for {device}"
    if kinds["fallback"]:
        return f"{device} leaves {_operators(kinds['fallback'])} to the CPU"
    return f"{device} serves every operator"


def _notes(needs: BackendNeeds) -> Iterator[str]:
    if needs.ending:
        yield f"{needs.ending.message}, so later operators are not listed"
    elif not needs.operators:
        yield "give a script that runs the model, and its arguments after --"
    if needs.unseen:
        yield f"not seen, so not listed: {'; '.join(needs.unseen)}"
    if needs.lacking_dtypes:
        yield f"convert tensors of {' or '.join(needs.lacking_dtypes)} first, or keep them on the CPU"
    yield from needs.notes


def _operators(count: int) -> str:
    return f"{count} operator{'s' * (count != 1)}"


def _heading(text: str, count: int) -> Iterator[Text]:
    yield Text()
    yield Text(f"{text} ({count})", "bold")


def _needed_row(op: str, needs: BackendNeeds, width: int) -> Iterator[Text]:
    """An operator to implement, with the script's calls that wait for it."""
    waiting = [used for used in needs.operators if op in used.support.needs]
    others = ", ".join(_short(used.support.op) for used in waiting if used.support.op != op)
    text = f"{_short(op)}, for {others}" if others else _short(op)
    return labelled(f"{sum(used.calls for used in waiting):>7,}", [text], width, margin=_CALLS_WIDTH)


def _row(used: UsedOperator, needs: BackendNeeds, width: int) -> Iterator[Text]:
    support = used.support
    through = ", ".join(_short(op) for op in support.needs if op != support.op)
    name = Text.assemble(
        f"{used.calls:>7,}  ", printable(_short(support.op)), (through and f", by {through}", "dim")
    )
    return row(name, node_link(support.node, needs.source) if support.node else Text(), width)


def _short(op: str) -> str:
    return OpName.parse(op).short


def needs_json(needs: BackendNeeds) -> dict[str, Any]:
    return {
        "script": needs.script,
        "device": needs.device,
        "source": source_json(needs.source),
        "to_implement": needs.to_implement,
        "operators": [
            {**vars(support), "calls": calls, "node": support.node and node_json(support.node)}
            for support, calls in needs.operators
        ],
        "notes": needs.notes,
        "ending": needs.ending and asdict(needs.ending),
        "verdict": needs.verdict,
        "lacking_dtypes": needs.lacking_dtypes,
        "unseen": needs.unseen,
    }
