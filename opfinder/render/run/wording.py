"""The wording that the terminal and the HTML report of a run share."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opfinder.aten.names import OpName
from opfinder.kernels.arrays import is_inexact
from opfinder.kernels.axes import AXES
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
    Verdict,
)
from opfinder.model import Node, identity
from opfinder.runtime.targets import DEFAULT_TARGETS

UNKNOWN_CAUSE = "Unknown: no experiment explains it."
_MOST_OPERATORS = 4
_MOST_CALLS = 3
_MOST_GAPS = 3
_MOST_ULP_IN_FULL = 999_999


class FailureLine(NamedTuple):
    """A failure in words."""

    text: str
    targets_disagree: bool  # another target ran the case
    raised: Node | None = None


def counted(count: int, noun: str) -> str:
    """`1 case`, `1,024 cases`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def on_one_line(code: str) -> str:
    """The code with semicolons for its line breaks."""
    return code.replace("\n", "; ")


def headline(run: Run) -> str:
    """The verdict, with what it does not cover."""
    if run.verdict == "not compared" and run.random:
        return "random, not compared"
    if run.verdict == "not compared" and run.uninitialised:
        return "uninitialised, not compared"
    return qualified(run) + (", with NaN" if run.all_nan else "")


def qualified(result: Run | Sweep) -> str:
    """A verdict and its gaps, as in `identical, but cuda not compared`."""
    if not result.gaps or result.verdict == "not compared":
        return result.verdict
    *others, last = result.gaps
    if len(others) >= _MOST_GAPS:
        others, last = others[: _MOST_GAPS - 1], f"{len(result.gaps) - _MOST_GAPS + 1} more"
    listed = f"{', '.join(others)} and {last}" if others else last
    return (
        f"{result.verdict}, {'and' if result.verdict == 'beyond tolerance' else 'but'} {listed} not compared"
    )


def tone(result: Run | Sweep) -> Verdict:
    """The verdict whose colour the headline takes. One with gaps is never green."""
    return "within rounding" if result.gaps and result.verdict == "identical" else result.verdict


def verdict_on_ordinary_inputs(run: Run) -> str:
    """Empty unless only special or extreme values bring the run's verdict about."""
    if run.ordinary_verdict in (run.verdict, "not compared"):
        return ""
    return f"That takes special or extreme inputs. On ordinary ones: {run.ordinary_verdict}."


def calls_tried(run: Run) -> str:
    """The first few calls, and how many more there were."""
    shown = ", ".join(f"`{on_one_line(call)}`" for call in run.calls[:_MOST_CALLS])
    hidden = len(run.calls) - _MOST_CALLS
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def environment_summary(target: TargetReport) -> str:
    """A target's torch and hardware, or why it is unavailable."""
    environment = target.environment
    if environment is None:
        return f"unavailable: {target.reason}"
    facts = [f"torch {environment.torch}"]
    if target.saved or target.device != "cpu":
        facts.append(environment.hardware)
    if target.device == "cpu":
        facts += [f"{environment.level} level", counted(environment.threads, "thread")]
        if not environment.mkldnn:
            facts.append("oneDNN off")
    return ", ".join(facts)


def sides(comparison: Comparison) -> str:
    """`cpu vs cuda`."""
    return on_one_line(f"{comparison.a} vs {comparison.b}")


def sides_name_the_call(comparison: Comparison) -> bool:
    """Whether the names of the sides already show the code."""
    return AXES[comparison.axis].sides_are_code


def sides_name_the_target(comparison: Comparison) -> bool:
    """Whether the names of the sides already show where they ran."""
    return AXES[comparison.axis].sides_are_targets


def circumstances(comparison: Comparison) -> str:
    """The output, call, inputs and target of a comparison, as far as its sides do not name them."""
    facts = [comparison.output] if comparison.output else []
    if not sides_name_the_call(comparison):
        facts.append(on_one_line(comparison.code))
    facts.append(f"{comparison.dtype} {comparison.case}")
    if not sides_name_the_target(comparison):
        facts.append(f"on {comparison.target}")
    return "; ".join(facts)


def cause_summary(finding: Finding) -> list[str]:
    """One detail for a finding's row, or none if its cause is unknown."""
    if not finding.causes:
        return []
    return [f"cause: {', '.join(cause.summary for cause in finding.causes)}"]


def has_ulps(comparison: Comparison) -> bool:
    """Whether finite floating-point elements differ, so that ULP mean something."""
    return is_inexact(comparison.result_dtype) and any(comparison.histogram)


def max_ulp(comparison: Comparison) -> str:
    """The largest error in ULP, or a dash."""
    if not has_ulps(comparison):
        return "-"
    return str(comparison.max_ulp) if comparison.max_ulp <= _MOST_ULP_IN_FULL else f"{comparison.max_ulp:.0e}"


def max_abs(comparison: Comparison) -> str:
    """The largest absolute error, or a dash."""
    if comparison.max_abs:
        return f"{comparison.max_abs:.1e}"
    return "0" if any(comparison.histogram) else "-"


def oddities(comparison: Comparison) -> list[str]:
    """The differences that the ULP and absolute errors do not show."""
    found = [comparison.mismatch] if comparison.mismatch else []
    if comparison.nonfinite:
        found.append(f"{comparison.nonfinite:,} NaN or inf")
    if comparison.zero_signs:
        found.append(f"{comparison.zero_signs:,} sign of zero")
    return found


def nearer(comparison: Comparison) -> str:
    """In how many elements each side is nearer to the reference; empty if neither ever is."""
    if not comparison.nearer or not any(comparison.nearer):
        return ""
    counts = sorted(zip(comparison.nearer, (comparison.a, comparison.b), strict=True), reverse=True)
    (most, winner), (least, loser) = counts
    losers_share = f"{least:,}" if least else "none"
    return f"{winner} in {counted(most, 'element')}, {loser} in {losers_share}"


def operators_that_differ(finding: Finding) -> str:
    """The operators that only one side runs."""
    phrases = []
    for side, names in zip((finding.worst.a, finding.worst.b), finding.operators, strict=True):
        shown = [OpName.parse(name).short for name in names[:_MOST_OPERATORS]]
        if len(names) > _MOST_OPERATORS:
            shown.append("...")
        if shown:
            phrases.append(f"only {side} runs {', '.join(shown)}")
    return "; ".join(phrases)


def findings_of(run: Run, axis: Axis) -> list[Finding]:
    """The findings of an axis, with one for all targets that are equally far from the reference."""
    found = [finding for finding in run.findings if finding.worst.axis == axis]
    if not AXES[axis].measures_accuracy:
        return found
    merged: dict[Comparison, Finding] = {}
    for finding in found:
        figures = replace(finding.worst, a="", target=None)
        if earlier := merged.get(figures):
            both = replace(earlier.worst, a=f"{earlier.worst.a}, {finding.worst.a}")
            merged[figures] = replace(earlier, worst=both)
        else:
            merged[figures] = finding
    # Accuracy on ordinary inputs says more than an overflow that float64 escapes.
    return sorted(merged.values(), key=lambda finding: not finding.worst.ordinary)


def without_findings(run: Run, axis: Axis) -> str:
    """What to say of an axis that has no finding."""
    if count := sum(comparison.axis == axis for comparison in run.comparisons):
        return f"{AXES[axis].agreement} in {counted(count, 'comparison')}"
    return f"not compared: {AXES[axis].why_not_compared(run)}"


def failure_text(failure: Failure) -> str:
    """The target, what it failed on, and its message."""
    case = "" if failure.kind == "unsupported" else f" ({failure.case})"
    return f"{failure.target} {FAILED[failure.kind]} {failure.dtype}{case}: {failure.message}"


def failure_lines(run: Run) -> Iterator[FailureLine]:
    """A line for each failure. The dtypes that no target supports share one."""
    refused = [failure for failure in run.failures if failure.everywhere and failure.kind == "unsupported"]
    if refused:
        dtypes = ", ".join(dict.fromkeys(failure.dtype for failure in refused))
        yield FailureLine(
            f"No target supports {dtypes} ({refused[0].message}).",
            targets_disagree=False,
            raised=refused[0].raised,
        )
    for failure in run.failures:
        if failure not in refused:
            yield FailureLine(
                failure_text(failure), targets_disagree=not failure.everywhere, raised=failure.raised
            )


def exclusions(run: Run) -> Iterator[str]:
    """What was left out of the comparisons, and why."""
    if len(run.gaps) > _MOST_GAPS:
        yield f"Not compared: {', '.join(run.gaps)}."
    for target, count in run.cases_by_target.items():
        if count < run.cases:
            yield f"{target} gave a result in {count:,} of the {counted(run.cases, 'case')}."
    if run.refused and run.cases:
        yield f"Every target refused {counted(run.refused, 'other case')}."
    if run.random:
        but = ", but for layouts under one seed" if run.thorough else ""
        yield f"Results that depend on the random seed are not counted as differences{but}."
        drawn = max(run.seeded, key=lambda comparison: comparison.differing, default=None)
        if drawn and drawn.differing:
            yield (
                f"With one seed, {drawn.a} and {drawn.b} draw other bits in {drawn.differing:,} of "
                f"{counted(drawn.elements, 'element')} (at most {max_abs(drawn)} apart)."
            )
        elif drawn:
            yield "With one seed, the targets on one kind of device draw the same bits."
        if any("nn." in call for call in run.calls):
            yield 'To compare a module, call its eval(), or start with "torch.manual_seed(0);".'
    if run.all_nan:
        outputs = ", ".join(name or "The result" for name in run.all_nan)
        yield f"{outputs} is NaN in every element on some ordinary input. Two NaNs count as equal."
    if run.uninitialised:
        named = [name for name in run.uninitialised if name]
        outputs = f"Output {', '.join(named)}" if named else "The output"
        yield f"{outputs} is not compared where it holds uninitialised memory."


def commands_of(reproduction: Reproduction) -> list[str]:
    """Comments that say how to run a script, if one plain run of it does not show both sides."""
    commands, values = reproduction.commands, reproduction.values
    if len(commands) == 2:
        return [f"# {command}  ->  {value}" for command, value in zip(commands, values, strict=True)]
    return [] if commands == ("python repro.py",) else [f"# {commands[0]}"]


def how_to_run(reproduction: Reproduction, worst: Comparison) -> list[str]:
    """The comments that follow a finding's script."""
    comments, values = commands_of(reproduction), reproduction.values
    if worst.a.startswith(SAVED_PREFIX):
        comments.append(f"# {worst.a} had {values[0]}")
    return comments


def sweep_subject(sweep: Sweep) -> str:
    """What a sweep's title calls it."""
    subject = "all operators" if sweep.pattern == "*" else sweep.pattern
    return f"{subject} (interrupted)" if sweep.interrupted else subject


def operators_swept(sweep: Sweep) -> str:
    """How many operators ran, as in `12 operators`."""
    return counted(sum(sweep.verdicts.values()), "operator")


def rerun_command(sweep: Sweep, entry: SweepEntry) -> str:
    """The command that looks into a sweep's entry."""
    targets = tuple(target.name.partition("#")[0] for target in sweep.targets)
    dtype = next(found.dtype for found in (entry.failure, entry.worst) if found)
    words = ["opfinder", "run", entry.op]
    if entry.origin == "opinfo":
        words.append("--opinfo")
    if targets != DEFAULT_TARGETS:
        words += ["--devices", ",".join(targets)]
    if dtype != "float32":
        words += ["--dtype", dtype]
    if sweep.seed:
        words += ["--seed", str(sweep.seed)]
    if sweep.backward:
        words.append("--backward")
    return shlex.join(words)


def kernels_by_heading(run: Run) -> dict[str, tuple[Node, ...]]:
    """Each device's kernels. A target whose torch has other ones stands under its own name."""
    kernels: dict[str, tuple[Node, ...]] = {}
    for target in run.targets:
        if target.answer:
            first = kernels.setdefault(target.device, target.answer)
            if identity(first[0]) != identity(target.answer[0]):
                kernels[target.name] = target.answer
    return kernels
