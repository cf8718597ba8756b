"""What a script needs of a backend, on the terminal and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

from rich.text import Text

from opfinder.aten.names import OpName
from opfinder.model import SupportKind
from opfinder.render.json import node_json, source_json
from opfinder.render.terminal import place, printable, version_heading
from opfinder.render.views import ViewOptions
from opfinder.render.where.layout import labelled, row
from opfinder.scripts.backend_needs import BackendNeeds, UsedOperator

_HEADINGS: dict[SupportKind, str] = {
    "missing": "To implement",
    "decomposition": "Free by a decomposition, under torch.compile or once the backend registers it",
    "fallback": "Fall back to the CPU",
    "cpu only": "Chosen for the CPU; the device takes another way, which is not checked",
    "composite": "Free by a composite",
    "kernel": "Have a kernel",
}
_SERVED = ("composite", "kernel")


def needs_lines(needs: BackendNeeds, options: ViewOptions) -> Iterator[Text]:
    device, lacking = needs.device.upper(), len(needs.to_implement)
    verdict = f"{device} lacks {lacking} of the operators" if lacking else f"{device} serves every operator"
    title = Text.assemble(
        (printable(f"{needs.script}: "), "bold"), (verdict, "bold red" if lacking else "bold green")
    )
    yield from row(title, Text(version_heading(needs.source), "dim"), options.width)
    ending = [f"{needs.ending.message}, so later operators are not listed"] if needs.ending else []
    yield from labelled("note", [*ending, *needs.notes], options.width)
    for kind, grouped in groupby(needs.operators, key=lambda used: used.support.kind):
        listed = list(grouped)
        yield Text()
        yield Text(f"{_HEADINGS[kind]} ({len(listed)})", "bold")
        if kind in _SERVED and not options.everything:
            names = ", ".join(f"{_short(used.support.op)}({used.calls:,})" for used in listed)
            yield from labelled("", [names], options.width, margin=2)
        else:
            for used in listed:
                yield from _row(used, needs, options.width)


def _row(used: UsedOperator, needs: BackendNeeds, width: int) -> Iterator[Text]:
    support = used.support
    through = ", ".join(_short(op) for op in support.needs if op != support.op)
    name = Text.assemble(
        f"{used.calls:>7,}  ", printable(_short(support.op)), (through and f", by {through}", "dim")
    )
    return row(name, place(support.node, needs.source) if support.node else Text(), width)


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
    }
