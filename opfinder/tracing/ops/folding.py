"""Folds calls that repeat, alone or in a cycle, into one with a count."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from opfinder.tracing.results import Argument, Call, TensorInfo, Value

_MAX_CYCLE = 512  # calls in one round of a loop
_MAX_PERIODS_TRIED = 24  # at each position; keeps folding linear in the number of calls
_MIN_SAVED = 3  # a shorter cycle reads better spelled out


class KeyedCall(NamedTuple):
    call: Call
    key: int  # equal for calls that differ at most in numbers and in names of variables and modules


class RepeatFolder:
    """Gives calls of the same form the same key, and folds runs of equal keys."""

    def __init__(self) -> None:
        self._keys: dict[Hashable, int] = {}

    def with_children(self, call: Call, children: Sequence[KeyedCall]) -> KeyedCall:
        """The call over its folded children, with its key."""
        folded = self.fold(children)
        if folded:
            call = replace(call, children=tuple(child.call for child in folded))
        tensors = tuple((argument.name, _shapes(argument.value)) for argument in call.inputs)
        below = tuple((child.key, child.call.count) for child in folded)
        form = (call.op, call.kind, call.raised, call.backward, tensors, _shapes(call.outputs), below)
        return KeyedCall(call, self._keys.setdefault(form, len(self._keys)))

    def fold(self, items: Sequence[KeyedCall]) -> list[KeyedCall]:
        """Replaces each run of one call by that call with a count, and each cycle by a `repeat`."""
        if len(items) < 2:
            return list(items)
        keys = [item.key for item in items]
        following = _next_occurrences(keys)
        folded, start = [], 0
        while start < len(items):
            period, count = _best_cycle(keys, following, start)
            stop = start + period * count
            merged = [
                KeyedCall(_merge([item.call for item in items[first:stop:period]]), keys[first])
                for first in range(start, start + period)
            ]
            call, key = merged[0] if period == 1 else self.with_children(Call("repeat", "repeat"), merged)
            folded.append(KeyedCall(replace(call, count=count) if count > 1 else call, key))
            start = stop
        return folded


def _next_occurrences(keys: list[int]) -> list[int]:
    latest: dict[int, int] = defaultdict(lambda: len(keys))
    following = [0] * len(keys)
    for index in reversed(range(len(keys))):
        following[index], latest[keys[index]] = latest[keys[index]], index
    return following


def _best_cycle(keys: list[int], following: list[int], start: int) -> tuple[int, int]:
    """The period and count that cover the most calls from `start`."""
    best, again = (1, 1), start
    for _ in range(_MAX_PERIODS_TRIED):
        again = following[again]
        period = again - start
        if again == len(keys) or period > _MAX_CYCLE:
            break
        if best[1] > 1 and period < best[0] * best[1]:
            continue  # within the run already found, so it would only find that run again
        count, cycle = 1, keys[start:again]
        while keys[start + count * period : again + count * period] == cycle:
            count += 1
        worthwhile = count > 1 and (period == 1 or period * (count - 1) >= _MIN_SAVED)
        if worthwhile and period * count > best[0] * best[1]:
            best = period, count
    return best


def _shapes(value: Value) -> Hashable:
    if isinstance(value, TensorInfo):
        return value.shape, value.dtype, value.device, value.layout
    if isinstance(value, tuple):
        return tuple(filter(None, map(_shapes, value))) or None
    return None


def _merge(calls: list[Call]) -> Call:
    """One call for several of the same form, with `...` for each value that differs."""
    first = calls[0]
    if all(call == first for call in calls[1:]):
        return first
    arguments = zip(*(call.inputs for call in calls), strict=True)
    return replace(
        first,
        inputs=tuple(_merge_arguments(repeats) for repeats in arguments),
        outputs=tuple(map(_merge_values, zip(*(call.outputs for call in calls), strict=False))),
        children=tuple(_merge(list(same)) for same in zip(*(call.children for call in calls), strict=True)),
        modules=tuple(dict.fromkeys(name for call in calls for name in call.modules)),
    )


def _merge_arguments(repeats: Sequence[Argument]) -> Argument:
    return repeats[0]._replace(value=_merge_values([argument.value for argument in repeats]))


def _merge_values(values: Sequence[Value]) -> Value:
    first = values[0]
    if all(value == first for value in values):
        return first
    if isinstance(first, TensorInfo):
        return replace(first, variable=None)
    lists = [value for value in values if isinstance(value, tuple)]
    if len(lists) == len(values) and len(set(map(len, lists))) == 1:
        return tuple(map(_merge_values, zip(*lists, strict=True)))
    return ...
