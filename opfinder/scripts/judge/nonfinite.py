"""Judges NaN and infinities: which of them spoil the job, where they began, and by what mechanism."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opfinder.runtime.places import describe
from opfinder.scripts.judge.findings import Finding, Gravity, remedy_of, site_of
from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.judge.mechanisms.cancellation import cancellation
from opfinder.scripts.judge.mechanisms.domain import domain
from opfinder.scripts.judge.mechanisms.growth import growth
from opfinder.scripts.judge.mechanisms.out_of_range import IN_KERNEL, overflow, underflow
from opfinder.scripts.judge.mechanisms.outside import from_outside
from opfinder.scripts.judge.ranks import maker_of
from opfinder.scripts.log import Origin, Reached, Skipped, Study, Unmasked
from opfinder.scripts.results import Site

# A scaler halves its scale at each skipped step, so no overflow outlasts so many.
_MOST_SKIPPED_STEPS = 32


def nonfinite_findings(process: ProcessLog, processes: Sequence[ProcessLog]) -> Iterator[Finding]:
    """The findings for what reached the results of one process. Their sites may be in another."""
    for reached in process.all(Reached):
        origin, maker = maker_of(reached.origin, process, processes)
        if not reached.origin.is_scaled and not _is_mask(reached, origin):
            elsewhere = "" if maker is process else _in_process(process, maker)
            gravity = Gravity.LEFT_OVER if reached.sink == "variable" else Gravity.SPOILS
            finding = _finding(origin, maker, f"It reaches {reached.what}{elsewhere}.", gravity)
            yield replace(finding, site=replace(finding.site, spread=reached.spread, reaches=reached.what))
    for received in (process.last(Unmasked) or Unmasked(origins=())).origins:
        origin, maker = maker_of(received, process, processes)
        is_made = origin.source == "computed" or received.source not in ("received", "shared")
        if is_made and not _may_be_skipped(origin):
            yield _finding(origin, maker, "No later call masks it.", Gravity.UNMASKED)
    for skipped in process.all(Skipped):
        origin, maker = maker_of(skipped.origin, process, processes)
        spot = origin.study and origin.study.spot
        if skipped.times >= _MOST_SKIPPED_STEPS or (spot and not overflow(spot) and domain(spot)):
            yield _finding(
                origin, maker, "The gradient scaler skips the step, and no scale can help.", Gravity.SPOILS
            )


def _is_mask(reached: Reached, origin: Origin) -> bool:
    """Whether a result holds an infinity that was meant: a mask, or a start such as `best = inf`."""
    if reached.is_nan or reached.sink in ("loss", "gradient"):
        return False
    if origin.source == "computed":
        return reached.is_mask_like and reached.sink in ("variable", "operand")
    is_constant = origin.source == "literal" or (origin.source == "loaded" and origin.size == 1)
    return reached.is_mask_like or (is_constant and reached.is_untouched) or reached.sink == "operand"


def _may_be_skipped(origin: Origin) -> bool:
    """Whether it is an overflow of a gradient that reached no optimizer, as under a library's own scaler."""
    spot = origin.study and origin.study.spot
    return origin.site.phase == "backward" and (not spot or overflow(spot) is not None)


def _in_process(process: ProcessLog, maker: ProcessLog) -> str:
    return f" on rank {process.rank}" if process.rank != maker.rank else " in another process"


def _finding(origin: Origin, process: ProcessLog, outcome: str, gravity: Gravity) -> Finding:
    if origin.source == "computed":
        site = _computed(origin, process)
    else:
        call, charge, text, causes = from_outside(origin)
        site = site_of(call, process, kind="nonfinite", charge=charge, text=text, causes=causes)
    turn = f" {describe(origin.turned_by, site)} turns that into NaN." if origin.turned_by else ""
    site = replace(site, text=f"{site.text}{turn} {outcome}", is_compiled=origin.is_compiled)
    is_arithmetic = any(cause.summary != IN_KERNEL for cause in site.causes) or origin.source != "computed"
    return Finding(site, gravity, (process.path, origin.site.call), is_arithmetic)


def _computed(origin: Origin, process: ProcessLog) -> Site:
    value = "NaN" if origin.is_nan else "an infinity"
    amount = f" in {origin.count:,} of {origin.size:,} elements" if origin.count and origin.size > 1 else ""
    inputs = "inputs that hold an intended infinity and no NaN" if origin.from_infinity else "finite inputs"
    made = f"makes {value}{amount}, from {inputs}."
    if origin.is_opaque:
        made += " Its inside was not seen" + (
            ", and run op by op it does not." if origin.is_compiled else "."
        )
    study = origin.study or Study()
    site = site_of(origin.site, process, kind="nonfinite", charge=f"makes {value}", text=f"It {made}")
    site = replace(site, remedy=remedy_of(study.trials))
    upstream = study.upstream
    if upstream and (cancels := cancellation(upstream)):
        text = f"From its result, {describe(origin.site, upstream.site)} {made}"
        said = {"kind": "nonfinite", "charge": f"cancels, which leads to {value}", "text": text}
        return site_of(upstream.site, process, **said, causes=(cancels,), remedy=site.remedy)
    overflows = overflow(study.spot) if study.spot else None
    causes = [
        underflow(upstream, origin.site) if upstream else None,
        overflows or (domain(study.spot) if study.spot else None),
    ]
    grown, magnitudes = growth(origin, bool(overflows)) or (None, ())
    return replace(site, causes=tuple(filter(None, [*causes, grown])), magnitudes=magnitudes)
