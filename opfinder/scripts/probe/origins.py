"""Traces each NaN and infinity to where it began, and logs the results that it reaches."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from opfinder.runtime.places import CallSite
from opfinder.runtime.worker.observe.code import called_name
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.tensors import dtype_name
from opfinder.scripts.log import Origin, Reached, Sent, Sink, Skipped, Source, Unmasked
from opfinder.scripts.probe.magnitudes import Magnitudes
from opfinder.scripts.probe.notes import Extremes
from opfinder.scripts.probe.scans import Entry, Reading
from opfinder.scripts.replay.excerpts import Excerpt, Excerpts
from opfinder.scripts.replay.recorder import Recorder, SeenCall
from opfinder.scripts.replay.studies import study_of_nonfinite

_MOST_OPEN = 50
_MOST_EXCERPTS = 8
_MOST_PROMPT_LOGS = 100  # of the open origins; later ones wait for the next count
_MOST_SENDINGS = 50  # of one origin's site
_FIRST_HOPS, _LAST_HOPS = 5, 4


@dataclass(eq=False)
class Trace:
    """An origin while its NaN or infinity is still about."""

    origin: Origin
    was_masked: bool = False  # some call has turned it into finite numbers
    was_logged: bool = False


class Taint(NamedTuple):
    """Why a storage holds a NaN or an infinity."""

    trace: Trace
    is_nan: bool
    is_untouched: bool = True  # it was only copied and selected since its origin
    spread: tuple[Stamp, ...] = ()


class Facts(NamedTuple):
    """What the tracing needs to know of a call, beside its tensors."""

    only_moves: bool = False
    numbers: tuple[float, ...] = ()  # its Python numbers that are not finite
    seen: SeenCall | None = None  # None if it cannot be run again
    is_opaque: bool = False
    is_compiled: bool = False
    may_mask: bool = True
    inside: Callable[[bool], Taint | None] | None = None  # finds a NaN's or an infinity's origin in a graph


class Origins:
    """Passes taints from the inputs of each call to its outputs.

    A NaN is open until a call turns it into finite numbers, as `where` does. An infinity counts only if it
    becomes a NaN or reaches a result.
    """

    def __init__(
        self, recorder: Recorder, excerpts: Excerpts, name_of: Callable[[torch.Tensor], str | None]
    ) -> None:
        self.magnitudes = Magnitudes()
        self._recorder = recorder
        self._excerpts = excerpts
        self._name_of = name_of
        self._open: dict[tuple[object, ...], Trace] = {}  # by the identity of the site
        self._logged_open: list[Trace] = []
        self._prompt_logs = 0
        self._kept: dict[tuple[object, ...], tuple[Trace, Excerpt]] = {}
        self._sendings: Counter[object] = Counter()
        self._overflows = 0  # how many steps in a row a gradient scaler has skipped

    def resolve(self, entry: Entry, facts: Facts) -> None:
        """Gives the outputs of a call their taints, once their extremes are known."""
        spoiled = [one for one in entry.outputs if one.extremes and not one.extremes.is_finite]
        taints = self._taints(entry, rescan=bool(spoiled))
        inside = None
        if spoiled and facts.inside:
            inside = facts.inside(any(one.extremes and one.extremes.has_nan for one in spoiled))
        for output in entry.outputs:
            note, rest = output.note, output.rest.taint if output.rest else None
            if output in spoiled:
                taint = inside or self._passed_on(entry, facts, output, taints)
                note.taint = gravest([taint, rest]) if rest else taint
                if taint.is_nan and (inside or (output is entry.outputs[0] and not facts.is_opaque)):
                    self._keep_open(taint.trace)  # a further output may be scratch memory
            else:
                note.taint = rest
                note.bounds = None if output.rest else output.extremes
        if spoiled:
            passed = {one.note.taint.trace for one in spoiled if one.note.taint}
            for taint in taints if self._open else ():  # one that merged into another shares its fate
                if taint.trace not in passed:
                    self._open.pop(taint.trace.origin.site.identity, None)
        elif facts.may_mask and any(output.extremes for output in entry.outputs):
            for taint in taints:
                self._mask(taint.trace)
        if entry.stamp.phase == "forward" and entry.outputs and entry.outputs[0].extremes and not spoiled:
            self.magnitudes.add(entry.stamp, entry.outputs[0].extremes.magnitude)
        self._log_open_promptly()

    def reach(self, entry: Entry, sink: Sink, what: Callable[[], str]) -> None:
        """Logs a result that is not finite. The entry has it as its one input."""
        [reading] = entry.inputs
        extremes, taints = reading.extremes, self._taints(entry, rescan=False)
        if sink == "loss" and extremes and extremes.is_finite:
            self.magnitudes.add_loss(reading.note.maker or entry.stamp, extremes.highest)
        if not taints:
            return
        [taint] = taints
        trace = taint.trace
        if sink == "output" and (not taint.is_nan or trace.origin.source != "computed"):
            if taint.is_nan:  # data may have gaps, which the caller masks
                self._keep_open(trace, reaches_output=True)
            return
        if sink == "variable" and (trace.was_masked or taint.is_nan or trace.origin.source != "computed"):
            return  # an open NaN is logged as such
        is_mask_like = bool(extremes and extremes.lowest == -math.inf and math.isfinite(extremes.highest))
        facts = (sink, taint.is_nan, taint.is_untouched, is_mask_like, trace.origin.is_scaled)
        if self._recorder.is_new(Reached, (trace.origin.site.identity, trace.origin.source, *facts)):
            self._recorder.append(
                Reached(
                    origin=self._completed(trace),
                    sink=sink,
                    what=what(),
                    is_nan=taint.is_nan,
                    is_untouched=taint.is_untouched,
                    is_mask_like=is_mask_like,
                    spread=tuple(stamp.site() for stamp in taint.spread),
                )
            )

    def send(self, entry: Entry, signature: tuple[int, ...] = ()) -> None:
        """Logs the NaN and infinities that leave the process: in shared memory if there is a signature."""
        for taint in self._taints(entry, rescan=False):
            trace = taint.trace
            self._sendings[trace.origin.site.identity] += 1
            if self._sendings[trace.origin.site.identity] <= _MOST_SENDINGS:
                origin = self._completed(trace)
                self._recorder.append(
                    Sent(origin=origin, step=entry.stamp.step, is_nan=taint.is_nan, signature=signature)
                )
            if signature:  # the receiver may mask it
                self._mask(trace)
        self._log_open_promptly()

    def unscale(self, entry: Entry) -> None:
        """Notes that a gradient scaler has looked at the gradients.

        It lets them overflow, and skips the step.
        """
        traces = {taint.trace for taint in self._taints(entry, rescan=False)}
        self._overflows = self._overflows + 1 if traces else 0
        for trace in (*traces, *self._open.values()):
            if trace.origin.site.phase == "backward":
                trace.origin = replace(trace.origin, is_scaled=True)
                self._mask(trace)
        if traces:
            first = min(traces, key=lambda trace: trace.origin.site.call)
            if self._recorder.is_new(Skipped, first.origin.site.identity, self._overflows.bit_length()):
                self._recorder.append(Skipped(origin=self._completed(first), times=self._overflows))

    def log_open(self) -> None:
        """Logs the open origins, if they have changed."""
        traces = sorted(self._open.values(), key=lambda trace: trace.origin.site.call)
        if traces != self._logged_open:
            self._logged_open = traces
            self._recorder.append(Unmasked(origins=tuple(trace.origin for trace in traces)))

    def finish(self) -> None:
        """Looks into the first open origin, which may be the culprit, and logs them all."""
        for trace in sorted(self._open.values(), key=lambda trace: trace.origin.site.call)[:1]:
            self._completed(trace)
            self._logged_open = []
        self.log_open()

    def _log_open_promptly(self) -> None:
        """A crash must not lose an open NaN, and a job that masks one in every step must not fill its log."""
        if self._prompt_logs < _MOST_PROMPT_LOGS and len(self._open) != len(self._logged_open):
            self._prompt_logs += 1
            self.log_open()

    def _taints(self, entry: Entry, rescan: bool) -> list[Taint]:
        """The taints of a call's inputs. A NaN that no note explains has come in from outside."""
        taints = []
        for reading in entry.inputs:
            note = reading.note
            extremes = reading.scan_now() if rescan else reading.extremes
            if extremes and extremes.is_finite:
                if reading.is_whole and note.source not in (None, "received"):
                    note.source, note.bounds = None, extremes
                continue
            if extremes and (not note.taint or (extremes.has_nan and not note.taint.is_nan)):
                note.taint = Taint(Trace(self._from_outside(entry, reading, extremes)), extremes.has_nan)
            if note.taint:
                self._name(note.taint.trace, reading)
                taints.append(note.taint._replace(is_nan=extremes.has_nan) if extremes else note.taint)
        return taints

    def _from_outside(self, entry: Entry, reading: Reading, extremes: Extremes) -> Origin:
        note, tensor = reading.note, reading.tensor
        source: Source = note.source or "unknown"
        is_shared = (
            tensor is not None
            and tensor.is_cpu
            and tensor.untyped_storage().is_shared()
            and source != "received"
        )
        return Origin(
            site=_site(entry.stamp, reading),
            source="shared" if is_shared else source,
            is_nan=extremes.has_nan,
            count=None if tensor is None else _count(tensor, extremes.has_nan),
            size=reading.kind.size,
            came_in=note.maker and _site(note.maker, reading),
            came_in_by=note.maker and called_name(note.maker.instruction),
            tensor=None if tensor is None else self._name_of(tensor),
            signature=signature_of(tensor) if is_shared and tensor is not None else (),
        )

    def _name(self, trace: Trace, reading: Reading) -> None:
        """Names a loaded value after the first parameter that it is read from."""
        origin, tensor = trace.origin, reading.tensor
        if origin.source != "computed" and not origin.tensor and isinstance(tensor, torch.nn.Parameter):
            trace.origin = replace(origin, tensor=self._name_of(tensor))

    def _passed_on(self, entry: Entry, facts: Facts, output: Reading, taints: Sequence[Taint]) -> Taint:
        """The taint of an output that is not finite."""
        assert output.extremes
        is_nan = output.extremes.has_nan
        given = [number for number in facts.numbers if math.isnan(number) == is_nan]
        alike = [taint for taint in taints if taint.is_nan or not is_nan]
        if alike:
            taint = gravest(alike)
        elif given:
            return Taint(self._new_trace(entry, facts, output, "literal"), is_nan, facts.only_moves)
        elif taints and (taint := gravest(taints)).trace.origin.source != "literal":
            trace = taint.trace
            trace.origin = replace(
                trace.origin, turned_by=trace.origin.turned_by or _site(entry.stamp, output)
            )
        else:
            trace = self._new_trace(entry, facts, output, "computed")
            trace.origin = replace(trace.origin, from_infinity=bool(taints or facts.numbers))
            return Taint(trace, is_nan)
        return Taint(
            taint.trace, is_nan, taint.is_untouched and facts.only_moves, _spread(taint, entry.stamp)
        )

    def _new_trace(self, entry: Entry, facts: Facts, output: Reading, source: Source) -> Trace:
        assert output.extremes
        is_nan = output.extremes.has_nan
        is_counted = output.tensor is not None and source == "computed"
        trace = Trace(
            Origin(
                site=_site(entry.stamp, output),
                source=source,
                is_nan=is_nan,
                count=_count(output.tensor, is_nan) if is_counted and output.tensor is not None else None,
                size=output.kind.size,
                is_opaque=facts.is_opaque,
                is_compiled=facts.is_compiled,
                magnitudes=self.magnitudes.of(entry.stamp) if source == "computed" else (),
                losses=self.magnitudes.losses if source == "computed" else (),
            )
        )
        if source == "computed" and facts.seen and not entry.is_late:
            self._keep_excerpt(trace, facts.seen)
        return trace

    def _keep_excerpt(self, trace: Trace, seen: SeenCall) -> None:
        """Keeps the values of a site's first origin in each step, or of one that is still open."""
        site = trace.origin.site
        older, _ = self._kept.get(site.identity, (None, None))
        if (
            older
            and not older.was_masked
            and (older.origin.site.step == site.step or site.identity in self._open)
        ):
            return
        self._kept.pop(site.identity, None)
        if len(self._kept) >= _MOST_EXCERPTS:
            spare = [
                key
                for key, (one, _) in self._kept.items()
                if one.was_masked or one.origin.site.step < site.step
            ]
            if not spare:
                return
            del self._kept[spare[0]]
        if excerpt := self._excerpts.around(seen):
            self._kept[site.identity] = trace, excerpt

    def _completed(self, trace: Trace) -> Origin:
        """The origin, with the experiments on its values if those were kept."""
        site = trace.origin.site
        kept, excerpt = self._kept.get(site.identity, (None, None))
        if kept is trace and excerpt and not trace.was_logged:
            trace.origin = replace(trace.origin, study=study_of_nonfinite(excerpt))
            if not trace.origin.is_scaled:
                self._recorder.keep_inputs(site.call, excerpt.call)
        trace.was_logged = True
        return trace.origin

    def _keep_open(self, trace: Trace, reaches_output: bool = False) -> None:
        origin = trace.origin
        counts = origin.source in ("computed", "shared", "received") or reaches_output
        if counts and not origin.is_scaled and len(self._open) < _MOST_OPEN:
            self._open.setdefault(origin.site.identity, trace)

    def _mask(self, trace: Trace) -> None:
        trace.was_masked = True
        if self._open.get(trace.origin.site.identity) is trace:
            del self._open[trace.origin.site.identity]


def gravest(taints: Iterable[Taint]) -> Taint:
    """A NaN before an infinity, one that nobody meant before a literal, and then the earliest."""

    def order(taint: Taint) -> tuple[bool, bool, int]:
        origin = taint.trace.origin
        return not taint.is_nan, origin.source == "literal", origin.site.call

    return min(taints, key=order)


def _spread(taint: Taint, stamp: Stamp) -> tuple[Stamp, ...]:
    """The taint's way with one more call, unless that is at the place of the one before."""
    spread = taint.spread
    if spread and (spread[-1].place, spread[-1].phase) == (stamp.place, stamp.phase):
        return spread
    is_full = len(spread) >= _FIRST_HOPS + _LAST_HOPS
    return (*spread[:_FIRST_HOPS], *spread[_FIRST_HOPS + is_full :], stamp)


def _site(stamp: Stamp, reading: Reading) -> CallSite:
    return stamp.site(reading.kind.device, dtype_name(reading.kind.dtype))


def _count(tensor: torch.Tensor, is_nan: bool) -> int:
    wide = tensor.float() if tensor.element_size() == 1 else tensor
    return int((wide.isnan() if is_nan else wide.isinf()).sum())


def signature_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """A shared storage as both processes see it: its bytes, and how many elements are not finite."""
    size = tensor.untyped_storage().nbytes()
    whole = tensor.as_strided((size // tensor.element_size(),), (1,), 0)
    return size, _count(whole, True) + _count(whole, False)
