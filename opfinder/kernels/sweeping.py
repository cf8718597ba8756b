"""`sweep`: every operator that matches a pattern, measured briefly and ranked."""

from __future__ import annotations

import queue
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from opfinder.errors import NotFoundError, OpfinderError
from opfinder.kernels.comparing import judgement
from opfinder.kernels.comparing.measure import Measurement
from opfinder.kernels.inputs.plan import NoInputsError, plan_operator
from opfinder.kernels.options import Names, Options, parse_options
from opfinder.kernels.programs.namespaces import OPS_PREFIX, aten_name
from opfinder.kernels.programs.subject import parse_subject
from opfinder.kernels.results import FAILED, LOST, VERDICTS, Comparison, Sweep, SweepEntry, worst_verdict
from opfinder.runtime.pool import Bench
from opfinder.runtime.targets import DEFAULT_TARGETS, parse_targets
from opfinder.support.processes import usable_cores

_MOST_LANES = 4  # beyond that, the lanes wait for the one process that compares
# A guessed argument may be taken for a size. These keep such a call from exhausting the machine.
_SPARE_BYTES = 2**30
_MOST_ELEMENTS = 2**22


class _Item(NamedTuple):
    name: str
    function: str | None
    origin: Literal["opinfo", "schema"]
    supported: bool = True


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
    entries: list[SweepEntry] = []
    interrupted = False
    lanes = min(_MOST_LANES, usable_cores())  # operators measured at once, each on workers of its own
    with ExitStack() as stack:
        # Entered first, so that the workers are ended before their threads are waited for.
        pool = stack.enter_context(ThreadPoolExecutor(lanes))
        first = stack.enter_context(Bench(targets, _SPARE_BYTES))
        opinfo = first.start_opinfo()
        reports = [runner.report for runner in first.runners]
        items = _items(first, pattern, options) if first.available else []
        benches: queue.SimpleQueue[Bench] = queue.SimpleQueue()
        benches.put(first)
        for _ in range(min(lanes, len(items) // 50) - 1):
            benches.put(stack.enter_context(Bench(targets, _SPARE_BYTES, opinfo)))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)

        def measure(item: _Item) -> SweepEntry:
            bench = benches.get()
            try:
                return _entry(item, bench, options, chosen=devices is not None)
            finally:
                benches.put(bench)

        try:
            for done in as_completed([pool.submit(measure, item) for item in items]):
                entries.append(done.result())
                if progress:
                    progress(len(entries), len(items))
        except KeyboardInterrupt:
            interrupted = True

    ran = [entry for entry in entries if not entry.skipped]
    verdicts = Counter(entry.verdict for entry in ran)
    failed = sum(entry.failure is not None for entry in ran)
    problems = [
        *judgement.missing(reports if devices is not None else ()),
        *[f"{verdicts['beyond tolerance']} beyond tolerance"] * bool(verdicts["beyond tolerance"]),
        *[f"{failed} failed on a target"] * bool(failed),
        *["interrupted"] * interrupted,
    ]
    return Sweep(
        pattern=pattern,
        verdict=worst_verdict(verdicts),
        dtypes=options.dtypes,
        seed=seed,
        backward=backward,
        tolerance=str(options.tolerance),
        targets=tuple(reports),
        entries=tuple(sorted(entries, key=_rank)),
        counts={
            origin: dict(Counter(e.skipped or "ran" for e in entries if e.origin == origin).most_common())
            for origin in ("opinfo", "schema")
        },
        verdicts={verdict: verdicts[verdict] for verdict in reversed(VERDICTS) if verdicts[verdict]},
        problems=tuple(problems or ([] if ran else ["nothing ran"])),
        interrupted=interrupted,
    )


def _items(bench: Bench, pattern: str, options: Options) -> list[_Item]:
    inventory, _ = bench.ask_opinfo({"do": "list", "dtypes": options.dtypes})
    items = [
        _Item(entry["name"], entry["function"], "opinfo", entry["supported"]) for entry in inventory["opinfo"]
    ]
    # Last, because a private operator given wrong shapes may corrupt its worker's memory.
    items += [_Item(f"aten::{name}", OPS_PREFIX + name, "schema") for name in inventory["others"]]

    def spellings(item: _Item) -> list[str]:
        function = item.function or item.name
        short = item.name.replace("nn.functional.", "F.")
        return [item.name, short, function, aten_name(function), f"aten::{aten_name(function)}"]

    matching = [item for item in items if any(fnmatchcase(name, pattern) for name in spellings(item))]
    if not matching:
        raise NotFoundError(f"no operator matches {pattern!r}; try a pattern such as 'linalg.*' or '*norm*'")
    return matching


def _entry(item: _Item, bench: Bench, options: Options, chosen: bool) -> SweepEntry:
    entry = SweepEntry(op=item.name, origin=item.origin)
    if not item.supported:
        return replace(entry, skipped="does not support the dtype")
    if not item.function:
        return replace(entry, skipped="has no plain spelling")
    options = replace(options, opinfo=item.origin == "opinfo", schema_only=item.origin == "schema")
    pairs = judgement.pairs([runner.report for runner in bench.runners], chosen)
    measurement = Measurement(bench, options, pairs)
    try:
        # As `run aten::name` does, prefer a binding: it picks an overload much faster than torch.ops.
        functions = parse_subject(item.name).functions if item.origin == "schema" else (item.function,)
        function, description = next(iter(bench.lead.describe(functions).items()), (item.function, None))
        for case in plan_operator(function, description, bench, options).cases:
            if measurement.wants(case):
                measurement.add(case)
            # Each loss costs a start of torch, so one is enough.
            if lost := next((f for f in measurement.failures if f.kind in LOST), None):
                if item.origin == "schema" and case.ordinary:
                    return replace(
                        entry, skipped="crashes or hangs on the guessed inputs", detail=lost.message
                    )
                break
    except NoInputsError as error:
        return replace(entry, skipped=error.reason, detail=error.detail)
    except OpfinderError as error:
        return replace(entry, skipped="lost a worker", detail=str(error))
    failures = sorted(measurement.failures, key=lambda failure: list(FAILED).index(failure.kind))
    grave = next((failure for failure in failures if not failure.everywhere), None)
    if not measurement.cases and not grave:
        unsupported = all(failure.kind == "unsupported" for failure in failures)
        reason = (
            "does not support the dtype" if unsupported and item.origin == "schema" else "refuses the inputs"
        )
        return replace(entry, skipped=reason, detail=failures[0].message if failures else None)
    judged = [c for c in measurement.comparisons if c.axis in options.judged]
    return replace(
        entry,
        verdict=worst_verdict(comparison.verdict for comparison in judged),
        cases=measurement.cases,
        worst=max((comparison for comparison in judged if comparison.differing), key=_gravity, default=None),
        failure=grave,
        random=measurement.random,
        uninitialised=bool(measurement.uninitialised),
    )


def _gravity(comparison: Comparison) -> tuple[int, bool, float]:
    """Everyday inputs before special ones; then by scaled error, since ULP counts explode near zero."""
    c = comparison
    return VERDICTS.index(c.verdict), c.ordinary, 1.0 if c.nonfinite or c.mismatch else c.max_scaled


def _rank(entry: SweepEntry) -> tuple[bool, float, bool, bool, float, str]:
    """Operators of OpInfo come before those whose inputs are only a guess."""
    verdict, ordinary, error = (
        _gravity(entry.worst) if entry.worst else (VERDICTS.index(entry.verdict), False, 0)
    )
    is_lost = entry.failure is not None and entry.failure.kind in LOST
    severity = len(VERDICTS) if is_lost else max(verdict, 2.5 if entry.failure else 0)
    return bool(entry.skipped), -severity, entry.origin != "opinfo", not ordinary, -error, entry.op
