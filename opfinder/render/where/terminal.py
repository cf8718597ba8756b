"""An answer in the terminal: the kernels first, then the trail, then what else to know."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opfinder.aten.dispatch_keys import layer_of_key
from opfinder.model import Answer, Identity, Node, Source, identity
from opfinder.render.styled import Text
from opfinder.render.terminal import node_link, printable, version_heading
from opfinder.render.views import ViewOptions
from opfinder.render.where.layout import LABEL_WIDTH, labelled, row
from opfinder.render.where.raised import advice_lines, error_heading, raised_lines
from opfinder.render.where.reasons import reason_lines
from opfinder.render.where.trail import TrailDrawing
from opfinder.render.where.wording import Marks, dtype_summary, operator_summary, support_warnings
from opfinder.resolve.layers.fused_names import fused_name

_WIDEST = 120
_UNBROKEN_QUERY_LENGTH = 50
_MOST_ORIGINS = 12
_MOST_BACKWARD = 3


class _Hit(NamedTuple):
    """One row of the headline."""

    devices: str  # empty below the first row of these devices
    node: Node


def answer_lines(answer: Answer, options: ViewOptions) -> Iterator[Text]:
    options = options._replace(width=min(options.width, _WIDEST))
    hits = list(_hits(answer, options.everything))
    marks = Marks()
    yield from _title(answer, options.width)
    for line in labelled("", support_warnings(answer), options.width, margin=0):
        line.stylize("bold red" if answer.unsupported else "yellow")
        yield line
    if raised := list(raised_lines(answer, options.width, options.everything)):
        yield from raised
        yield from [Text()] if hits else []
    yield from _headline(hits, answer.source, options.width, marks)
    if answer.layers:
        from opfinder.render.where.layers import layer_lines

        yield Text()
        yield from layer_lines(answer, options.width)
        if not options.everything:  # the layers take the trail's place on the screen
            yield from labelled("note", answer.notes, options.width)
            return
    drawing = TrailDrawing(answer.source, options, {identity(hit.node) for hit in hits}, marks)
    indent = "  " if options.everything and len(answer.nodes) > 1 else ""
    roots = [
        root for root in (answer.nodes if options.everything else _main_roots(answer)) if root.role != "raise"
    ]
    yield from [Text()] if roots else []
    for root in roots:
        yield from drawing.lines(root, lead="", indent=indent)
    if footer := list(_footer(answer, options)):
        yield Text()
        yield from footer


def _title(answer: Answer, width: int) -> Iterator[Text]:
    version = version_heading(answer.source)
    if answer.failure:
        return error_heading(answer.failure, version, width)
    asked = answer.query[:1000]
    query = textwrap.shorten(printable(asked), max(width - len(version) - 2, 20), placeholder="...")
    if query == "...":  # even its first word is too long
        query = printable(asked[:_UNBROKEN_QUERY_LENGTH]) + "..."
    return row(Text(query, "bold"), Text(version, "dim"), width)


def _hits(answer: Answer, everything: bool) -> Iterator[_Hit]:
    """The rows of the headline. Devices that agree share theirs."""
    groups: dict[tuple[Identity, ...], tuple[list[str], Sequence[Node]]] = {}
    for device, nodes in answer.answer.items():
        shown = (
            nodes
            if everything or not answer.is_device_specific or layer_of_key(device)
            else _best_and_its_arithmetic(nodes, len(answer.answer))
        )
        devices, _ = groups.setdefault(tuple(map(identity, shown)), ([], shown))
        devices.append(device.upper())
    for devices, shown in groups.values():
        for rank, node in enumerate(shown):
            is_labelled = not rank and (answer.is_device_specific or len(groups) > 1)
            yield _Hit(", ".join(devices) if is_labelled else "", node)


def _best_and_its_arithmetic(nodes: Sequence[Node], device_count: int) -> Sequence[Node]:
    """A device's first hit, and its second if that is the library call or kernel below the first.

    A composite has a kernel for each main operator, and sizes may choose among several GPU kernels.
    """
    if nodes and nodes[0].note_kind == "part":
        return [node for node in nodes if node.note_kind == "part"]
    if nodes[1:] and nodes[1].condition:
        return [nodes[0], *(node for node in nodes[1:] if node.condition)]
    if len(nodes) < 2 or not nodes[1].main:
        return nodes[:1]
    best, second = nodes[:2]
    is_shared = not best.devices and device_count > 1
    if second.role == "library" or (second.role == "kernel" and not is_shared):
        return best, second
    return (best,)


def _headline(hits: Sequence[_Hit], source: Source, width: int, marks: Marks) -> Iterator[Text]:
    margin = max((len(hit.devices) for hit in hits if len(hit.devices) <= LABEL_WIDTH), default=3)
    for devices, node in hits:
        if len(devices) > margin:
            yield Text(devices, "green")
            devices = ""
        name = Text.assemble(
            (devices.ljust(margin + 1) if margin else "", "green"),
            (printable(node.name), "bold"),
            (printable(marks.of(node)), "dim"),
        )
        yield from row(name, node_link(node, source), width)
        if node.condition:
            condition = node.condition if node.condition_kind == "else" else f"if {node.condition}"
            for line in labelled("", [condition], width, margin + 3):
                line.stylize("dim")
                yield line


def _is_forward(answer: Answer) -> bool:
    return answer.nodes[0].role != "backward"


def _main_roots(answer: Answer) -> list[Node]:
    """The backward of a forward trail goes in the footer instead."""
    roots = [root for root in answer.nodes if root.main]
    return [root for root in roots if root.role != "backward"] if _is_forward(answer) else roots


def _footer(answer: Answer, options: ViewOptions) -> Iterator[Text]:
    if answer.file:
        yield from labelled("runs for", [", ".join(answer.reached_from)], options.width)
        return
    if not options.everything:  # the whole trail shows these itself
        yield from _backward(answer, options.width)
        yield from labelled("dtypes", _dtypes(answer), options.width)
        yield from labelled("used by", _origins(answer.reached_from), options.width)
    if answer.operators and not fused_name(answer.query):  # those are several operators, and no overloads
        yield from labelled("forms", [operator_summary(answer.operators)], options.width)
    yield from labelled("note", answer.notes, options.width)
    yield from advice_lines(answer.failure, options.width) if answer.failure else ()
    yield from reason_lines(answer.why, options.width)


def _backward(answer: Answer, width: int) -> Iterator[Text]:
    nodes = [
        node for node in answer.nodes if node.role == "backward" and node.name not in answer.reached_from
    ]
    if not _is_forward(answer) or not any(node.main for node in nodes):
        return
    if len(nodes) == 1:
        name = Text.assemble(("backward".ljust(LABEL_WIDTH), "bold"), printable(nodes[0].name))
        yield from row(name, node_link(nodes[0], answer.source), width)
        return
    names = [node.name for node in nodes[:_MOST_BACKWARD]]
    if len(nodes) > _MOST_BACKWARD:
        names.append("...")
    yield from labelled("backward", [f"that of the operators it calls: {', '.join(names)}"], width)


def _dtypes(answer: Answer) -> list[str]:
    """The dtypes that each device's first hit admits. Devices that agree share a paragraph."""
    devices_by_summary: dict[str, list[str]] = {}
    for device, nodes in answer.answer.items():
        if nodes and nodes[0].dtypes:
            devices_by_summary.setdefault(dtype_summary(nodes[0].dtypes), []).append(device.upper())
    return [f"{', '.join(devices)}: {summary}" for summary, devices in devices_by_summary.items()]


def _origins(reached_from: Sequence[str]) -> list[str]:
    if not reached_from:
        return []
    names = list(reached_from[:_MOST_ORIGINS])
    if hidden := len(reached_from) - len(names):
        names.append(f"and {hidden} more")
    return [", ".join(names), "for the ways from these, use: opfinder callers"]
