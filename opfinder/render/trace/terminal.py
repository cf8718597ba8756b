"""A trace for the terminal: each statement with its calls and effects, then where the kernels are."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from opfinder.model import Node, Source
from opfinder.render.operands import operand_rows
from opfinder.render.terminal import legend, place, printable, version_heading
from opfinder.render.trace.effects import effect_paragraphs
from opfinder.render.trace.tree import call_tree, is_plumbing, only_delegates, short_name
from opfinder.render.where.wording import is_generated_binding
from opfinder.tracing.results import SETUP, SNIPPET, Call, Failure, KeyPass, Step, Trace

_LABEL_WIDTH = 10  # of the column that says what a line is about
_MAX_CODE_LINES = 6
_MAX_OUTPUT_LINES = 12
_MAX_KEY_LINES = 30
_MAX_TABLE_ROWS = 24
_MAX_NAME_WIDTH = 24
_MAX_SUMMARY_ROWS = 6  # for each phase
_LONG_TRACE = 200  # ops
_ENTERED = "*"
_STYLES = {"written": "bold red", "error": "bold red", "rebound": "bold yellow", "hint": "yellow"}


def trace_lines(trace: Trace, width: int = 80, everything: bool = False) -> list[Text]:
    """The whole view, wrapped to `width` columns. `everything` leaves out no op, argument or effect."""
    lines = list(_TraceView(trace, width, everything).lines())
    for line in lines:
        line.rstrip()
    return lines


def _row_name(call: Call) -> str:
    return "  on the GPU" if call.kind == "launch" else short_name(call)


def _key_lines(passes: Sequence[KeyPass]) -> Iterator[str]:
    for one in passes:
        composite = "; a composite" if one.is_composite else ""
        yield f"{' ' * one.depth}{short_name(Call(one.op))}: {one.key} ({one.because}{composite})"


def _failed_line(failure: Failure) -> str:
    if failure.file in (SNIPPET, None):
        return f"line {failure.line}"
    if failure.file == SETUP:
        return f"--setup line {failure.line}"
    return f"{failure.file}:{failure.line}"


class _TraceView:
    def __init__(self, trace: Trace, width: int, everything: bool) -> None:
        self._trace = trace
        self._source: Source = trace.source
        self._width = max(width, 40)
        self._everything = everything
        self._shown: list[Call] = []
        self._has_folds = False

    def lines(self) -> Iterator[Text]:
        trace = self._trace
        if trace.torch:
            yield from self._header()
        if sum(step.op_count for step in trace.steps) > _LONG_TRACE:
            yield from self._summary()
        for step in trace.steps:
            yield Text()
            yield from self._step(step)
        yield from self._kernels()
        if self._has_folds:
            yield Text("The views and allocations inside ops are folded; --all shows them.", "dim")
        if trace.failure:
            if trace.torch:
                yield Text()
            yield from self._failure(trace.failure)

    def _header(self) -> Iterator[Text]:
        trace = self._trace
        if trace.executed:
            ran = f"Ran on torch {trace.torch}"
            if trace.confirmed:
                ran += " under gdb"
            is_own_wheel = self._source.kind == "installed" and self._source.version == trace.torch
            ran += (
                legend(self._source) if is_own_wheel else f"; places are in {version_heading(self._source)}"
            )
            yield from (Text(line, "dim") for line in textwrap.wrap(printable(ran), self._width))
        else:
            statement = (
                f"Nothing ran: {trace.not_executed_because}. This is what the source of "
                f"{version_heading(self._source)} says for tensors on {trace.device}. Below an op are those "
                "it may call; which it does can depend on shapes and dtypes."
            )
            yield from (Text(line, "yellow") for line in textwrap.wrap(printable(statement), self._width))
        for position, (name, code) in enumerate(trace.assumed.items()):
            yield self._row("" if position else "assumed", Text(printable(f"{name} = {code}")))

    def _summary(self) -> Iterator[Text]:
        for phase, grouped in groupby(self._trace.summary, key=lambda row: row.phase):
            rows = list(grouped)
            listed = rows if self._everything else rows[: 0 if phase == "other" else _MAX_SUMMARY_ROWS]
            totals = f": {sum(row.count for row in rows):,} kernel calls of {len(rows):,} ops"
            yield Text()
            yield Text.assemble(
                (phase.capitalize(), "bold"), totals, ("; --all lists them" * (not listed), "dim")
            )
            for row in listed:
                start = Text(f"{row.count:>7,}  {short_name(Call(row.op))}  ")
                yield from self._beside(start, row.kernel) if row.kernel else [start]

    def _step(self, step: Step) -> Iterator[Text]:
        for position, line in enumerate(self._abridged(step.code.split("\n"), _MAX_CODE_LINES)):
            yield Text.assemble(("... " if position else ">>> ", "dim"), (printable(line), "bold"))
        if step.entry and (self._everything or not is_generated_binding(step.entry)):
            yield from self._located("entry", step.entry)
        tree = call_tree(step.ops, self._source, self._width, self._everything)
        self._shown += tree.shown
        yield from tree.lines
        if tree.abridged:
            yield Text(f"{step.op_count:,} ops in all; --all shows every one", "dim")
        self._has_folds |= tree.folded
        for position, line in enumerate(self._abridged(list(_key_lines(step.keys)), _MAX_KEY_LINES)):
            yield self._row("" if position else "keys", Text(printable(line)))
        for label, output in (("stdout", step.stdout), ("stderr", step.stderr)):
            for position, line in enumerate(self._abridged(output.splitlines(), _MAX_OUTPUT_LINES)):
                yield self._row("" if position else label, Text(printable(line)))
        for paragraph in effect_paragraphs([*step.effects, *filter(None, [step.result])], self._everything):
            yield from self._prose(paragraph.label, paragraph.sentences)
            for position, row in enumerate(paragraph.drawing):
                yield self._row("", Text(row, "" if position else "dim"))  # the first row is the caption
            yield from self._prose("hint", [paragraph.hint] if paragraph.hint else [])
        yield from self._prose("note", step.notes)

    def _kernels(self) -> Iterator[Text]:
        calls = self._calls_to_locate()
        if not calls:
            return
        yield Text()
        legend = f"  ({_ENTERED} entered under gdb)" if self._trace.confirmed else ""
        yield Text.assemble(("Where they are", "bold"), (legend, "dim"))
        listed = calls if self._everything else calls[:_MAX_TABLE_ROWS]
        column = min(max(len(_row_name(call)) for call in listed), _MAX_NAME_WIDTH) + 2
        for call in listed:
            name = Text(f"{_row_name(call)}  ".ljust(column))
            if not call.answer:
                yield from self._wrapped(name, [call.note or ""], "dim")
            for position, node in enumerate(call.answer):
                entered = node.name in call.entered
                if self._everything or position == 0 or entered or call.kind == "scope":
                    yield from self._beside(name, node, mark=_ENTERED if entered else "")
                    name = Text(" " * column)
        if len(listed) < len(calls):
            yield Text(f"and {len(calls) - len(listed)} more; --all shows every one", "dim")

    def _calls_to_locate(self) -> list[Call]:
        """The distinct calls that the trees name; if they are too many, those that compute come first."""
        rows: dict[tuple[str, str | None], Call] = {}
        for call in self._shown:
            key = short_name(call), call.answer[0].name if call.answer else None
            if (call.answer or (call.note and call.kind == "op")) and (key not in rows or call.entered):
                rows[key] = call
        if len(rows) <= _MAX_TABLE_ROWS or self._everything:
            return list(rows.values())
        return sorted(
            rows.values(), key=lambda call: (call.kind == "autograd", is_plumbing(call), only_delegates(call))
        )

    def _failure(self, failure: Failure) -> Iterator[Text]:
        yield from self._prose("error", failure.message.splitlines())
        if failure.code:
            yield self._row("at", Text(printable(f"{_failed_line(failure)}: {failure.code}")))
        if failure.op and failure.kind == "exception":
            yield self._row("raised by", Text(printable(failure.op), "bold"))
        yield from self._prose("in", [failure.module] if failure.module else [])
        rows = operand_rows(failure.operands)
        for row in rows:
            kind = row.kind.ljust(max(len(one.kind) for one in rows) + 2)
            yield self._row(printable(row.label), Text(printable(f"{kind}{row.origin}".rstrip())))
        yield from self._prose("index", [failure.bad_index] if failure.bad_index else [])
        if failure.raised:
            yield from self._located("check", failure.raised)
            yield from self._prose("requires", [failure.raised.condition] if failure.raised.condition else [])
        for node in failure.places:
            yield from self._located(node.role, node)
        yield from self._prose("hint", [failure.hint] if failure.hint else [])

    def _abridged(self, lines: list[str], limit: int) -> list[str]:
        if self._everything or len(lines) <= limit:
            return lines
        return [*lines[: limit - 1], f"[{len(lines) - limit + 1:,} more lines]"]

    def _row(self, label: str, text: Text) -> Text:
        return Text.assemble((label.ljust(_LABEL_WIDTH), _STYLES.get(label, "green")), text)

    def _prose(self, label: str, sentences: Sequence[str]) -> Iterator[Text]:
        return self._wrapped(self._row(label, Text()), sentences)

    def _wrapped(self, start: Text, sentences: Sequence[str], style: str = "") -> Iterator[Text]:
        room = max(self._width - len(start), 20)
        for sentence in map(printable, sentences):
            for line in textwrap.wrap(sentence, room, break_long_words=False, break_on_hyphens=False):
                yield Text.assemble(start, (line, style))
                start = Text(" " * len(start))

    def _located(self, label: str, node: Node) -> Iterator[Text]:
        return self._beside(self._row(label, Text()), node)

    def _beside(self, start: Text, node: Node, mark: str = "") -> Iterator[Text]:
        """A name and its place; on two lines where one is too narrow, since a path is never cut."""
        line = Text.assemble(start, printable(node.name), (mark, "bold green"))
        if node.generated:
            line.append(" (generated)", "dim")
        if node.inferred:
            line.append(" (inferred)", "dim")
        where = place(node, self._source)
        if len(line) + 2 + len(where) <= self._width:
            yield Text.assemble(line, "  ", where)
        else:
            yield line
            yield Text.assemble(" " * max(2, min(len(start), self._width - len(where))), where)
