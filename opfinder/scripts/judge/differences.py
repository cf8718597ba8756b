"""Judges what the replays measured: a call's own error, the drift of the results, and compiled code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from opfinder.runtime.places import describe
from opfinder.scripts.judge.findings import Finding, Gravity, remedy_of, site_of
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.judge.mechanisms.cancellation import cancellation
from opfinder.scripts.judge.mechanisms.out_of_range import overflow, underflow, underflow_of_all
from opfinder.scripts.judge.mechanisms.tf32 import tf32
from opfinder.scripts.limits import AMPLIFIES, CONCENTRATED, SINGLE, SUSPECT, SWELLS, WRONG, harmless_error
from opfinder.scripts.log import Amplifier, Deviated, Drifted, Miscompiled, Study
from opfinder.scripts.results import Remedy

_DIFFERS = "differs on the same inputs"
_LOSES = "loses precision"
_AMPLIFIES = "amplifies a small difference"
_HELPS = 100  # a wider dtype is a remedy if it makes a call's error so many times smaller


def difference_findings(process: ProcessLog, host: str) -> Iterator[Finding]:
    """The findings of one process's replays. `host` names the target that the job ran on."""
    for deviated in process.all(Deviated):
        yield _of_own_error(deviated, process, host)
    for drifted in process.all(Drifted):
        if finding := _of_drift(drifted, process):
            yield finding
    for record in process.all(Miscompiled):
        site = site_of(
            record.site,
            process,
            kind="amplified" if record.is_amplified else "own",
            charge=_AMPLIFIES if record.is_amplified else "differs when it is compiled",
            text=record.text,
            error=record.error,
            is_compiled=True,
            fused_kernel=record.fused_kernel,
            fused_operators=record.fused_operators,
        )
        yield Finding(site, Gravity.WRONG)


def _of_own_error(record: Deviated, process: ProcessLog, host: str) -> Finding:
    inputs = (process.path, record.site.call)
    site = site_of(record.site, process, kind="own", charge=_DIFFERS, target=record.further)
    if record.nonfinite or record.integers_differ:
        what = (
            f"{record.nonfinite:,} elements are finite on only one" if record.nonfinite else "integers differ"
        )
        text = f"On the same inputs, {host} and {record.other} disagree: {what}."
        return Finding(replace(site, text=text), Gravity.WRONG, inputs)
    error = record.largest / max(record.scale, record.largest)
    if record.other and not record.further:
        text = f"On the same inputs it differs from {record.other} by about {error:.1e} of its size."
        return Finding(replace(site, text=text, error=error), Gravity.WRONG)
    subject = f"{host} and {record.other} differ" if record.other else "it is off float64"
    text = (
        f"On the same inputs, {subject} by up to {record.largest:.1e}, in values up to {record.scale:.1e}. "
        f"That is {record.score:,.0f} times what rounding explains."
    )
    text += f" {record.further} is further from float64." if record.further else ""
    site = replace(site, text=text, error=error)
    if not record.other:
        site = replace(site, kind="precision", charge=_LOSES)
    gravity = Gravity.WRONG if record.score > WRONG else Gravity.SUSPECT
    if record.without_tf32 is not None:
        cause, remedy = tf32(record.largest, record.without_tf32)
        site = replace(site, kind="precision", charge="rounds to TF32", causes=(cause,), remedy=remedy)
        # It answers why two targets differ. With one target it is a setting that the job has chosen.
        return Finding(site, gravity if record.other else Gravity.SUSPECT, inputs, is_arithmetic=True)
    if not record.other and (underflows := underflow_of_all(record.site, record.scale)):
        # Some gradient always lies below what a scaler can lift into the range.
        if site.phase == "backward" and any("::_amp_" in op for op in process.counts.operators):
            gravity = Gravity.SUSPECT
        return Finding(
            replace(site, charge="underflows", causes=(underflows,)), gravity, inputs, is_arithmetic=True
        )
    return Finding(site, gravity, inputs)


def _of_drift(record: Drifted, process: ProcessLog) -> Finding | None:
    amplifier, is_narrow = record.amplifier, record.epsilon > SINGLE
    limit = harmless_error(record.epsilon, record.is_gradient)
    if is_narrow and not record.is_gradient and record.share > 0.5 and amplifier and amplifier.gain >= SWELLS:
        limit /= CONCENTRATED
    if record.size <= limit:
        return None
    outcome = f"In the end {record.what} differs from {record.other} by {record.size:.1e} of its size"
    if record.out_of_range and (finding := _of_range(record.out_of_range, process, outcome)):
        return finding
    loses_precision = record.is_wider and is_narrow
    if amplifier and amplifier.gain >= AMPLIFIES:
        finding = _of_amplifier(record, amplifier, process, outcome)
        if amplifier.is_choice or finding.is_arithmetic or not loses_precision:
            return finding
    text = f"It adds an error of {record.error:.1e}"
    if amplifier and amplifier.gain >= SWELLS:
        text += f", which {describe(amplifier.site, record.source)} makes {amplifier.gain:,.0f} times larger"
    text += f". {outcome}, of which about {record.share:.0%} starts here (an estimate)."
    kind, charge = ("precision", _LOSES) if record.is_wider else ("own", _DIFFERS)
    site = site_of(record.source, process, kind=kind, charge=charge, text=text, error=record.error)
    if record.without_tf32 is not None:
        cause, remedy = tf32(record.error, record.without_tf32)
        site = replace(site, causes=(cause,), remedy=remedy)
    elif record.wider_error is not None and record.wider_error * _HELPS < record.error:
        change = f"run this call as on {record.other}, in the wider dtype"
        site = replace(
            site,
            remedy=Remedy(change, f"it adds an error of {record.error:.1e}", f"{record.wider_error:.1e}"),
        )
    # Small errors that merely add up over many calls have no culprit, unless the dtype is too narrow.
    gravity = Gravity.WRONG if loses_precision or record.error > limit else Gravity.SUSPECT
    only_rounds = record.other == "float64" and record.error <= SUSPECT * record.epsilon
    return Finding(site, gravity, (process.path, record.source.call), bool(site.causes) or only_rounds)


def _of_range(study: Study, process: ProcessLog, outcome: str) -> Finding | None:
    """The call whose result overflowed or underflowed, although no NaN came of that."""
    spot = study.spot
    cause = spot and (overflow(spot) or underflow(spot, spot.site))
    if not spot or not cause:
        return None
    amount = f" in {spot.count:,} of {spot.size:,} elements" if spot.size > 1 else ""
    text = f"Its result is out of range{amount}, and no NaN shows it. {outcome}."
    said = {"kind": "precision", "charge": f"{cause.kind}s", "text": text, "causes": (cause,)}
    site = site_of(spot.site, process, **said, remedy=remedy_of(study.trials))
    return Finding(site, Gravity.WRONG, (process.path, spot.site.call), is_arithmetic=True)


def _of_amplifier(record: Drifted, amplifier: Amplifier, process: ProcessLog, outcome: str) -> Finding:
    text = (
        f"Its inputs differ by only {amplifier.before:.1e}, mostly from "
        f"{describe(record.source, amplifier.site)}, "
        f"and its result by {amplifier.after:.1e}. It is sensitive, not wrong. {outcome}."
    )
    site = site_of(
        amplifier.site, process, kind="amplified", charge=_AMPLIFIES, text=text, error=amplifier.after
    )
    study = amplifier.study or Study()
    if study.spot and (cause := cancellation(study.spot)):
        site = replace(site, charge="cancels", causes=(cause,), remedy=remedy_of(study.trials))
    elif study.upstream and (cause := underflow(study.upstream, amplifier.site)):
        site = replace(site, causes=(cause,), remedy=remedy_of(study.trials))
    return Finding(site, Gravity.WRONG, (process.path, amplifier.site.call), is_arithmetic=bool(site.causes))
