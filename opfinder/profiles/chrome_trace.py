"""Reads the Chrome trace that `torch.profiler` exports. Only the fields that count are decoded."""

from collections.abc import Sequence

import msgspec

from opfinder.errors import UsageError
from opfinder.profiles.timings import Timings

_DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")
_OPERATOR_CATEGORIES = ("cpu_op", "operator", "")  # older exporters have none


class _Details(msgspec.Struct, gc=False):
    external_id: int | str | None = msgspec.field(default=None, name="External id")


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: _Details | None = None


class _Trace(msgspec.Struct):
    events: list[_Event] = msgspec.field(name="traceEvents")


def read_trace(data: bytes) -> Timings:
    """The time of each GPU kernel; in a trace that has none, each operator's own time on the CPU."""
    try:
        trace = msgspec.json.decode(data, type=_Trace | list[_Event], strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"this is no whole Chrome trace ({error}); export it again") from None
    events = [event for event in (trace.events if isinstance(trace, _Trace) else trace) if event.ph == "X"]
    operators = [event for event in events if event.cat.lower() in _OPERATOR_CATEGORIES]
    kernels = [event for event in events if event.cat.lower() in _DEVICE_CATEGORIES]
    if not kernels:
        return _self_times(operators)
    names = {
        event.args.external_id: event.name for event in operators if event.args and event.args.external_id
    }
    timings = Timings("device")
    for kernel in kernels:
        operator = names.get(kernel.args.external_id, "") if kernel.args and kernel.args.external_id else ""
        timings.add(kernel.name, kernel.dur, operator=operator)
    return timings


def _self_times(operators: Sequence[_Event]) -> Timings:
    """An operator's time without that of the operators inside it."""
    timings = Timings("cpu")
    open_calls: dict[tuple[object, object], list[_Event]] = {}
    for event in sorted(operators, key=lambda event: (event.ts, -event.dur)):
        stack = open_calls.setdefault((event.pid, event.tid), [])
        while stack and stack[-1].ts + stack[-1].dur <= event.ts:
            stack.pop()
        if stack:
            timings.add(stack[-1].name, -event.dur, calls=0)
        timings.add(event.name, event.dur)
        stack.append(event)
    return timings
