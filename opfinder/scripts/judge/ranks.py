"""Follows a NaN from the process that received it back to the one that made it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opfinder.scripts.judge.logs import ProcessLog
from opfinder.scripts.log import Joined, Origin, Sent


def maker_of(
    origin: Origin, process: ProcessLog, processes: Sequence[ProcessLog]
) -> tuple[Origin, ProcessLog]:
    """The origin behind one that was received, and its process. Any other origin is its own."""
    visited = [origin]
    while origin.source in ("received", "shared"):
        # A collective's result holds the process's own part too.
        sendings = [
            (sent, one) for one in processes for sent in _sendings(origin, one) if sent.origin not in visited
        ]
        if not sendings:
            break
        step = origin.site.step
        # A rank that only passed it on comes last. Steps agree between ranks, and clocks may not.
        sent, process = min(
            sendings,
            key=lambda pair: (
                pair[0].origin.source == "received",
                abs(pair[0].step - step),
                pair[0].origin.site.call,
            ),
        )
        origin = sent.origin
        visited.append(origin)
    return origin, process


def _sendings(origin: Origin, process: ProcessLog) -> Iterator[Sent]:
    for sent in process.all(Sent):
        # A sum of infinities of both signs is NaN, but no collective makes an infinity of a NaN.
        if sent.signature == origin.signature and (origin.is_nan or not sent.is_nan):
            is_mask = sent.origin.source == "literal" and not sent.is_nan
            if not (is_mask and origin.is_nan) and (sent.signature or sent.step <= origin.site.step + 1):
                yield sent


def missing_ranks(processes: Sequence[ProcessLog]) -> list[int]:
    """The ranks of the job of which there is no log."""
    joined = [record for process in processes for record in process.all(Joined)]
    size = max((record.world_size for record in joined), default=0)
    return sorted(set(range(size)) - {record.rank for record in joined})
