"""Compares the fingerprints of a process with those of a saved run, and writes what a replay would log."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from opfinder.runtime.places import describe
from opfinder.scripts.drift import Change, Drift, ErrorSource, carried
from opfinder.scripts.fingerprints import PERIODS, Fingerprint, OwnCall, OwnResult, Summary
from opfinder.scripts.limits import EPSILONS, NEGLIGIBLE_GRADIENT, SINGLE, WRONG
from opfinder.scripts.log import Counts, Deviated, Differed, Drifted, Record, Remark

_OTHER = "the saved run"
_LEAST_PAIRED = 0.75  # of the calls on each side

OwnLines = Callable[[], Iterable[OwnCall | OwnResult]]
SavedLines = Callable[[], Iterable[Fingerprint]]
_Line = tuple[int | None, int | None]  # its number, and the checksum of its text


class SavedComparison:
    """Reads both sides twice: once to match their lines of code, and once to compare a step at a time."""

    def __init__(self, own: OwnLines, saved: SavedLines, is_filtered: bool) -> None:
        self._own = own
        self._is_filtered = is_filtered  # then the saved run may well hold more
        self._last_use: dict[int, int] = {}  # by the number of a call: the last line that needs its drift
        own_lines: dict[str, dict[_Line, None]] = defaultdict(dict)
        for position, line in enumerate(own()):
            self._last_use.update(
                dict.fromkeys(line.reads if isinstance(line, OwnCall) else [line.call], position)
            )
            if isinstance(line, OwnCall):
                own_lines[line.fingerprint.key][line.fingerprint.line, line.fingerprint.code] = None
        saved_lines: dict[str, dict[_Line, None]] = defaultdict(dict)
        self._saved_count = 0
        for fingerprint in saved():
            self._saved_count += 1
            saved_lines[fingerprint.key][fingerprint.line, fingerprint.code] = None
        self._moved = {
            key: _matched(list(lines), list(saved_lines.get(key, ()))) for key, lines in own_lines.items()
        }
        self._saved = iter(saved())
        self._next = next(self._saved, None)
        self._step = -1
        self._waiting: dict[object, deque[Fingerprint]] = {}
        self._drifts: dict[int, tuple[Drift, float]] = {}  # with the output's norm
        self._unpaired: set[int] = set()
        self._gradients: list[tuple[Drift, float]] = []
        self._records: dict[object, Record] = {}
        self._calls = self._paired = 0
        self._errors = {False: 0.0, True: 0.0}  # of the results, and of the gradients
        self._has_other_work = False

    def records(self, counts: Counts) -> list[Record]:
        """What the comparison adds to the process's log. The last record replaces its `counts`."""
        for position, line in enumerate(self._own()):
            if isinstance(line, OwnCall):
                self._compare(line)
            else:
                self._reach(line)
            for number in line.reads if isinstance(line, OwnCall) else [line.call]:
                if self._last_use[number] == position:
                    self._drifts.pop(number, None)
        self._end_gradients()
        expected = self._calls if self._is_filtered else max(self._calls, self._saved_count)
        if self._paired < _LEAST_PAIRED * expected:
            self._gap("pairs", f"only {self._paired:,} of {expected:,} calls pair up with those of {_OTHER}")
        unpaired = {f"a call with no counterpart in {_OTHER}": self._calls - self._paired}
        counts = replace(
            counts,
            compared=self._paired,
            unchecked={**counts.unchecked, **(unpaired if self._calls > self._paired else {})},
            result_error=self._errors[False] or None,
            gradient_error=self._errors[True] or None,
        )
        return [*self._records.values(), counts]

    def _compare(self, call: OwnCall) -> None:
        self._calls += 1
        ours, site = call.fingerprint, call.site
        inputs = [self._drifts[number][0] for number in call.reads if number in self._drifts]
        if not (theirs := self._counterpart(ours)):
            self._unpaired.add(site.call)
            return
        self._paired += 1
        if ours.output == theirs.output:
            return
        is_exact = "float" not in site.dtype and "complex" not in site.dtype
        epsilon = EPSILONS.get(site.dtype, SINGLE)
        size = distance_between(call.first_format or ours.summary, theirs.summary)
        if is_exact:
            size = max(size, call.size**-0.5)  # at least one element differs
        elif not size and call.first_format and not theirs.summary.norm:
            self._gap(
                "low",
                f"{describe(site)} differs, and a run in format 1 does not show by how much; save it again",
            )
        self._records.setdefault(
            "first", Differed(site=site, text=f"It differs by about {size:.1e} of its size.", error=size)
        )
        has_same_inputs = ours.inputs == theirs.inputs
        is_large = size > WRONG * epsilon
        if is_large and (what := _other_work(call, theirs, has_same_inputs or bool(inputs))):
            # From here on, no difference says anything about a kernel.
            self._gap("work", f"in step {site.step}, {describe(site)} {what} than in {_OTHER}")
            self._has_other_work = True
        if self._has_other_work:
            return
        # Ties may break either way, and the drift shows whether that matters.
        if (
            has_same_inputs
            and not is_exact
            and call.own_error is not None
            and size > WRONG * (epsilon + call.own_error)
        ):
            self._records.setdefault(
                site.identity, Deviated(site=site, other=_OTHER, largest=size, scale=1.0)
            )
        if size and site.call in self._last_use:
            is_own = has_same_inputs or not inputs
            change = Change(size, size * is_own, size * (not is_own), epsilon, is_exact)
            self._drifts[site.call] = carried(inputs, ErrorSource(site, 0.0), change), theirs.summary.norm

    def _counterpart(self, ours: Fingerprint) -> Fingerprint | None:
        if ours.step > self._step:
            self._end_gradients()
            self._step, self._waiting = ours.step, defaultdict(deque)
            while self._next and self._next.step <= ours.step:
                if self._next.step == ours.step:
                    self._waiting[self._next.key, self._next.line, self._next.code].append(self._next)
                self._next = next(self._saved, None)
        line = self._moved[ours.key].get((ours.line, ours.code))
        waiting = self._waiting.get((ours.key, *line)) if line else None
        return waiting.popleft() if waiting else None

    def _reach(self, result: OwnResult) -> None:
        if result.call in self._unpaired and not result.is_gradient:
            self._gap("result", f"{result.what} comes from a call that has no counterpart in {_OTHER}")
        if self._has_other_work or result.call not in self._drifts:
            return
        if result.is_gradient:
            self._gradients.append(self._drifts[result.call])
        elif drift := self._drifts[result.call][0].as_result(
            is_exact=result.is_exact, is_summary=result.is_summary
        ):
            self._log(drift, result.what, is_gradient=False)

    def _end_gradients(self) -> None:
        gradients, self._gradients = self._gradients, []
        if least := NEGLIGIBLE_GRADIENT * max((norm for _, norm in gradients), default=0.0):
            weighed = (drift._replace(size=drift.size * min(norm / least, 1.0)) for drift, norm in gradients)
            self._log(max(weighed, key=lambda drift: drift.size), "a gradient", is_gradient=True)

    def _log(self, drift: Drift, what: str, *, is_gradient: bool) -> None:
        self._errors[is_gradient] = max(self._errors[is_gradient], drift.size)
        key = (
            drift.main_source.site.identity,
            drift.amplifier and drift.amplifier.site.identity,
            is_gradient,
        )
        known = self._records.get(key)
        if not isinstance(known, Drifted) or drift.size > known.size:
            self._records[key] = drift.record(what, _OTHER, is_wider=False, is_gradient=is_gradient)

    def _gap(self, kind: str, text: str) -> None:
        self._records.setdefault(kind, Remark(kind="gap", text=text))


def _other_work(call: OwnCall, theirs: Fingerprint, has_known_inputs: bool) -> str | None:
    """What a call that differs does otherwise than in the saved run, if its kernel is not the reason."""
    if theirs.arguments is not None and theirs.arguments != call.fingerprint.arguments:
        return "has other arguments"
    if call.draws:
        return "draws other random numbers"
    return None if has_known_inputs else "reads other data"


def _matched(ours: list[_Line], theirs: list[_Line]) -> dict[_Line, _Line]:
    """Pairs the lines that make one kind of call: by their text, and the rest by their order or number."""
    by_text: defaultdict[int | None, deque[_Line]] = defaultdict(deque)
    for line in theirs:
        by_text[line[1]].append(line)
    pairs = {line: by_text[line[1]].popleft() for line in ours if by_text[line[1]]}
    taken = set(pairs.values())
    ours, theirs = (
        [line for line in ours if line not in pairs],
        [line for line in theirs if line not in taken],
    )
    if len(ours) == len(theirs):
        return pairs | dict(zip(ours, theirs, strict=True))
    by_number = {line[0]: line for line in theirs}
    return pairs | {line: by_number[line[0]] for line in ours if line[0] in by_number}


def distance_between(ours: Summary, theirs: Summary) -> float:
    """An estimate of how far two tensors are apart, relative to their size."""
    distance = math.dist(ours.sketch, theirs.sketch) if len(ours.sketch) == len(theirs.sketch) else math.inf
    sketched = (
        min(distance / max(theirs.norm, distance), 1.0) if 0 < distance < math.inf else float(distance > 0)
    )
    return max(
        sketched,
        *_phase_distances(ours.phases, theirs.phases),
        *_phase_distances(ours.low_phases, theirs.low_phases),
    )


def _phase_distances(ours: tuple[float, ...], theirs: tuple[float, ...]) -> Iterator[float]:
    """Lower bounds of the relative distance. Beyond a few percent they no longer grow with it."""
    yield float(len(ours) != len(theirs))
    for a, b, period in zip(ours, theirs, PERIODS, strict=False):
        yield abs((a - b + 0.5) % 1 - 0.5) * period
