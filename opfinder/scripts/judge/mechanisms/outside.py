"""A value that no call made: memory that nothing initialised, loaded data, or a Python number."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.kernels.results import Cause
from opfinder.runtime.places import CallSite, at_line, describe
from opfinder.scripts.log import A_RESULT, Origin


class Account(NamedTuple):
    """The call to point at, and what to say of it."""

    site: CallSite
    charge: str
    text: str
    causes: tuple[Cause, ...] = ()


def from_outside(origin: Origin) -> Account:
    """The account of a NaN or an infinity that was already in a tensor when a watched call first read it."""
    reader, came_in = origin.site, origin.came_in
    value = "NaN" if origin.is_nan else "an infinity"
    amount = f" in {origin.count:,} of {origin.size:,} elements" if origin.count and origin.size > 1 else ""
    is_read = reader.op != A_RESULT
    reads = f"{'reads' if is_read else 'holds'} {value}"
    holds = f"{origin.tensor or ('Its input' if is_read else 'It')} holds {value}{amount}"
    by = came_in and (origin.came_in_by or came_in.op)
    if origin.source == "literal":
        return Account(came_in or reader, f"is given {value}", f"It gets {value} as a Python number.")
    if origin.source == "unwritten" and came_in:
        text = (
            f"Uninitialised memory: {by}{at_line(came_in, reader)} allocated "
            "it, and no watched call wrote all of it."
        )
        text += "" if origin.tensor else " A kernel that is no operator call may have."
        charge = f"{reads} from memory that nothing initialised"
        return Account(reader, charge, f"{holds}.", (Cause("uninitialised", "uninitialised memory", text),))
    if origin.source == "loaded" and came_in:
        called = f"(in {origin.came_in_by}) " if origin.came_in_by else ""
        cause = Cause("loaded-data", "loaded data", f"Loaded data: it came in with {by}{at_line(came_in)}.")
        text = f"{origin.tensor or 'The data'} holds {value}{amount} that no watched call made."
        text += f" {describe(reader, came_in)} reads it first." if is_read else ""
        return Account(
            came_in,
            f"{called}brings in {value}",
            text,
            (cause,),
        )
    if origin.source == "received" and came_in:
        text = f"It receives {value} from a rank whose log does not show where that began."
        return Account(came_in, f"receives {value}", text)
    if origin.source == "shared":
        return Account(reader, reads, f"{holds} that another process put there, where it was not seen.")
    since = f" since {describe(came_in, reader)}" if came_in else ""
    text = f"{holds} that no watched call made. Code outside torch's operators has put it there{since}."
    return Account(reader, reads, text)
