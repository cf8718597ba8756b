"""Joins the two recordings of a statement into one tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from opfinder.tracing.ops.execution_trace import Record, RecordedTensor, read_execution_trace
from opfinder.tracing.protocol import VARIABLES_AFTER, VARIABLES_BEFORE, ProfiledTensor, Span
from opfinder.tracing.results import OTHER_THREADS, UNFINISHED


@dataclass(frozen=True)
class Recording:
    """The ranges of one statement, nested."""

    roots: list[Record]
    before: dict[str, RecordedTensor]  # the variables, with the ids that they have in this recording
    after: dict[str, RecordedTensor]
    is_readable: bool  # it has the ranges that the worker itself opens around every statement


def load_recording(path: Path, spans: Sequence[Span]) -> Recording:
    """Reads the execution trace at `path`, and completes it with the profiler's spans if there are any."""
    records = read_execution_trace(path)
    marks = {record.name: record for record in records if record.name in (VARIABLES_BEFORE, VARIABLES_AFTER)}
    main_thread = marks[VARIABLES_BEFORE].thread if VARIABLES_BEFORE in marks else None
    rank = {start: index for index, start in enumerate(sorted(record.start for record in records))}
    threads: dict[int, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.start):
        threads[record.thread].append(record)
    profiled: dict[int, list[Span]] = defaultdict(list)
    for span in spans:
        profiled[span.thread].append(span)

    if spans:  # the profiler follows autograd's threads, but no others
        roots = [
            root
            for thread, own in profiled.items()
            for root in _nest(_join(own, threads.pop(thread, []), rank))
        ]
        roots.sort(key=lambda record: record.start)
    else:
        roots = _nest(threads.pop(main_thread, []) if main_thread else [])
        if orphans := [root for root in roots if root.orphan and root.name != VARIABLES_AFTER]:
            roots = [root for root in roots if not root.orphan] + [_group(UNFINISHED, orphans)]
    if threads:
        roots.append(_group(OTHER_THREADS, [root for own in threads.values() for root in _nest(own)]))
    return Recording(
        [root for root in roots if root.name not in (VARIABLES_BEFORE, VARIABLES_AFTER)],
        _named(marks.get(VARIABLES_BEFORE)),
        _named(marks.get(VARIABLES_AFTER)),
        is_readable=bool(marks),
    )


def walk_records(records: Sequence[Record]) -> Iterator[Record]:
    """Every record of a tree, parents first."""
    pending = list(reversed(records))
    while pending:
        yield (record := pending.pop())
        pending += reversed(record.children)


def _join(spans: list[Span], records: list[Record], rank: dict[int, int]) -> list[Record]:
    """One record per span. Both lists are in order of start, but `records` lacks the ops that raised."""
    joined: list[Record | None] = [None] * len(spans)
    position, previous = 0, None
    for record in records:
        # Ranges are numbered as they start, so a number that no record has belongs to a lost one.
        lost = record.start - previous - (rank[record.start] - rank[previous]) if previous is not None else 0
        previous = record.start
        index = position + lost
        if index >= len(spans) or spans[index].name != record.name:
            nearby = range(position, min(index + 2, len(spans)))
            index = next((other for other in nearby if spans[other].name == record.name), -1)
        if index >= 0:
            joined[index], position = record, index + 1
    return [_timed(record, span) for record, span in zip(joined, spans, strict=True)]


def _timed(record: Record | None, span: Span) -> Record:
    """The record with the span's times and launches; a new one for an op that never returned."""
    if record is None:
        inputs = tuple(map(_recorded, span.inputs))
        record = Record(span.name, span.thread, span.start, span.end, inputs=inputs, returned=False)
    if len(record.inputs) == len(span.inputs):
        record.inputs = tuple(map(_completed, record.inputs, span.inputs))
    record.start, record.end, record.launches = span.start, span.end, span.launches
    return record


def _completed(value: object, profiled: object) -> object:
    """Adds the device and layout, which the execution trace lacks for a tensor that is not dense."""
    if isinstance(value, RecordedTensor) and not value.device and isinstance(profiled, ProfiledTensor):
        return value._replace(device=profiled.device, layout=profiled.layout)
    return value


def _recorded(value: object) -> object:
    if isinstance(value, ProfiledTensor):
        return RecordedTensor(value.shape, value.dtype, value.device, layout=value.layout)
    return tuple(map(_recorded, value)) if isinstance(value, tuple) else value


def _nest(records: Iterable[Record]) -> list[Record]:
    """Nests one thread's ranges, given by start: each lies inside the earlier ones that end after it."""
    roots: list[Record] = []
    enclosing: list[Record] = []
    for record in records:
        while enclosing and enclosing[-1].end < record.end:
            enclosing.pop()
        (enclosing[-1].children if enclosing else roots).append(record)
        enclosing.append(record)
    return roots


def _group(name: str, children: list[Record]) -> Record:
    return Record(name, thread=0, start=0, end=0, children=children)


def _named(mark: Record | None) -> dict[str, RecordedTensor]:
    pairs = zip(mark.inputs[::2], mark.inputs[1::2], strict=True) if mark else ()
    return {unquote(str(name)): tensor for name, tensor in pairs if isinstance(tensor, RecordedTensor)}
