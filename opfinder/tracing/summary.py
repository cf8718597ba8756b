"""Counts a script's kernels by phase, for the top of a long trace."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opfinder.model import Node
from opfinder.tracing.results import FORMATTING, Call, KernelCount, Step, TracePhase, walk_calls

_PHASES: tuple[TracePhase, ...] = ("forward", "backward", "optimizer", "other")


def summarise(steps: Sequence[Step]) -> tuple[KernelCount, ...]:
    """The innermost ops that compute, by phase and then by count.

    Where the script calls modules, what it does outside them and outside backward passes and optimizers is
    `other`: drawing the weights and the data, mostly.
    """
    calls = [call for step in steps for call in step.ops]
    has_modules = any(call.kind == "module" for call in walk_calls(calls))
    counts: Counter[tuple[TracePhase, str, str | None]] = Counter()
    kernels: dict[tuple[str, str | None], Node | None] = {}
    for phase, call, count in _innermost(calls, "other" if has_modules else "forward", 1):
        counts[phase, call.op, call.device] += count
        kernels.setdefault((call.op, call.device), call.answer[0] if call.answer else None)
    rows = [
        KernelCount(phase, op, count, kernels[op, device])
        for (phase, op, device), count in counts.most_common()
    ]
    return tuple(sorted(rows, key=lambda row: _PHASES.index(row.phase)))


def _innermost(
    calls: Sequence[Call], outer: TracePhase, repeats: int
) -> Iterator[tuple[TracePhase, Call, int]]:
    for call in calls:
        if call.op != FORMATTING:
            phase, count = _phase_within(call, outer), repeats * call.count
            inner = list(_innermost(call.children, phase, count))
            yield from inner
            if not inner and call.role == "computes":
                yield phase, call, count


def _phase_within(call: Call, outer: TracePhase) -> TracePhase:
    if call.kind == "autograd" or call.backward or outer == "backward":
        return "backward"
    if call.kind == "scope" and call.op.startswith("Optimizer."):
        return "optimizer"
    return "forward" if call.kind == "module" else outer
