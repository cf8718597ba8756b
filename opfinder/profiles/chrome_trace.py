"""Reads the Chrome trace that `torch.profiler` exports, and joins each kernel to its launch."""

import math
import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import msgspec

from opfinder.errors import UsageError
from opfinder.profiles.timings import Context, Timings
from opfinder.resolve.queries.reports import Location


class _Kind(Enum):
    KERNEL = auto()  # or a copy: work on the device
    LAUNCH = auto()  # a call of the runtime or the driver
    OPERATOR = auto()
    ANNOTATION = auto()
    PYTHON = auto()


# In lower case. Older exporters have the later names of each row, or no category at all.
_KINDS = {
    **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"), _Kind.KERNEL),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "xpu_runtime", "runtime"), _Kind.LAUNCH),
    **dict.fromkeys(("cpu_op", "operator", ""), _Kind.OPERATOR),
    "user_annotation": _Kind.ANNOTATION,
    "python_function": _Kind.PYTHON,
}
_STARTS_WORK = re.compile(r"Launch|Memcpy|Memset|Enqueue")
_PYTHON_FUNCTION = re.compile(r"(.+\.py)\((\d+)\): (.+)")
# The profiler takes the folders of `sys.path` off, so these look like the user's files.
_NOT_THE_USERS = re.compile(r"(?:threading|contextlib|runpy|functools)\.py|triton/|multiprocessing/")
_MOST_SHAPES = 6


class _Details(msgspec.Struct, gc=False):
    correlation: int = 0  # the same for a kernel and its launch
    external_id: int = msgspec.field(default=0, name="External id")
    shapes: list[object] | str = msgspec.field(default="", name="Input Dims")
    kernel_file: str = ""


class _Event(msgspec.Struct, gc=False):
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: _Details | None = None


class _Label(NamedTuple):
    """What an event says, apart from its time. Equal ones are stored once."""

    kind: _Kind
    name: str
    shapes: str = ""
    kernel_file: str = ""


class _Spans:
    """Events in columns, which take a fraction of the memory of objects."""

    def __init__(self) -> None:
        self.starts, self.durations = array("d"), array("d")
        self.correlations, self.external_ids = array("q"), array("q")
        self.labels: list[_Label] = []

    def add(self, event: _Event, details: _Details, label: _Label) -> None:
        # Times are rounded, so a launch's middle is the point that is surely inside its operator.
        is_point = label.kind is _Kind.LAUNCH
        self.starts.append(event.ts + event.dur / 2 if is_point else event.ts)
        self.durations.append(0 if is_point else event.dur)
        self.correlations.append(details.correlation % sys.maxsize)
        self.external_ids.append(details.external_id % sys.maxsize)
        self.labels.append(label)

    def nested(self) -> Iterator[tuple[int, Context, list[tuple[int, Context]]]]:
        """Each event's position, the context within it, and the events around it, outermost first."""
        order = sorted(range(len(self.labels)), key=self.durations.__getitem__, reverse=True)
        order.sort(key=self.starts.__getitem__)
        around: list[tuple[int, Context]] = []
        for at in order:
            start, label = self.starts[at], self.labels[at]
            while around and (end := self.starts[around[-1][0]] + self.durations[around[-1][0]]) <= start:
                if end == start and label.kind is _Kind.LAUNCH:
                    break
                around.pop()
            context = _within(around[-1][1] if around else Context(), label)
            yield at, context, around
            around.append((at, context))


def read_trace(events: Iterable[object]) -> Timings:
    """The time of each GPU kernel; in a trace that has none, each operator's own time on the CPU."""
    kernels = _Spans()
    threads: defaultdict[str, _Spans] = defaultdict(_Spans)
    labels: dict[_Label, _Label] = {}
    for kind, event in _timed(events):
        details = event.args or _Details()
        label = _Label(kind, event.name, _shapes(details.shapes), details.kernel_file)
        spans = kernels if kind is _Kind.KERNEL else threads[f"{event.pid} {event.tid}"]
        spans.add(event, details, labels.setdefault(label, label))
    return _kernel_times(kernels, threads.values()) if kernels.labels else _own_times(threads.values())


def _timed(events: Iterable[object]) -> Iterator[tuple[_Kind, _Event]]:
    for fields in events:
        if not isinstance(fields, dict) or fields.get("ph") != "X":
            continue
        if kind := _KINDS.get(str(fields.get("cat", "")).lower()):
            try:
                event = msgspec.convert(fields, _Event, strict=False)
            except (msgspec.ValidationError, UnicodeError) as error:
                raise UsageError(f"an event of this trace is not torch.profiler's ({error})") from None
            if not math.isfinite(event.ts + 1000 * event.dur):
                raise UsageError(f"the event {event.name[:60]!r} has no finite time; record the trace again")
            if event.dur >= 0 and (kind is not _Kind.LAUNCH or _STARTS_WORK.search(event.name)):
                yield kind, event


def _kernel_times(kernels: _Spans, threads: Iterable[_Spans]) -> Timings:
    """A kernel's operator is the one around its launch.

    Its `External id` counts only where no launch tells, since older traces repeat the correlation id in it.
    """
    by_launch: dict[int, Context] = {}
    by_id: dict[int, Context] = {}
    ids = {one for one, other in zip(kernels.external_ids, kernels.correlations, strict=True) if one != other}
    for spans in threads:
        for at, context, _ in spans.nested():
            if spans.labels[at].kind is _Kind.LAUNCH:
                by_launch[spans.correlations[at]] = context
            elif spans.labels[at].kind is _Kind.OPERATOR and spans.external_ids[at] in ids:
                by_id[spans.external_ids[at]] = context
    timings = Timings("device")
    for label, duration, correlation, external_id in zip(
        kernels.labels, kernels.durations, kernels.correlations, kernels.external_ids, strict=True
    ):
        context = by_launch.get(correlation, Context()) if correlation else Context()
        if not context.operator and external_id not in (0, correlation):
            context = by_id.get(external_id, context)
        timings.add(label.name, duration, context=context)
    return timings


def _own_times(threads: Iterable[_Spans]) -> Timings:
    """An operator's time without that of the operators inside it."""
    timings = Timings("cpu")
    for spans in threads:
        labels = spans.labels
        for at, context, around in spans.nested():
            callers = (pair for pair in reversed(around) if labels[pair[0]].kind is _Kind.OPERATOR)
            if labels[at].kind is _Kind.LAUNCH:
                for caller, _ in callers:
                    timings.add(labels[caller].name, 0, calls=0).uses_gpu = True
            elif labels[at].kind is _Kind.OPERATOR:
                timings.add(labels[at].name, spans.durations[at], context=context)
                if outer := next(callers, None):
                    timings.add(labels[outer[0]].name, -spans.durations[at], calls=0, context=outer[1])
    if any(timing.uses_gpu for timing in timings.rows.values()):
        timings.notes.append("the job launched GPU kernels, but the trace does not time them")
    return timings


@lru_cache(maxsize=2**14)
def _within(outer: Context, label: _Label) -> Context:
    """The context inside an event."""
    name = label.name
    if name.startswith(("nccl:", "rccl:")):
        return outer._replace(collective=name[5:].partition(" ")[0])
    if label.kind is _Kind.OPERATOR and name != "record_param_comms":
        caller = outer.outer_operator if name == outer.operator else outer.operator
        # The inputs of a compiled graph or of a backward node say nothing about one kernel in it.
        shapes = label.shapes if re.match(r"\w+::\w+$|triton_|cpp_", name) else ""
        return Context(name, caller, shapes, label.kernel_file, *outer[4:])
    if label.kind is not _Kind.PYTHON:
        return outer
    if name.startswith("nn.Module: "):
        return outer._replace(module=name.removeprefix("nn.Module: "))
    found = _PYTHON_FUNCTION.fullmatch(name.replace("\\", "/"))
    if found and not Location(found[1]).package and not _NOT_THE_USERS.match(name):
        return outer._replace(line=f"{found[1]}:{found[2]} in {found[3]}")
    return outer


def _shapes(dimensions: list[object] | str) -> str:
    """Those of an operator's tensors; any other argument has none."""
    if isinstance(dimensions, str):
        return ""
    shapes = [str(shape)[:60] for shape in dimensions if shape]
    return ", ".join([*shapes[:_MOST_SHAPES], *["..."] * (len(shapes) > _MOST_SHAPES)])
