"""Keeps the few calls before and after a suspect with their inputs, for experiments on them."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import torch

from opfinder.runtime.worker.observe.calls import Call
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.observe.tensors import is_dense, tensors_in
from opfinder.scripts.replay.budget import Budget, bytes_of
from opfinder.scripts.replay.recorder import SeenCall
from opfinder.scripts.replay.tape import Tape, view_of

_MOST_BEFORE = 12
_MOST_AFTER = 8
_PATIENCE = 64  # calls for which an excerpt waits for one that uses its results
_LARGEST_RECENT = 2**22  # bytes of one call's tensors; holding larger ones would slow the allocator
_LARGEST = 2**27  # bytes of one excerpt


class _Recent(NamedTuple):
    call: Call
    result: object
    stamp: Stamp


class Excerpt:
    """A suspect's call on a tape, with the calls that led to it and those that used its result."""

    def __init__(self, seen: SeenCall, call: Call, earlier: list[_Recent]) -> None:
        self.tape = Tape()
        self.stamp = seen.stamp
        for recent in earlier:
            self.tape.add(*recent)
        for tensor, values in zip(seen.call.tensors, call.tensors, strict=True):
            self.tape.input(tensor, values)
        is_single = len(seen.outputs) == 1 and len(seen.call.traits.schema.returns) == 1
        node = self.tape.add(seen.call, seen.outputs[0] if is_single else seen.outputs, seen.stamp)
        assert node
        self.node = node
        self.position = self.tape.nodes.index(node)
        self._waited = 0
        self._added = 0

    @property
    def call(self) -> Call:
        """The suspect's call, on the inputs that it had."""
        calls: list[Call] = []
        values = self.tape.run(self.tape.fresh_inputs(), self.tape.nodes[: self.position])
        self.tape.run(values, [self.node], lambda _, call: calls.append(call))
        return calls[0]

    def extend(self, call: Call, result: object, stamp: Stamp) -> bool:
        """Adds a later call if it uses what the suspect made. Returns whether more may follow."""
        self._waited += 1
        later = self.tape.nodes[self.position :]
        if stamp.phase == self.stamp.phase and any(
            self.tape.node_of(tensor) in later for tensor in call.tensors
        ):
            is_new = any(not self.tape.node_of(tensor) for tensor in call.written)
            if is_new or self.tape.bytes + bytes_of(call.tensors) > _LARGEST:
                return False
            self.tape.add(call, result, stamp)
            self._added += not call.traits.schema.returns_view
        return self._waited < _PATIENCE and self._added < _MOST_AFTER


class Excerpts:
    """Remembers the latest forward calls, and lets excerpts grow. It sees only calls that may run again."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._recent: deque[_Recent] = deque(maxlen=_MOST_BEFORE)
        self._growing: list[Excerpt] = []

    @property
    def is_growing(self) -> bool:
        """Whether any excerpt waits for further calls."""
        return bool(self._growing)

    def extend(self, call: Call, result: object, stamp: Stamp) -> None:
        """Offers a call to the excerpts that are growing. Call it before the call is examined."""
        for excerpt in list(self._growing):
            if not excerpt.extend(call, result, stamp):
                excerpt.tape.close()
                self._growing.remove(excerpt)

    def remember(self, call: Call, result: object, stamp: Stamp) -> None:
        """Notes a call, in case a suspect follows. Call it after the call is examined."""
        if call.written or stamp.phase != "forward":
            self._recent.clear()  # a write may have changed what the earlier calls had
        elif bytes_of(call.tensors) <= _LARGEST_RECENT:
            self._recent.append(_Recent(call, result, stamp))

    def causes(self, call: Call) -> bool:
        """Whether a call is made only because we hold a tensor: torch then detaches a factory's result."""
        if call.name != "aten::detach" or not self._recent:
            return False
        latest = self._recent[-1]
        return latest.result is call.args[0] and "pin_memory" in latest.call.kwargs

    def forget(self) -> None:
        """Lets go of the job's tensors, as after a write that was no call."""
        self._recent.clear()
        for excerpt in self._growing:
            excerpt.tape.close()
        self._growing.clear()

    def around(self, seen: SeenCall) -> Excerpt | None:
        """Starts an excerpt at the call that has just run; None if its inputs are gone or too large."""
        call = seen.before
        if call is None and seen.call.traits.base == "addcdiv_":  # its quotient does not depend on `self`
            call = Call(
                seen.call.op, (torch.zeros_like(seen.call.args[0]), *seen.call.args[1:]), seen.call.kwargs
            )
        room = min(self._budget.room(seen.outputs[0].device) // 8, _LARGEST)
        if call is None or bytes_of([*call.tensors, *seen.outputs]) > room:
            return None
        wanted = set(map(view_of, seen.call.tensors))
        earlier: list[_Recent] = []
        for recent in reversed(self._recent):
            results = tensors_in([recent.result])
            if all(map(is_dense, (*recent.call.tensors, *results))) and wanted.intersection(
                map(view_of, results)
            ):
                wanted.update(map(view_of, recent.call.tensors))
                earlier.insert(0, recent)
        # An input that the suspect overwrote is computed again by the earlier calls, unless they read it too.
        excerpt = Excerpt(seen, call, [] if _reads_overwritten(earlier, seen) else earlier)
        self._growing.append(excerpt)
        return excerpt


def _reads_overwritten(earlier: list[_Recent], seen: SeenCall) -> bool:
    """Whether an input of the earlier calls lies in memory that the suspect has since written to."""
    made = {
        view_of(one)[0]
        for r in earlier
        if not r.call.traits.schema.returns_view
        for one in tensors_in([r.result])
    }
    return any(view_of(tensor)[0] not in made for tensor in seen.call.written)
