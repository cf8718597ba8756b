"""The tree of calls, in as much detail as fits a screen or two."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

from rich.style import Style
from rich.text import Text

from opfinder.model import Source
from opfinder.render.terminal import place, printable
from opfinder.tracing.results import FORMATTING, Argument, Call, TensorInfo, Value

# Allocation and bookkeeping: the first things to go from inside an op when space is short.
_PLUMBING = re.compile(
    r"aten::(as_strided_?|empty(_like|_strided)?|new_empty(_strided)?|resize_|resolve_(conj|neg)|result_type"
    r"|detach|alias|expand|view|_unsafe_view|_reshape_alias|t|transpose|permute|(un)?squeeze|select|slice"
    r"|narrow|to|reshape|contiguous)(\.|$)"
)
_MOVEMENT = re.compile(r"aten::(copy_|clone|_to_copy|fill_|zero_|zeros|item|_local_scalar_dense)(\.|$)")
_DTYPE = re.compile(r"^(b?f|[iuc])[a-z]*(\d+)$")
_MAX_ITEMS = 6
_MIN_KERNEL_NAME = 32


class _Detail(IntEnum):
    ALL = 0
    NO_PLUMBING = 1
    OPS = 2  # an op's insides are a few names on its line
    GROUPS = 3  # so are those of a module without submodules, and of an autograd node


_MAX_LINES = {_Detail.ALL: 24, _Detail.NO_PLUMBING: 30, _Detail.OPS: 40, _Detail.GROUPS: 80}


@dataclass(frozen=True)
class Tree:
    lines: list[Text]
    shown: list[Call]  # each call that is named in the lines
    abridged: bool


def call_tree(calls: Sequence[Call], source: Source, width: int, everything: bool) -> Tree:
    if everything:
        drawer = _Drawer(source, None, _Detail.ALL)
        return Tree(list(drawer.lines(calls, "")), drawer.shown, abridged=False)
    for detail, limit in _MAX_LINES.items():
        drawer = _Drawer(source, width, detail)
        lines = list(islice(drawer.lines(calls, ""), limit + 1))
        if len(lines) <= limit:
            return Tree(lines, drawer.shown, abridged=detail != _Detail.ALL)
    return Tree([*lines[:-1], Text("...", "dim")], drawer.shown, abridged=True)


def short_name(call: Call) -> str:
    if call.kind == "launch":
        return _kernel_name(call.op)
    return printable(call.op.removeprefix("aten::"))


class _Drawer:
    def __init__(self, source: Source, width: int | None, detail: _Detail) -> None:
        self.shown: list[Call] = []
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
        return [child for child in call.children if child.raised or not is_plumbing(child)]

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
            name = self._name(inner).append("," * (position < len(names)), "dim not bold")
            if len(lines[-1]) + 1 + len(name) > room:
                lines.append(Text("  "))
            lines[-1].append(" ").append(name)
        return lines

    def _working_calls(self, outer: Call, in_group: bool) -> Iterator[Call]:
        """At any depth. A group has too many to name the launches, or the copies that its ops make."""
        for call in self._visible(outer):
            if in_group and outer.kind == "op" and (call.kind == "launch" or _MOVEMENT.match(call.op)):
                continue
            if call.kind in ("op", "launch") and not is_plumbing(call):
                yield call
            yield from self._working_calls(call, in_group)

    def _name(self, call: Call) -> Text:
        link = place(call.answer[0], self._source).style if call.answer else None
        color = {"module": "magenta", "autograd": "blue", "launch": "green"}.get(call.kind)
        style = Style(
            bold=call.kind == "op", color=color, link=link.link if isinstance(link, Style) else None
        )
        whole = call.kind == "launch" and self._width is None
        return Text(printable(call.op) if whole else short_name(call), style)

    def _head(self, call: Call, room: int | None) -> Text:
        tail = Text.assemble(
            (f"  x{call.count:,}" if call.count > 1 else "", "yellow"),
            ("  raised" if call.raised else "", "bold red"),
            ("  (inferred)" if call.inferred and not call.raised else "", "dim"),
        )
        name = self._name(call)
        match call.kind:
            case "module":
                names = call.modules if len(call.modules) < 4 else (call.modules[0], "...", call.modules[-1])
                label = f"{printable(', '.join(names))} " if names else ""
                return Text.assemble(label, "(", name, " backward)" if call.backward else ")", tail)
            case "launch":
                inner = [node.name for node in call.answer[:1] if node.name != short_name(call)]
                after = Text.assemble(
                    *(f" ({printable(functor)})" for functor in inner),
                    (f"  {call.note}" if call.note else "", "dim"),
                    tail,
                )
                fitting = max(room - len("GPU ") - len(after), _MIN_KERNEL_NAME) if room else len(name)
                if len(name) > fitting:
                    name = name[: fitting - 3].append("...")
                return Text.assemble(("GPU ", "green"), name, after)
            case "op" if call.inputs or call.outputs:
                return Text.assemble(name, _signature(call, room and room - len(name) - len(tail)), tail)
        return Text.assemble(name, tail)


def is_plumbing(call: Call) -> bool:
    if call.op == "aten::to.dtype" and [getattr(value, "shape", None) for value in call.outputs] == [()]:
        return True  # a Python number on its way to the dtype of the other operand
    return bool(call.kind == "repeat" or _PLUMBING.match(call.op)) and all(map(is_plumbing, call.children))


def only_delegates(call: Call) -> bool:
    """Whether an op leaves the computing to the ops below it."""
    return any(
        child.kind == "op" and not (is_plumbing(child) or _MOVEMENT.match(child.op))
        for child in call.children
    )


def _holds_module_or_error(calls: Sequence[Call]) -> bool:
    return any(
        call.kind == "module" or call.raised or _holds_module_or_error(call.children) for call in calls
    )


def _signature(call: Call, room: int | None) -> str:
    """Drops the last arguments, then the result, until it fits."""
    arguments = [_argument(argument, call.device, room is None) for argument in call.inputs]
    results = ", ".join(_value(value, call.device, room is None) for value in call.outputs)
    arrow = f" -> {results}" if results else ""
    tensors = sum(isinstance(argument.value, TensorInfo) for argument in call.inputs)
    attempts = [(kept, arrow) for kept in range(len(arguments), max(tensors, 1) - 1, -1)]
    for kept, end in (*attempts, *((kept, "") for kept in range(len(arguments), -1, -1))):
        text = f"({', '.join([*arguments[:kept], *['...'] * (kept < len(arguments))])}){end}"
        if room is None or len(text) <= room:
            break
    return printable(text)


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
            dtype = _DTYPE.sub(r"\1\2", value.dtype)
            return f"{name}{dtype}[{','.join(map(str, value.shape))}]{layout}{elsewhere}"
        case tuple():
            items = [_value(item, device, whole) for item in (value if whole else value[:_MAX_ITEMS])]
            return f"[{', '.join([*items, *['...'] * (len(items) < len(value))])}]"
        case str():
            return value.removeprefix("torch.") if value.startswith("torch.") else repr(value)
        case float():
            return repr(value) if whole or len(repr(value)) < 9 else f"{value:.6g}"
        case 9223372036854775807:
            return "INT_MAX"  # how an open-ended slice arrives
    return "..." if value is ... else str(value)


def _kernel_name(demangled: str) -> str:
    """Without return type, namespaces and arguments; `--all` shows the whole."""
    if demangled.startswith(("Memcpy", "Memset")):
        return printable(demangled)
    head = re.split(r"[<(]", demangled.replace("(anonymous namespace)::", ""))[0]
    return printable(re.split(r"::| ", head)[-1])
