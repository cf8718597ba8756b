"""`sweep`: every operator that matches a pattern, measured briefly and ranked."""

from __future__ import annotations

import queue
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from opfinder.aten.names import aten_op
from opfinder.errors import NotFoundError, OpfinderError
from opfinder.kernels.inputs.plan import NoInputsError, plan_operator
from opfinder.kernels.measuring import judgement
from opfinder.kernels.measuring.gaps import UNPAIRED_OUTPUTS, find_gaps
from opfinder.kernels.measuring.measure import Measurement
from opfinder.kernels.options import RunOptions, parse_options
from opfinder.kernels.pool import RunPool
from opfinder.kernels.programs.functions import abbreviated, aten_base
from opfinder.kernels.programs.subject import parse_subject
from opfinder.kernels.protocol import ListOperators
from opfinder.kernels.results import (
    FAILED,
    LOST,
    VERDICTS,
    Comparison,
    SkipReason,
    Sweep,
    SweepEntry,
    TargetReport,
    worst_verdict,
)
from opfinder.runtime.options import Names
from opfinder.runtime.targets import DEFAULT_TARGETS, Target, parse_targets
from opfinder.support.processes import usable_cores

_MOST_POOLS = 4  # beyond that, they wait for the one process that compares
_OPERATORS_PER_POOL = 50  # fewer are not worth the start of its workers
# A guessed argument may be taken for a size. These keep such a call from exhausting the machine.
_SPARE_BYTES = 2**30
_MOST_ELEMENTS = 2**22
_BEYOND_TOLERANCE = VERDICTS.index("beyond tolerance")
# Such an operator has nothing to compare. After any other skip, nobody knows whether it differs.
_HARMLESS_SKIPS = (SkipReason.DTYPE.value, SkipReason.NO_KERNEL.value)


class _SweptOperator(NamedTuple):
    name: str
    function: str | None
    origin: Literal["opinfo", "schema"]
    supported: bool = True

    @property
    def spellings(self) -> list[str]:
        """The names that a pattern may match."""
        function = self.function or self.name
        names = [self.name, abbreviated(f"torch.{self.name}").removeprefix("torch."), function]
        if base := aten_base(function):
            names += [base, aten_op(base).packet]
        return names

    def skipped(self, reason: SkipReason, detail: str | None = None) -> SweepEntry:
        return SweepEntry(op=self.name, origin=self.origin, skipped=reason.value, detail=detail)


class _SweepOutcome(NamedTuple):
    targets: list[TargetReport]
    entries: list[SweepEntry]
    interrupted: bool


def sweep(
    pattern: str = "*",
    *,
    devices: Names | None = None,
    dtypes: Names = (),
    axes: Names = (),
    seed: int = 0,
    backward: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    ulp: int | None = None,
    timeout: float = 20,
    ordinary: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Sweep:
    """Measures every operator whose name matches `pattern`. Ctrl-C returns what is done so far."""
    options = parse_options(
        dtypes=dtypes,
        axes=axes,
        seed=seed,
        backward=backward,
        rtol=rtol,
        atol=atol,
        ulp=ulp,
        timeout=timeout,
        ordinary=ordinary,
    )
    conditions = replace(options.conditions, most_elements=_MOST_ELEMENTS)
    options = replace(options, dtypes=options.dtypes or ("float32",), conditions=conditions, brief=True)
    targets = parse_targets(DEFAULT_TARGETS if devices is None else devices)
    chosen = devices is not None
    outcome = _measure_all(pattern, targets, options, chosen=chosen, progress=progress)
    entries = outcome.entries
    verdicts = Counter(entry.verdict for entry in entries if not entry.skipped)
    return Sweep(
        pattern=pattern,
        verdict=worst_verdict(verdicts),
        dtypes=options.dtypes,
        seed=seed,
        backward=backward,
        tolerance=str(options.tolerance),
        targets=tuple(outcome.targets),
        entries=tuple(sorted(entries, key=_rank)),
        counts={
            origin: dict(Counter(e.skipped or "ran" for e in entries if e.origin == origin).most_common())
            for origin in ("opinfo", "schema")
        },
        verdicts={verdict: verdicts[verdict] for verdict in reversed(VERDICTS) if verdicts[verdict]},
        problems=tuple(_problems(outcome, chosen)),
        interrupted=outcome.interrupted,
        gaps=tuple(_gaps(outcome)),
    )


def _measure_all(
    pattern: str,
    targets: Sequence[Target],
    options: RunOptions,
    *,
    chosen: bool,
    progress: Callable[[int, int], None] | None,
) -> _SweepOutcome:
    """Measures several operators at once, each on a pool of workers of its own."""
    entries: list[SweepEntry] = []
    most_pools = min(_MOST_POOLS, usable_cores())
    with ExitStack() as stack:
        # Entered first, so that the workers are ended before their threads are waited for.
        threads = stack.enter_context(ThreadPoolExecutor(most_pools))
        first = stack.enter_context(RunPool(targets, _SPARE_BYTES))
        first.opinfo.start()
        reports = first.reports
        operators = _matching_operators(first, pattern, options.dtypes) if first.available else []
        idle: queue.SimpleQueue[RunPool] = queue.SimpleQueue()
        idle.put(first)
        for _ in range(min(most_pools, len(operators) // _OPERATORS_PER_POOL) - 1):
            idle.put(stack.enter_context(RunPool(targets, _SPARE_BYTES, first.opinfo)))
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)

        def measure(operator: _SweptOperator) -> SweepEntry:
            pool = idle.get()
            try:
                return _measure_one(operator, pool, options, chosen)
            finally:
                idle.put(pool)

        try:
            for done in as_completed([threads.submit(measure, operator) for operator in operators]):
                entries.append(done.result())
                if progress:
                    progress(len(entries), len(operators))
        except KeyboardInterrupt:
            return _SweepOutcome(reports, entries, interrupted=True)
    return _SweepOutcome(reports, entries, interrupted=False)


def _gaps(outcome: _SweepOutcome) -> list[str]:
    """What the sweep's verdict does not cover."""
    gaps = [target.name for target in outcome.targets if not target.available]
    if left := sum(bool(entry.gaps) or entry.verdict == "not compared" for entry in outcome.entries):
        gaps.append(f"all or part of {left:,} operator{'s' * (left != 1)}")
    return gaps


def _problems(outcome: _SweepOutcome, chosen: bool) -> list[str]:
    """Why `--check` fails."""
    ran = [entry for entry in outcome.entries if not entry.skipped]
    problems = judgement.missing_targets(outcome.targets, chosen)
    if beyond := sum(entry.verdict == "beyond tolerance" for entry in ran):
        problems.append(f"{beyond} beyond tolerance")
    if failed := sum(entry.failure is not None or UNPAIRED_OUTPUTS in entry.gaps for entry in ran):
        problems.append(f"{failed} failed on a target")
    if skipped := sum(entry.skipped not in (None, *_HARMLESS_SKIPS) for entry in outcome.entries):
        problems.append(f"{skipped} did not run")
    if outcome.interrupted:
        problems.append("interrupted")
    if not problems and all(entry.verdict == "not compared" for entry in ran):
        problems.append("nothing was compared" if ran else "nothing ran")
    return problems


def _matching_operators(pool: RunPool, pattern: str, dtypes: tuple[str, ...]) -> list[_SweptOperator]:
    inventory = pool.opinfo.ask(ListOperators(dtypes))
    operators = [
        _SweptOperator(each.name, each.function, "opinfo", each.supported) for each in inventory.opinfo
    ]
    # Last, because a private operator given wrong shapes may corrupt its worker's memory.
    operators += [
        _SweptOperator(op.packet, op.python_packet, "schema") for op in map(aten_op, inventory.others)
    ]
    matching = [each for each in operators if any(fnmatchcase(name, pattern) for name in each.spellings)]
    if not matching:
        raise NotFoundError(f"no operator matches {pattern!r}; try a pattern such as 'linalg.*' or '*norm*'")
    return matching


def _measure_one(operator: _SweptOperator, pool: RunPool, options: RunOptions, chosen: bool) -> SweepEntry:
    if not operator.supported:
        return operator.skipped(SkipReason.DTYPE)
    if not operator.function:
        return operator.skipped(SkipReason.NO_SPELLING)
    is_guessed = operator.origin == "schema"
    options = replace(options, opinfo=not is_guessed, schema_only=is_guessed)
    measurement = Measurement(pool, options, judgement.target_pairs(pool.reports, chosen))
    try:
        # As `run aten::name` does, prefer a binding: it picks an overload much faster than torch.ops.
        functions = parse_subject(operator.name).functions if is_guessed else (operator.function,)
        described = pool.primary.describe(functions)
        function = next(iter(described), operator.function)
        for case in plan_operator(function, described.get(function), pool, options).cases:
            if measurement.wants(case):
                measurement.add(case)
            # Each loss costs a start of torch, so one is enough.
            if lost := next((failure for failure in measurement.failures if failure.kind in LOST), None):
                if is_guessed and case.ordinary:
                    return operator.skipped(SkipReason.FATAL_GUESS, lost.message)
                break
    except NoInputsError as error:
        return operator.skipped(error.reason, error.detail)
    except OpfinderError as error:
        return operator.skipped(SkipReason.LOST_WORKER, str(error))
    return _entry(operator, measurement, pool.reports, options)


def _entry(
    operator: _SweptOperator, measurement: Measurement, targets: Sequence[TargetReport], options: RunOptions
) -> SweepEntry:
    failures = sorted(measurement.failures, key=lambda failure: list(FAILED).index(failure.kind))
    gravest = next((failure for failure in failures if not failure.everywhere), None)
    if not measurement.cases and not gravest:
        unsupported = all(failure.kind == "unsupported" for failure in failures)
        reason = SkipReason.DTYPE if unsupported and operator.origin == "schema" else SkipReason.REFUSED
        return operator.skipped(reason, failures[0].message if failures else None)
    judged = [comparison for comparison in measurement.comparisons if comparison.axis in options.judged]
    return SweepEntry(
        op=operator.name,
        origin=operator.origin,
        verdict=worst_verdict(comparison.verdict for comparison in judged),
        cases=measurement.cases,
        worst=max((comparison for comparison in judged if comparison.differing), key=_gravity, default=None),
        failure=gravest,
        random=measurement.random,
        uninitialised=bool(measurement.uninitialised),
        gaps=tuple(gap.subject for gap in find_gaps(measurement, targets, options.dtypes, options)),
    )


def _gravity(comparison: Comparison) -> tuple[int, bool, float]:
    """Orders by verdict, then everyday inputs over special ones, then by error."""
    return VERDICTS.index(comparison.verdict), comparison.ordinary, _scaled_error(comparison)


def _scaled_error(comparison: Comparison) -> float:
    """The error from 0 to 1. ULP counts would explode near zero."""
    return 1.0 if comparison.nonfinite or comparison.mismatch else comparison.max_scaled


def _rank(entry: SweepEntry) -> tuple[bool, float, bool, bool, float, str]:
    """The sort key of an entry. Of equally grave ones, those whose inputs are only a guess come last."""
    is_ordinary = entry.worst is not None and entry.worst.ordinary
    error = _scaled_error(entry.worst) if entry.worst else 0.0
    return bool(entry.skipped), -_severity(entry), entry.origin != "opinfo", not is_ordinary, -error, entry.op


def _severity(entry: SweepEntry) -> float:
    """The verdict's place. A crash or a hang is above all verdicts, and a refusal just below the gravest."""
    severity = VERDICTS.index(entry.verdict)
    if entry.failure is None:
        return severity
    if entry.failure.kind in LOST:
        return _BEYOND_TOLERANCE + 1
    return max(severity, _BEYOND_TOLERANCE - 0.5)
