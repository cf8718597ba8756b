"""An answer in the terminal: the kernels first, then the trail, then what else to know."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from opfinder.model import Answer, Node, identity
from opfinder.render.terminal import console, place, printable
from opfinder.render.where.remarks import dtype_summary, operator_summary

_WIDEST = 120
_LABEL_WIDTH = 9
_MOST_ORIGINS, _MOST_BACKWARD = 12, 3
_GUIDES = {True: ("├ ", "└ ", "│ "), False: ("|-", "`-", "| ")}


def print_answer(answer: Answer, everything: bool = False) -> None:
    screen = console()
    page = _Page(answer, everything, min(screen.width, _WIDEST), screen.encoding.startswith("utf"))
    screen.print(Text("\n").join(page.lines()))


class _Page:
    def __init__(self, answer: Answer, everything: bool, width: int, is_unicode: bool) -> None:
        self._answer, self._everything, self._width = answer, everything, width
        self._guides = _GUIDES[is_unicode]
        self._leading = list(self._headline_nodes())
        self._placed = {identity(node) for _, node in self._leading}

    def lines(self) -> Iterator[Text]:
        answer = self._answer
        query = textwrap.shorten(printable(answer.query), max(self._width - 20, 20), placeholder="...")
        yield from self._row(
            Text(query if query != "..." else printable(answer.query[:50]) + "...", "bold"),
            Text(f"PyTorch {answer.source.version}", "dim"),
        )
        label_width = max((len(label) for label, _ in self._leading if len(label) <= _LABEL_WIDTH), default=3)
        for label, node in self._leading:
            if len(label) > label_width:
                yield Text(label, "green")
                label = ""
            name = Text.assemble(
                (label.ljust(label_width + 1), "green"), (printable(node.name), "bold"), _marks(node)
            )
            yield from self._row(name, place(node, answer.source))
        yield Text()
        forward = answer.nodes[0].role != "backward"
        for root in answer.nodes:
            if self._everything or (root.main and not (forward and root.role == "backward")):
                yield from self._tree(root, "", "  " * (self._everything and len(answer.nodes) > 1))
        yield from self._footer(forward)

    def _headline_nodes(self) -> Iterator[tuple[str, Node]]:
        """Each device's best, and the arithmetic below it. Devices that agree share a line."""
        groups: dict[tuple[object, ...], tuple[list[str], list[Node]]] = {}
        for device, nodes in self._answer.answer.items():
            is_shared = bool(nodes) and not nodes[0].devices and len(self._answer.answer) > 1
            below = [
                node
                for node in nodes[1:2]
                if node.main and (node.role == "library" or (node.role == "kernel" and not is_shared))
            ]
            shown = list(nodes) if self._everything else [*nodes[:1], *below]
            groups.setdefault(tuple(map(identity, shown)), ([], shown))[0].append(device.upper())
        for devices, shown in groups.values():
            for rank, node in enumerate(shown):
                yield ("" if rank else ", ".join(devices)), node

    def _row(self, left: Text, right: Text) -> Iterator[Text]:
        """A place that does not fit goes whole on a line of its own."""
        gap = self._width - left.cell_len - right.cell_len
        if not right:
            yield left
        elif gap >= 1:
            yield Text.assemble(left, " " * gap, right)
        else:
            yield left
            yield Text.assemble(" " * max(self._width - right.cell_len, 0), right)

    def _tree(self, node: Node, lead: str, indent: str, is_choice: bool = False) -> Iterator[Text]:
        """Only a fork indents, so that a long chain of calls keeps its room."""
        name = printable(node.name)
        if not self._everything and node.note_kind == "repeated":
            node = replace(node, note=None)
        children = [child for child in node.children if self._everything or child.main]
        while not self._everything and len(children) == 1 and node.role == children[0].role == "op":
            name += f" -> {children[0].name.partition('::')[2]}"  # a structured operator's delegate
            children = [child for child in children[0].children if child.main]
        devices = (
            ",".join(node.devices)
            if node.role in ("impl", "kernel") and (is_choice or self._everything)
            else ""
        )
        left = Text.assemble(
            (lead, "dim"),
            (node.role + " ", "magenta"),
            name,
            (f" [{devices}]" * bool(devices), "green"),
            _marks(node),
        )
        condition = node.condition and (
            node.condition if node.condition_kind == "case" else f"if {node.condition}"
        )
        is_aside = not self._everything and not children and node.role in ("op", "stub") and node.called_at
        if is_aside:
            yield Text.assemble(
                left, self._clipped(f"  {condition}" if _is_plain(node) else "", left.cell_len)
            )
        elif not self._everything and identity(node) in self._placed:
            yield left  # its place is at the top
        else:
            yield from self._row(left, place(node, self._answer.source))
        is_telling = is_choice and node.role in ("op", "stub") and _is_plain(node)
        details = [condition] if condition and not is_aside and (self._everything or is_telling) else []
        if node.macro and (self._everything or identity(node) in self._placed):
            details.append(f"made by {node.macro.name}")
        if node.dtypes and self._everything:
            details.append(dtype_summary(node.dtypes))
        for detail in details:
            right = _macro_place(node, self._answer) if detail.startswith("made by ") else Text()
            yield from self._row(
                Text.assemble((indent, "dim"), self._clipped(f"  {detail}", len(indent))), right
            )
        fork, last, line = self._guides
        for turn, child in enumerate(children, 1):
            if len(children) == 1:
                yield from self._tree(child, indent, indent)
            elif turn < len(children):
                yield from self._tree(child, indent + fork, indent + line, True)
            else:
                yield from self._tree(child, indent + last, indent + "  ", True)

    def _clipped(self, text: str, used: int) -> Text:
        room, text = max(self._width - used, 12), printable(text.rstrip())
        return Text(text if len(text) <= room else text[: room - 3] + "...", "dim")

    def _footer(self, forward: bool) -> Iterator[Text]:
        answer = self._answer
        backward = [
            node for node in answer.nodes if node.role == "backward" and node.name not in answer.reached_from
        ]
        lines: list[Text] = []
        if forward and any(node.main for node in backward) and not self._everything:
            lines += self._backward(backward)
        if not self._everything:
            lines += self._labelled("dtypes", list(self._dtypes()))
        if answer.reached_from and not self._everything:
            hidden = len(answer.reached_from) - _MOST_ORIGINS
            more = f", and {hidden} more" * (hidden > 0)
            lines += self._labelled(
                "used by",
                [
                    ", ".join(answer.reached_from[:_MOST_ORIGINS]) + more,
                    "for the ways from these, use: opfinder callers",
                ],
            )
        if answer.operators:
            lines += self._labelled("forms", operator_summary(answer.operators))
        lines += self._labelled("note", answer.notes)
        if lines:
            yield Text()
            yield from lines

    def _backward(self, nodes: list[Node]) -> Iterator[Text]:
        if len(nodes) == 1:
            name = Text.assemble(("backward".ljust(_LABEL_WIDTH), "bold"), printable(nodes[0].name))
            return self._row(name, place(nodes[0], self._answer.source))
        names = ", ".join(node.name for node in nodes[:_MOST_BACKWARD]) + ", ..." * (
            len(nodes) > _MOST_BACKWARD
        )
        return self._labelled("backward", [f"that of the operators it calls: {names}"])

    def _dtypes(self) -> Iterator[str]:
        admitted: dict[str, list[str]] = {}
        for device, nodes in self._answer.answer.items():
            if dtypes := nodes[0].dtypes if nodes else ():
                admitted.setdefault(dtype_summary(dtypes), []).append(device.upper())
        return (f"{', '.join(devices)}: {summary}" for summary, devices in admitted.items())

    def _labelled(self, label: str, paragraphs: Sequence[str]) -> Iterator[Text]:
        room = max(self._width - _LABEL_WIDTH, 20)
        for paragraph in paragraphs:
            for line in textwrap.wrap(
                printable(paragraph), room, break_long_words=False, break_on_hyphens=False
            ):
                yield Text.assemble((label.ljust(_LABEL_WIDTH), "bold"), line)
                label = ""


def _is_plain(node: Node) -> bool:
    """An `else`, or one of several calls, says little without the code around it."""
    return node.condition_kind in ("if", "case") and not node.called_elsewhere


def _marks(node: Node) -> Text:
    found = ["generated"] * node.generated + ["inferred"] * node.inferred + [node.note or ""]
    return Text(printable(f" ({'; '.join(filter(None, found))})") if any(found) else "", "dim")


def _macro_place(node: Node, answer: Answer) -> Text:
    assert node.macro
    file_url = (node.url or "").partition("#")[0]
    url = f"{file_url}#L{node.macro.line}" if file_url and node.macro.path == node.path else None
    return place(Node("helper", *node.macro, url=url), answer.source)
