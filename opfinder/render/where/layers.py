"""An operator's layers on the terminal, in the order in which a call passes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opfinder.model import Answer, Node, Source
from opfinder.render.styled import Text
from opfinder.render.terminal import node_link, printable
from opfinder.render.where.layout import labelled, row

_MARGIN = 14


def layer_lines(answer: Answer, width: int) -> Iterator[Text]:
    for layer, nodes in answer.layers.items():
        if not nodes:
            yield Text.assemble((layer.ljust(_MARGIN), "bold"), ("none", "dim"))
        merged = merged_by_device(nodes)
        for position, node in enumerate(merged):
            following = merged[position + 1 : position + 2]
            if any((other.note, other.children) == (node.note, node.children) for other in following):
                node = replace(node, note=None, children=())  # said once, below the last that shares it
            yield from _entry("" if position else layer, node, answer.source, width)
    if answer.compiled:
        yield from labelled("torch.compile", [answer.compiled], width, _MARGIN)


def merged_by_device(nodes: Sequence[Node]) -> list[Node]:
    """One node for the devices that share a line and a policy."""
    merged: dict[tuple[object, ...], Node] = {}
    for node in nodes:
        key = (node.name, node.path, node.line, node.note)
        merged[key] = replace(node, devices=merged[key].devices + node.devices) if key in merged else node
    return list(merged.values())


def _entry(label: str, node: Node, source: Source, width: int) -> Iterator[Text]:
    devices = f"{', '.join(node.devices).upper()} " if node.devices else ""
    name = Text.assemble((label.ljust(_MARGIN), "bold"), (devices, "green"), printable(node.name))
    yield from row(name.append(" (generated)" * node.generated, "dim"), node_link(node, source), width)
    for line in labelled("", [node.note or ""], width, _MARGIN + 2):
        line.stylize("dim")
        yield line
    for child in node.children:
        yield from row(Text(f"{'':{_MARGIN + 2}}{printable(child.name)}"), node_link(child, source), width)
