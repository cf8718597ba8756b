"""The tree of calls, in as much detail as fits a screen or two."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

from rich.style import Style
from rich.text import Text

from opfinder.aten.dtypes import short_dtype
from opfinder.aten.names import OpName, is_aten_op
from opfinder.model import Source
from opfinder.render.terminal import node_link, printable
from opfinder.tracing.results import FORMATTING, Argument, Call, TensorInfo, Value, is_memory_transfer

_MAX_ITEMS = 6
_MIN_KERNEL_NAME = 32


class _Detail(IntEnum):
    ALL = 0
    NO_PLUMBING = 1  # no views and allocations inside an op
    OPS = 2  # an op's insides are a few names on its line
    GROUPS = 3  # so are those of a module without submodules, and of an autograd node


_MAX_LINES = {_Detail.NO_PLUMBING: 30, _Detail.OPS: 40, _Detail.GROUPS: 80}


@dataclass(frozen=True)
class DrawnTree:
    """The lines for one statement's calls."""

    lines: list[Text]
    shown: list[Call]  # each call that is named in the lines
    abridged: bool
    folded: bool = False  # views or allocations were left out


def call_tree(calls: Sequence[Call], source: Source, width: int, everything: bool) -> DrawnTree:
    """Draws the calls at the greatest detail that keeps within that detail's number of lines."""
    if everything:
        drawer = _TreeDrawer(source, None, _Detail.ALL)
        return DrawnTree(list(drawer.lines(calls, "")), drawer.shown, abridged=False)
    for detail, limit in _MAX_LINES.items():
        drawer = _TreeDrawer(source, width, detail)
        lines = list(islice(drawer.lines(calls, ""), limit + 1))
        if len(lines) <= limit:
            return DrawnTree(lines, drawer.shown, abridged=detail > _Detail.NO_PLUMBING, folded=drawer.folded)
    return DrawnTree([*lines[:-1], Text("...", "dim")], drawer.shown, abridged=True)


def short_name(call: Call) -> str:
    """The call's name for a reader: `add.Tensor`, a class, a label or a GPU kernel."""
    if call.kind == "launch":
        return _kernel_name(call.op)
    return printable(OpName.parse(call.op).short if is_aten_op(call.op) else call.op)


class _TreeDrawer:
    def __init__(self, source: Source, width: int | None, detail: _Detail) -> None:
        self.shown: list[Call] = []
        self.folded = False
        self._source = source
        self._width = width
        self._detail = detail

    def lines(self, calls: Sequence[Call], indent: str) -> Iterator[Text]:
        for position, call in enumerate(calls, 1):
            branch, below = ("`- ", "   ") if position == len(calls) else ("|- ", "|  ")
            self.shown.append(call)
            room = self._width - len(indent + branch) if self._width else None
            children = self._visible(call)
            if children and self._collapses(call):
                first, *rest = self._collapsed(call, room or 0)
                yield Text.assemble((indent + branch, "dim"), first)
                yield from (Text.assemble((indent + below, "dim"), line) for line in rest)
            else:
                yield Text.assemble((indent + branch, "dim"), self._head(call, room))
                yield from self.lines(children, indent + below)

    def _visible(self, call: Call) -> Sequence[Call]:
        if call.op == FORMATTING and self._width:
            return ()
        if self._detail == _Detail.ALL or call.kind != "op":
            return call.children
        visible = [child for child in call.children if child.raised or not is_plumbing(child)]
        self.folded |= len(visible) < len(call.children)
        return visible

    def _collapses(self, call: Call) -> bool:
        if call.kind == "op":
            return self._detail >= _Detail.OPS and not call.raised
        return self._detail == _Detail.GROUPS and not _holds_module_or_error(call.children)

    def _collapsed(self, call: Call, room: int) -> list[Text]:
        """The call, and after it the distinct names of the calls inside, wrapped."""
        inside = list(self._working_calls(call, in_group=call.kind != "op"))
        if call.kind != "op" and not inside:
            inside = list(call.children)
        self.shown += inside
        lines = [self._head(call, room - 2).append(":" if call.kind != "op" else " >", "dim")]
        names = list({short_name(inner): inner for inner in inside}.values())
        for position, inner in enumerate(names, 1):
            name = self._name(inner)
            if position < len(names):
                name.append(",", "dim not bold")
            if len(lines[-1]) + 1 + len(name) > room:
                lines.append(Text("  "))
            lines[-1].append(" ").append(name)
        return lines

    def _working_calls(self, outer: Call, in_group: bool) -> Iterator[Call]:
        """The calls at any depth that are no plumbing. A group also drops its ops' launches and copies."""
        for call in self._visible(outer):
            if in_group and outer.kind == "op" and (call.kind == "launch" or call.role == "copies"):
                continue
            if call.kind in ("op", "launch") and not is_plumbing(call):
                yield call
            yield from self._working_calls(call, in_group)

    def _name(self, call: Call) -> Text:
        spans = node_link(call.answer[0], self._source).spans if call.answer else []
        color = {"module": "magenta", "autograd": "blue", "launch": "green"}.get(call.kind)
        style = Style(bold=call.kind == "op", color=color, link=spans[0].link if spans else None)
        whole = call.kind == "launch" and self._width is None
        return Text(printable(call.op) if whole else short_name(call), style)

    def _head(self, call: Call, room: int | None) -> Text:
        """The call's own line, cut to `room` columns where that is possible."""
        name, marks = self._name(call), _marks(call)
        match call.kind:
            case "module":
                names = call.modules if len(call.modules) < 4 else (call.modules[0], "...", call.modules[-1])
                label = f"{printable(', '.join(names))} " if names else ""
                return Text.assemble(label, "(", name, " backward)" if call.backward else ")", marks)
            case "launch":
                return _launch_line(call, name, marks, room)
            case "op" if call.inputs or call.outputs:
                return Text.assemble(name, _signature(call, room and room - len(name) - len(marks)), marks)
        return Text.assemble(name, marks)


def _marks(call: Call) -> Text:
    marks = Text()
    if call.count > 1:
        marks.append(f"  x{call.count:,}", "yellow")
    if call.raised:
        marks.append("  raised", "bold red")
    elif call.inferred:
        marks.append("  (inferred)", "dim")
    return marks


def _launch_line(call: Call, name: Text, marks: Text, room: int | None) -> Text:
    """The GPU kernel's name, and the functor that a generic kernel was launched with."""
    after = Text()
    if call.answer and call.answer[0].name != short_name(call):
        after.append(f" ({printable(call.answer[0].name)})")
    if call.note:
        after.append(f"  {call.note}", "dim")
    after.append(marks)
    fitting = max(room - len("GPU ") - len(after), _MIN_KERNEL_NAME) if room else len(name)
    if len(name) > fitting:
        name = name[: fitting - 3].append("...")
    return Text.assemble(("GPU ", "green"), name, after)


def is_plumbing(call: Call) -> bool:
    """Whether a call only views or allocates. Inside an op, those are folded."""
    if call.role == "views" and [getattr(value, "shape", None) for value in call.outputs] == [()]:
        return True  # also where `to` copies: that is a Python number taking the other operand's dtype
    touches_no_element = call.kind == "repeat" or call.role in ("views", "allocates")
    return touches_no_element and all(map(is_plumbing, call.children))


def only_delegates(call: Call) -> bool:
    """Whether an op leaves the computing to the ops below it."""
    return any(
        child.kind == "op" and child.role != "copies" and not is_plumbing(child) for child in call.children
    )


def _holds_module_or_error(calls: Sequence[Call]) -> bool:
    return any(
        call.kind == "module" or call.raised or _holds_module_or_error(call.children) for call in calls
    )


def _signature(call: Call, room: int | None) -> str:
    """The op's arguments and results. Drops the last arguments, then the results, until it fits."""
    arguments = [_argument(argument, call.device, room is None) for argument in call.inputs]
    results = ", ".join(_value(value, call.device, room is None) for value in call.outputs)
    arrow = f" -> {results}" if results else ""
    tensors = sum(isinstance(argument.value, TensorInfo) for argument in call.inputs)
    attempts = [(kept, arrow) for kept in range(len(arguments), max(tensors, 1) - 1, -1)]
    for kept, end in (*attempts, *((kept, "") for kept in range(len(arguments), -1, -1))):
        text = f"({_listed(arguments[:kept], len(arguments))}){end}"
        if room is None or len(text) <= room:
            break
    return printable(text)


def _listed(items: Sequence[str], total: int) -> str:
    """Joins the first few of `total` items, and marks that the rest are left out."""
    return ", ".join([*items, "..."] if len(items) < total else items)


def _argument(argument: Argument, device: str | None, whole: bool) -> str:
    value = _value(argument.value, device, whole)
    named = argument.by_keyword and (argument.name == "out" or not isinstance(argument.value, TensorInfo))
    return f"{argument.name}={value}" if named else value


def _value(value: Value, device: str | None, whole: bool) -> str:
    match value:
        case TensorInfo():
            layout = "" if value.layout == "strided" else f" {value.layout}"
            elsewhere = f" on {value.device}" if value.device not in (device, None) else ""
            name = f"{value.variable}: " if value.variable else ""
            dtype = short_dtype(value.dtype)
            return f"{name}{dtype}[{','.join(map(str, value.shape))}]{layout}{elsewhere}"
        case tuple():
            items = [_value(item, device, whole) for item in (value if whole else value[:_MAX_ITEMS])]
            return f"[{_listed(items, len(value))}]"
        case str():
            return value.removeprefix("torch.") if value.startswith("torch.") else repr(value)
        case float():
            return repr(value) if whole or len(repr(value)) < 9 else f"{value:.6g}"
        case int() if value == 2**63 - 1:
            return "INT_MAX"  # how an open-ended slice arrives
    return "..." if value is ... else str(value)


def _kernel_name(demangled: str) -> str:
    """A GPU kernel's name without its return type, namespaces and arguments."""
    if is_memory_transfer(demangled):
        return printable(demangled)
    head = re.split(r"[<(]", demangled.replace("(anonymous namespace)::", ""))[0]
    return printable(re.split(r"::| ", head)[-1])
