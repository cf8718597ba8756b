"""The wording that the terminal and the HTML report of a run share."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace

from opfinder.kernels.arrays import WIDER, is_inexact
from opfinder.kernels.results import (
    FAILED,
    SAVED_PREFIX,
    Axis,
    Comparison,
    Failure,
    Finding,
    Reproduction,
    Run,
    Sweep,
    SweepEntry,
    TargetReport,
)
from opfinder.runtime.targets import DEFAULT_TARGETS

UNKNOWN_CAUSE = "Unknown: no experiment explains it."
_MOST_OPERATORS = 4
_MOST_CALLS = 3


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def headline(run: Run) -> str:
    if run.verdict != "not compared":
        return run.verdict
    return (
        "random, not compared"
        if run.random
        else "uninitialised, not compared"
        if run.uninitialised
        else run.verdict
    )


def reassurance(run: Run) -> str | None:
    """For a verdict that only special or extreme values bring about."""
    if run.ordinary_verdict in (run.verdict, "not compared"):
        return None
    return f"That takes special or extreme inputs. On ordinary ones: {run.ordinary_verdict}."


def calls(run: Run) -> str:
    shown = [call.replace("\n", "; ") for call in run.calls[:_MOST_CALLS]]
    more = len(run.calls) - len(shown)
    return ", ".join(f"`{call}`" for call in shown) + f" and {more} more" * bool(more)


def about(target: TargetReport) -> str:
    environment = target.environment
    if environment is None:
        return f"unavailable: {target.reason}"
    on_cpu = f"{environment.level} level, {counted(environment.threads, 'thread')}"
    on_cpu += ", oneDNN off" * (not environment.mkldnn)
    hardware = [environment.hardware] * (target.saved or target.device != "cpu") + [on_cpu] * (
        target.device == "cpu"
    )
    return ", ".join([f"torch {environment.torch}", *hardware])


def sides(comparison: Comparison) -> str:
    return f"{comparison.a} vs {comparison.b}".replace("\n", "; ")


def circumstances(comparison: Comparison) -> str:
    """The output, call, inputs and place of a comparison."""
    c = comparison
    call = [c.code.replace("\n", "; ")] * (c.axis != "spelling")
    place = [f"on {c.target}"] * (c.axis not in ("target", "reference"))
    return "; ".join([*[c.output] * bool(c.output), *call, f"{c.dtype} {c.case}", *place])


def cause_summary(finding: Finding) -> list[str]:
    return [f"cause: {', '.join(cause.summary for cause in finding.causes)}"] * bool(finding.causes)


def has_ulps(comparison: Comparison) -> bool:
    return is_inexact(comparison.result_dtype) and any(comparison.histogram)


def ulps(comparison: Comparison) -> str:
    count = comparison.max_ulp
    return "-" if not has_ulps(comparison) else str(count) if count < 10**6 else f"{count:.0e}"


def absolute(comparison: Comparison) -> str:
    return f"{comparison.max_abs:.1e}" if comparison.max_abs else "0" if sum(comparison.histogram) else "-"


def oddities(comparison: Comparison) -> Iterator[str]:
    """What the ULP and absolute errors do not show."""
    if comparison.mismatch:
        yield comparison.mismatch
    if comparison.nonfinite:
        yield f"{comparison.nonfinite:,} NaN or inf"
    if comparison.zero_signs:
        yield f"{comparison.zero_signs:,} sign of zero"


def nearer(comparison: Comparison) -> str | None:
    if not comparison.nearer or not any(comparison.nearer):
        return None
    counts = sorted(zip(comparison.nearer, (comparison.a, comparison.b), strict=True), reverse=True)
    (most, winner), (least, loser) = counts
    return f"{winner} in {counted(most, 'element')}, {loser} in {f'{least:,}' if least else 'none'}"


def operators(finding: Finding) -> Iterator[str]:
    for side, names in zip((finding.worst.a, finding.worst.b), finding.operators, strict=True):
        if names:
            shown = [name.removeprefix("aten::") for name in names[:_MOST_OPERATORS]]
            yield f"only {side} runs {', '.join(shown)}{', ...' * (len(names) > _MOST_OPERATORS)}"


def rows(run: Run, axis: Axis) -> list[Finding]:
    """The findings of an axis, with one row for the targets that are equally far from the reference."""
    found = [finding for finding in run.findings if finding.worst.axis == axis]
    if axis != "reference":
        return found
    merged: dict[Comparison, Finding] = {}
    for finding in found:
        figures = replace(finding.worst, a="", target=None)
        row = merged.get(figures)
        merged[figures] = (
            replace(row, worst=replace(row.worst, a=f"{row.worst.a}, {finding.worst.a}")) if row else finding
        )
    # Everyday accuracy says more than an overflow that float64 escapes.
    return sorted(merged.values(), key=lambda finding: not finding.worst.ordinary)


def quiet_axis(run: Run, axis: Axis) -> str:
    """What to say of an axis that has no finding."""
    count = sum(comparison.axis == axis for comparison in run.comparisons)
    if count:
        return (
            f"{'correctly rounded' if axis == 'reference' else 'identical'} in {counted(count, 'comparison')}"
        )
    if axis == "target" and sum(target.available for target in run.targets) < 2:
        return "not compared: it takes two available targets"
    if axis == "reference" and run.cases and WIDER.keys().isdisjoint(run.dtypes):
        return "not compared: torch has no higher precision"
    return "not compared"


def failed(failure: Failure) -> str:
    case = "" if failure.kind == "unsupported" else f" ({failure.case})"
    return f"{failure.target} {FAILED[failure.kind]} {failure.dtype}{case}: {failure.message}"


def failures(run: Run) -> Iterator[tuple[str, bool]]:
    """A line for each failure, and whether the targets disagree in it. Refused dtypes share one."""
    refused = [failure for failure in run.failures if failure.everywhere and failure.kind == "unsupported"]
    if refused:
        dtypes = ", ".join(dict.fromkeys(failure.dtype for failure in refused))
        yield f"No target supports {dtypes} ({refused[0].message}).", False
    yield from (
        (failed(failure), not failure.everywhere) for failure in run.failures if failure not in refused
    )


def remarks(run: Run) -> Iterator[str]:
    """What was left out of the comparisons, and why."""
    if run.random:
        yield "Results that depend on the random seed are not counted as differences."
        drawn = max(run.seeded, key=lambda comparison: comparison.differing, default=None)
        if drawn and drawn.differing:
            yield (
                f"With one seed, {drawn.a} and {drawn.b} draw other bits in {drawn.differing:,} of "
                f"{counted(drawn.elements, 'element')} (at most {absolute(drawn)} apart)."
            )
        elif drawn:
            yield "With one seed, the targets on one kind of device draw the same bits."
        if any("nn." in call for call in run.calls):
            example = "torch.manual_seed(0); nn.Linear(67, 5).to(device)(x)"
            yield f'To compare a module, fix its weights, as in "{example}".'
    if run.uninitialised:
        named = [name for name in run.uninitialised if name]
        outputs = f"Output {', '.join(named)}" if named else "The output"
        yield f"{outputs} is not compared where it holds uninitialised memory."


def swept(sweep: Sweep) -> str:
    subject = "all operators" if sweep.pattern == "*" else sweep.pattern
    return subject + " (interrupted)" * sweep.interrupted


def rerun(sweep: Sweep, entry: SweepEntry) -> str:
    """The command that looks into a sweep's entry."""
    arguments = [entry.op, *["--opinfo"] * (entry.origin == "opinfo")]
    names = [target.name.partition("#")[0] for target in sweep.targets]
    dtype = next(found.dtype for found in (entry.failure, entry.worst) if found)
    arguments += ["--devices", ",".join(names)] * (tuple(names) != DEFAULT_TARGETS)
    arguments += ["--dtype", dtype] * (dtype != "float32") + ["--seed", str(sweep.seed)] * bool(sweep.seed)
    return shlex.join(["opfinder", "run", *arguments, *["--backward"] * sweep.backward])


def how_to_run(reproduction: Reproduction, worst: Comparison) -> Iterator[str]:
    """Comments to follow a script, if one plain run of it does not show both sides."""
    commands, values = reproduction.commands, reproduction.values
    if len(commands) == 2:
        for command, value in zip(commands, values, strict=True):
            yield f"# {command}  ->  {value}"
    elif commands != ("python repro.py",):
        yield f"# {commands[0]}"
    if worst.a.startswith(SAVED_PREFIX):
        yield f"# {worst.a} had {values[0]}"
